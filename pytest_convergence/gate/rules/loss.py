"""The rules on a loss in the primary metric: one that is shown, one that is large, and a margin."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pytest_convergence.gate import levels
from pytest_convergence.gate.columns import distinct
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.confirmation.fall import past_max_drop
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.findings import about_change
from pytest_convergence.gate.forecast import UNKNOWN, Clearance, Forecaster
from pytest_convergence.gate.pairs import Measured
from pytest_convergence.gate.rules.base import Rule, is_gated
from pytest_convergence.model.result import Finding


class Regression(Rule):
    kind = "regression"
    level = levels.REGRESSION
    checks_worst_case = True

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        measured, confirmation = contrast.on_primary, contrast.confirmation
        if contrast.suite_worse and not contrast.has_margin:
            p_value, level = measured.suite_test.p_value, 2 * contrast.regression_level
            yield about_change("loss", measured, p_value=p_value, level=level)
        if not confirmation:
            return
        broken = Finding(kind="breaks", count=len(confirmation.broken), tasks=confirmation.broken)
        if confirmation.worse:
            yield replace(broken, tasks=confirmation.broken or confirmation.unconfirmed)
        limit = contrast.settings.max_broken
        if limit is not None and broken.count > limit:
            yield replace(broken, kind="too_many_broken", threshold=limit)

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        if not ahead.contrast.has_margin:
            yield ahead.primary.no_loss(self.level)


class MaxDrop(Rule):
    """A large fall blocks a run that is too small to test it."""

    kind = "max_drop"
    checks_worst_case = True

    def applies(self, arm: ArmData) -> bool:
        return is_gated(arm) and bool(self._watched(arm))

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        cleared = contrast.confirmation and contrast.confirmation.drop_cleared
        for measured, limit in self._watched(contrast):
            metric = measured.metric
            if past_max_drop(measured) and not (cleared and metric is contrast.table.per_trial):
                p_value, level = measured.suite_test.p_value, 2 * levels.REGRESSION
                yield about_change("drop", measured, threshold=limit, p_value=p_value, level=level)
            elif metric is contrast.primary:
                way = "fall" if metric.sign > 0 else "rise"
                yield Finding(
                    kind="no_drop", fails=False, threshold=limit, rate=metric.rate, detail=way
                )

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast = ahead.contrast
        for measured, limit in self._watched(contrast):
            is_primary = measured.metric is contrast.primary
            total = ahead.primary if is_primary else ahead.changes(contrast.pairs, measured.metric)
            yield total.over(-limit * ahead.population.whole.tasks if len(measured.pairs) else 0)

    def doomed(self, ahead: Forecaster) -> bool:
        return False  # confirmation may clear the fall

    def _watched(self, contrast: Contrast) -> list[tuple[Measured, float]]:
        """The primary metric and the pass rate, where they have no margin, with their limits."""
        names = dict.fromkeys([contrast.table.primary, "passed"])
        watched = (contrast.measured[name] for name in names if name not in contrast.margins)
        return [(each, contrast.settings.max_drop * each.scale) for each in watched]


class Margin(Rule):
    """Its test is sequential, so it needs no forecast: it is asked after each whole seed."""

    kind = "margin"
    level = levels.MARGIN

    def applies(self, arm: ArmData) -> bool:
        return is_gated(arm) and bool(arm.margins)

    def check(self, contrast: Contrast) -> Iterable[Finding]:
        return contrast.margin_findings

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast = ahead.contrast
        if contrast.margins and (
            not self._every_task_ran(ahead)
            or any(found.fails for found in contrast.margin_findings)
        ):
            yield UNKNOWN

    def doomed(self, ahead: Forecaster) -> bool:
        return self._every_task_ran(ahead) and any(
            found.kind == "beyond_margin" for found in ahead.contrast.margin_findings
        )

    def _every_task_ran(self, ahead: Forecaster) -> bool:
        return len(distinct(ahead.contrast.pairs.task)) == ahead.population.whole.tasks
