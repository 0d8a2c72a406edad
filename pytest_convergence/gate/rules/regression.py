"""The rules on a loss in the primary metric, where it has no margin."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from pytest_convergence.gate import levels
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.confirmation.fall import past_max_drop
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.estimates import scale
from pytest_convergence.gate.findings import about_change
from pytest_convergence.gate.forecast import Clearance, Forecaster
from pytest_convergence.gate.rules.base import Rule
from pytest_convergence.gate.table import Metric
from pytest_convergence.model.result import Finding


class Regression(Rule):
    kind = "regression"
    level = levels.REGRESSION
    checks_worst_case = True

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        primary, confirmation = contrast.primary, contrast.confirmation
        if contrast.suite_worse and primary.name not in contrast.margins:
            measured = contrast.measured[primary.name]
            p_value, level = measured.suite_test.p_value, 2 * contrast.regression_level
            yield about_change("loss", measured, primary, p_value=p_value, level=level)
        if not confirmation:
            return
        broken = Finding(kind="breaks", count=len(confirmation.broken), tasks=confirmation.broken)
        if confirmation.worse:
            yield replace(broken, tasks=confirmation.broken or confirmation.unconfirmed)
        limit = contrast.settings.max_broken
        if limit is not None and broken.count > limit:
            yield replace(broken, kind="too_many_broken", threshold=limit)

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        if ahead.contrast.primary.name not in ahead.contrast.margins:
            yield ahead.primary.no_loss(self.level)


class MaxDrop(Rule):
    """A large fall blocks a run that is too small to test it."""

    kind = "max_drop"
    checks_worst_case = True

    def applies(self, arm: ArmData) -> bool:
        return super().applies(arm) and isinstance(arm, Contrast) and bool(_watched(arm))

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        cleared = bool(contrast.confirmation and contrast.confirmation.drop_cleared)
        for metric in _watched(contrast):
            measured = contrast.measured[metric.name]
            limit = contrast.settings.max_drop * scale(measured, metric)
            if past_max_drop(measured, metric) and not (
                cleared and metric is contrast.table.per_trial
            ):
                p_value, level = measured.suite_test.p_value, 2 * levels.REGRESSION
                yield about_change(
                    "drop", measured, metric, threshold=limit, p_value=p_value, level=level
                )
            elif metric is contrast.primary:
                yield Finding(
                    kind="no_drop",
                    fails=False,
                    threshold=limit,
                    rate=metric.rate,
                    detail="fall" if metric.sign > 0 else "rise",
                )

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast = ahead.contrast
        for metric in _watched(contrast):
            measured = contrast.measured[metric.name]
            limit = contrast.settings.max_drop * scale(measured, metric) * bool(len(measured.pairs))
            total = (
                ahead.primary
                if metric is contrast.primary
                else ahead.changes(contrast.pairs, metric)
            )
            yield total.over(-limit * ahead.population.whole.tasks)

    def doomed(self, ahead: Forecaster) -> bool:
        return False  # confirmation may clear the fall


def _watched(contrast: Contrast) -> list[Metric]:
    names = dict.fromkeys([contrast.table.primary, "passed"])
    return [contrast.table.metrics[name] for name in names if name not in contrast.margins]
