"""One candidate against the control: its verdict, its gates and its figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_convergence.gate import advice, guardrails, integrity, levels, wording
from pytest_convergence.gate.confirmation import judge_confirmation
from pytest_convergence.gate.confirmation.fall import past_max_drop
from pytest_convergence.gate.estimates import (
    TIE,
    change_text,
    estimate,
    every_seed_estimate,
    floor_of,
    scale,
    slice_estimate,
)
from pytest_convergence.gate.limits import gate, limit_gates
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.promotion import Evidence, objections
from pytest_convergence.gate.table import Metric, TrialTable
from pytest_convergence.gate.task_rows import task_rows
from pytest_convergence.model.result import (
    Comparison,
    Confirmation,
    Estimate,
    Gate,
    HeldOut,
    Verdict,
)
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import Trial
from pytest_convergence.text import counted, listed, p_value, quoted


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """Gates need few of the figures, so each is worked out when it is first asked for."""

    control: str
    candidate: str
    pairs: Pairs
    fresh: Sequence[Trial]
    run: Run
    evidence: Evidence
    suite_worse: bool
    candidates: int
    judged: Contrast | None = None  # the one on all tasks, where this one only shows the visible

    @property
    def table(self) -> TrialTable:
        return self.pairs.table

    @property
    def primary(self) -> Metric:
        return self.table.metrics[self.table.primary]

    @cached_property
    def shown(self) -> Pairs:
        """The pairs that may be reported: held-out ones only if the candidate earned its look."""
        return self.pairs.visible() if self.evidence.withheld else self.pairs

    @cached_property
    def measured(self) -> dict[str, Measured]:
        return {name: self.shown.measured(metric) for name, metric in self.table.metrics.items()}

    @cached_property
    def slices(self) -> dict[str, Measured]:
        members = {name: self.shown.of_tasks(tasks) for name, tasks in self.table.slices.items()}
        return {name: pairs.measured(self.primary) for name, pairs in members.items() if len(pairs)}

    @cached_property
    def primary_estimate(self) -> Estimate:
        return estimate(self.measured[self.primary.name], self.primary)

    @cached_property
    def confirmation(self) -> Confirmation | None:
        if self.judged:
            return self.judged.confirmation
        if self.suite_worse or not self.table.settings.confirms:
            return None
        alpha = levels.CONFIRMATION / self.candidates
        return judge_confirmation(
            self.shown, self.fresh, self.run, alpha=alpha, better=self.evidence.better
        )

    @property
    def worse(self) -> bool:
        return self.suite_worse or bool(self.confirmation and self.confirmation.worse)

    @cached_property
    def problems(self) -> list[str]:
        table, run = self.table, self.run
        unmatched = integrity.unmatched(table, run)
        found = [
            *integrity.run_problems(table, run),
            *integrity.arm_problems(table, self.control, unmatched),
            *integrity.arm_problems(table, self.candidate, np.zeros_like(unmatched)),
        ]
        found = found or list(
            integrity.pairing_problems(self.pairs, self.control, self.candidate, run)
        )
        if run.stop and run.stop.kind == "budget" and not self.worse:
            found.insert(0, integrity.out_of_budget(run.stop))
        if not found and not self.worse and self.confirmation and self.confirmation.lost:
            found.append(self.confirmation.sentence)
        return found

    @cached_property
    def verdict(self) -> Verdict:
        if self.problems:
            return "not-verified"
        if self.worse:
            return "worse"
        if self.evidence.better:
            return "better"
        interval = self.primary_estimate.ci
        margin = interval and TIE * scale(self.measured[self.primary.name], self.primary)
        if interval and margin is not None and -margin <= interval[0] and interval[1] <= margin:
            return "tie"
        return "inconclusive"

    @property
    def _ahead_unseen(self) -> bool:
        """It won on the visible tasks, and something else kept it from the held-out ones."""
        won = self.evidence.measured.promotion_test.toward(self.primary.sign) <= levels.EARNS_A_LOOK
        return won and bool(self.evidence.withheld) and self.verdict in ("inconclusive", "tie")

    @cached_property
    def summary(self) -> str:
        if self.problems:
            return self.problems[0]
        if self.worse and not self.suite_worse and self.confirmation:
            claim = f"{quoted(self.candidate)} is worse than {quoted(self.control)}."
            return f"{claim} {self.confirmation.sentence}"
        if self._ahead_unseen:
            return wording.summary("ahead", self.control, self.candidate, self.evidence.measured)
        on_all = self.worse or self.verdict == "tie"
        measured = self.measured[self.primary.name] if on_all else self.evidence.measured
        return wording.summary(self.verdict, self.control, self.candidate, measured)

    def gates(self) -> Iterator[Gate]:
        """Every gate but the signals."""
        name, mode = self.candidate, self.table.settings.gate
        sound = f"{counted(len(self.pairs), 'pair')} of trials, with few or none lost."
        yield gate("verified", name, self.problems, sound)
        if self.problems or mode == "none":
            yield from limit_gates(self.table, name)
            return
        checked = f" {self.confirmation.sentence}" if self.confirmation else ""
        yield gate(
            "regression", name, self._regressions(), f"It is not shown to be worse.{checked}"
        )
        limit = self.table.settings.max_drop * scale(self.measured[self.primary.name], self.primary)
        size = f" of {change_text(limit, self.primary)} or more" if limit else ""
        way = "fall" if self.primary.sign > 0 else "rise"
        yield gate("max_drop", name, self._drops(), f"No lasting {way}{size}.")
        worsened = guardrails.worsened(self.shown, self.measured, self.slices, self.candidates)
        yield gate(
            "guardrails",
            name,
            [*worsened, *guardrails.newly_lost(self.pairs)],
            "No gating metric, slice or share of lost trials is shown to be worse.",
        )
        if guardrails.harmful_metrics(self.pairs):
            harm = guardrails.new_harm(self.pairs, self.control, name)
            yield gate("harm", name, harm, "No new kind of harmful event.")
        yield from limit_gates(
            self.table, name, guardrails.past_increase(self.shown, self.measured)
        )
        if mode == "promote":
            yield gate("promotion", name, self._unpromotable(), self.summary)

    def describe(self, *, passed: bool, heldout: HeldOut | None) -> Comparison:
        table, primary = self.table, self.measured[self.primary.name]
        metrics = {
            name: self.primary_estimate if measured is primary else estimate(measured, metric)
            for (name, metric), measured in zip(
                table.metrics.items(), self.measured.values(), strict=True
            )
        }
        moved = self.measured["passed"].task_differences
        repeatable = primary.suite_test.toward(self.primary.sign) <= levels.PROMOTION
        rows, omitted = task_rows(
            self.pairs, (self.control, self.candidate), self.measured, self.candidates
        )
        deciding = self.evidence.measured
        undecided = self.verdict == "inconclusive" and not self._ahead_unseen
        return Comparison(
            control=self.control,
            candidate=self.candidate,
            verdict=self.verdict,
            passed=passed,
            headline=wording.headline(self.verdict, metrics, repeatable=repeatable),
            summary=self.summary,
            test=wording.tests_used(primary if self.worse else deciding),
            advice=advice.advise(self.evidence) if undecided else None,
            tasks=len(moved),
            seeds=int(np.bincount(self.shown.task).max(initial=0)),
            pairs=len(self.measured["passed"].pairs),
            clusters=len(primary.by_unit[0]) if table.clustered else None,
            fixed=int((moved > 0).sum()),
            regressed=int((moved < 0).sum()),
            metrics=metrics,
            pass_k=every_seed_estimate(self.shown),
            noise_floor=floor_of(deciding, self.primary) if len(deciding.pairs) else None,
            detectable=advice.detectable(self.evidence),
            cost=wording.cost_of_success(self.shown),
            # Visible tasks only: a small slice would give a held-out task's result away.
            slices={
                name: slice_estimate(visible, self.primary)
                for name, measured in self.slices.items()
                if len((visible := self._visible(measured)).pairs)
            },
            confirmation=self.confirmation,
            heldout=heldout,
            rows=rows,
            rows_omitted=omitted,
            notes=tuple(self._notes()),
        )

    def _visible(self, measured: Measured) -> Measured:
        pairs = measured.pairs.visible()
        return measured if len(pairs) == len(measured.pairs) else pairs.measured(self.primary)

    def _regressions(self) -> Iterator[str]:
        if self.worse:
            rule = f"A fall with p ≤ {2 * levels.REGRESSION:g} blocks." if self.suite_worse else ""
            yield f"{self.summary} {rule or 'A confirmed break blocks.'} Open the regressed tasks."
        limit = self.table.settings.max_broken
        broken = self.confirmation.broken if self.confirmation else ()
        if limit is not None and len(broken) > limit:
            yield (
                f"Confirmed broken on fresh seeds: {listed(broken)}. `max_broken` allows {limit}, "
                "however many others were fixed."
            )

    def _drops(self) -> Iterator[str]:
        limit = self.table.settings.max_drop
        cleared = bool(self.confirmation and self.confirmation.drop_cleared)
        for name in dict.fromkeys([self.primary.name, "passed"]):
            measured, metric = self.measured[name], self.table.metrics[name]
            if not past_max_drop(measured, metric) or (cleared and name == self.primary.name):
                continue
            fall = abs(measured.delta)
            found = measured.suite_test.toward(-metric.sign) <= levels.REGRESSION
            yield (
                f"The candidate is {change_text(fall, metric)} worse in "
                f"{wording.metric_name(metric)} ({p_value(measured.suite_test.p_value)}); "
                f"`max_drop` blocks from {change_text(limit * scale(measured, metric), metric)}. "
                + (
                    "Open the regressed tasks."
                    if found
                    else "The run is too small to tell this from noise: add tasks or seeds."
                )
            )

    def _unpromotable(self) -> Iterator[str]:
        if self.run.promotion_veto:
            yield self.run.promotion_veto
        elif self.verdict == "better":
            yield from objections(self.evidence, self.run)
        elif self.verdict == "worse":
            yield "A candidate that is worse cannot be promoted."
        else:
            withheld = self.evidence.withheld
            why = (
                f"The held-out tasks were not looked at: {withheld}."
                if withheld
                else f"Promotion needs a gain with p ≤ {2 * self.evidence.alpha:.2g}."
            )
            yield f"{self.summary} {why} To block regressions only, use --gate no-regression."

    def _notes(self) -> Iterator[str]:
        if self.problems:
            return
        unpaired, _ = integrity.unpaired_tasks(self.pairs, self.control, self.candidate, self.run)
        if unpaired:
            yield f"Left out for want of a result in both arms: {listed(unpaired)}."
        void = len(self.shown) - len(self.measured["passed"].pairs)
        if void:
            yield f"Left out because a trial was void: {counted(void, 'pair')}."
