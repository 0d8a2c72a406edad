"""One candidate against the control: what the rules read, and the verdict."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pytest_convergence.gate import account, integrity, levels
from pytest_convergence.gate.confirmation import Confirmer, judge_confirmation
from pytest_convergence.gate.data import ArmData, RunData
from pytest_convergence.gate.estimates import TIE, estimate
from pytest_convergence.gate.margin import MarginTests, margins
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.promotion import Evidence, holm_levels, weigh
from pytest_convergence.gate.table import Metric
from pytest_convergence.model.result import Confirmation, Estimate, Finding, Verdict
from pytest_convergence.model.trials import Trial


@dataclass(frozen=True, kw_only=True)
class Contrast(ArmData):
    """Rules need few of the figures, so each is worked out when it is first asked for."""

    pairs: Pairs
    evidence: Evidence
    regression_level: float  # corrected for the number of candidates
    original: Contrast | None = None  # where this is its visible part, or its worst case

    @property
    def control(self) -> str:
        return self.run.arms[0]

    @property
    def candidates(self) -> int:
        return len(self.run.arms) - 1

    @property
    def primary(self) -> Metric:
        return self.table.primary_metric

    @cached_property
    def shown(self) -> Pairs:
        """The pairs that may be reported: held-out ones only if the candidate earned its look."""
        return self.pairs.visible() if self.evidence.withheld else self.pairs

    @cached_property
    def measured(self) -> dict[str, Measured]:
        return {name: self.shown.measured(metric) for name, metric in self.table.metrics.items()}

    @property
    def on_primary(self) -> Measured:
        return self.measured[self.table.primary]

    @cached_property
    def slices(self) -> dict[str, Measured]:
        members = {name: self.shown.of_tasks(tasks) for name, tasks in self.table.slices.items()}
        return {name: pairs.primary for name, pairs in members.items() if len(pairs)}

    @cached_property
    def primary_estimate(self) -> Estimate:
        return estimate(self.on_primary)

    @cached_property
    def margins(self) -> dict[str, float]:
        """The loss that is tolerated in each metric that has a margin, as a share of its range."""
        return self.original.margins if self.original else margins(self.data.with_further_seeds)

    @property
    def has_margin(self) -> bool:
        return self.table.primary in self.margins

    @cached_property
    def margin_tests(self) -> MarginTests:
        if self.original:
            return self.original.margin_tests
        return MarginTests(self.data, self.arm, visible_only=bool(self.evidence.withheld))

    @property
    def margin_findings(self) -> list[Finding]:
        return self.margin_tests.findings if self.margins else []

    @cached_property
    def suite_worse(self) -> bool:
        """Whether the planned seeds show a loss in the primary metric, of any size."""
        return self.on_primary.p_worse <= self.regression_level

    @property
    def confirms(self) -> bool:
        """Suspects are not rerun once the suite as a whole has decided."""
        decided = self.worse if self.has_margin else self.suite_worse
        return self.settings.confirms and not decided

    def confirmer_with(self, fresh: Iterable[Trial]) -> Confirmer:
        return Confirmer(
            self.pairs if self.run.shard else self.shown,
            [trial for trial in fresh if trial.arm in (self.control, self.arm)],
            self.run,
            alpha=levels.CONFIRMATION / self.candidates,
            better=self.evidence.better,
            tolerant=self.has_margin,
        )

    @cached_property
    def confirmation(self) -> Confirmation | None:
        if self.original:
            return self.original.confirmation
        if not self.confirms:
            return None
        return judge_confirmation(self.confirmer_with(self.data.fresh), self.run)

    @cached_property
    def worse(self) -> bool:
        if not self.has_margin:
            return self.suite_worse or bool(self.confirmation and self.confirmation.worse)
        own = [found for found in self.margin_findings if found.subject == self.primary.name]
        return any(f.kind == "beyond_margin" or (f.fails and self.suite_worse) for f in own)

    @cached_property
    def problems(self) -> list[Finding]:
        if self.original:
            return self.original.problems
        found = integrity.comparison_problems(self.pairs, self.run, self.data.judges)
        found = found or list(integrity.unjudged_grades(self.shown))
        if found or not self.worse:
            found = [*integrity.out_of_budget(self.run), *found]
        if not found and not self.worse and self.confirmation:
            return [each for each in self.confirmation.findings if each.kind == "unsettled"]
        return found

    @cached_property
    def verdict(self) -> Verdict:
        if self.problems:
            return "not-verified"
        if self.worse:
            return "worse"
        if self.evidence.better:
            return "better"
        if self.suite_worse:
            return "tie"  # within its margin
        interval, width = self.primary_estimate.ci, TIE * self.on_primary.scale
        return "tie" if interval and max(map(abs, interval)) <= width else "inconclusive"

    @cached_property
    def lacking(self) -> account.WorstCase | None:
        return account.worst_case(self.pairs, self.run)

    @cached_property
    def worst_case(self) -> Contrast | None:
        """This comparison, had the values that count as lacking been the worst."""
        if not self.lacking:
            return None
        pairs = self.lacking.pairs
        data = dataclasses.replace(self.data, table=pairs.table)
        return dataclasses.replace(self, data=data, pairs=pairs, original=self)


def contrasts_of(data: RunData) -> list[Contrast]:
    """Each candidate against the control, with the tests corrected for their number."""
    table, (control, *candidates) = data.table, data.run.arms
    pairs = {name: Pairs.of(table, control, name) for name in candidates}
    evidence = weigh(table, pairs, data.run)
    level = dict.fromkeys(candidates, levels.REGRESSION)
    if len(candidates) > 1:
        shown = {n: each.visible() if evidence[n].withheld else each for n, each in pairs.items()}
        p_values = {name: each.primary.p_worse for name, each in shown.items()}
        level = holm_levels(p_values, levels.REGRESSION)
    return [
        Contrast(
            data=data,
            arm=name,
            pairs=pairs[name],
            evidence=evidence[name],
            regression_level=level[name],
        )
        for name in candidates
    ]
