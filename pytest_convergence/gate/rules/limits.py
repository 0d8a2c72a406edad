"""The limits that the user set, and critical tasks. They hold in every mode."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.findings import about_change, about_tasks
from pytest_convergence.gate.forecast import Clearance, Forecaster
from pytest_convergence.gate.rules.base import Rule, is_gated
from pytest_convergence.gate.table import ERRORED, MISSED, PASSED, Metric, TrialTable
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.result import Finding

# A metric may apply to some trials only, but with fewer than this its judge has fallen silent.
_LEAST_MEASURED = 0.25


class Limits(Rule):
    kind = "limits"
    checks_worst_case = True

    def applies(self, arm: ArmData) -> bool:
        rules = arm.settings.metrics.values()
        return any((rule.max, rule.min) != (None, None) for rule in rules) or (
            is_gated(arm) and any(rule.max_increase is not None for rule in rules)
        )

    def check_alone(self, arm: ArmData) -> Iterator[Finding]:
        table = arm.table
        for name, rule in arm.settings.metrics.items():
            if name not in table.metrics or (rule.max is None and rule.min is None):
                continue
            metric, means = table.metrics[name], table.task_means(table.rows[arm.arm], name)[1]
            if not len(means):
                continue
            mean = float(means.mean())
            for kind, bound, side in (("over_max", rule.max, 1), ("under_min", rule.min, -1)):
                if bound is not None and side * (mean - bound) > 1e-9 * abs(bound):
                    yield Finding(
                        kind=kind, subject=name, observed=mean, threshold=bound, rate=metric.rate
                    )
            yield from _seldom_measured(table, arm.arm, metric)

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        yield from self.check_alone(contrast)
        for name, rule in contrast.settings.metrics.items() if is_gated(contrast) else ():
            if rule.max_increase is None or name not in contrast.measured:
                continue
            measured = contrast.measured[name]
            if not len(measured.pairs):
                yield Finding(kind="seldom_measured", subject=name, total=len(contrast.pairs))
            elif measured.delta > rule.max_increase * abs(measured.by_task[1].mean()) * (1 + 1e-9):
                yield about_change("increase", measured, threshold=rule.max_increase)

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        pairs = ahead.contrast.pairs
        for name, rule in pairs.table.settings.metrics.items():
            if not (metric := pairs.table.metrics.get(name)):
                continue
            before, after = metric.values[pairs.control], metric.values[pairs.candidate]
            if rule.max is not None:
                yield ahead.total(pairs, rule.max - after, metric).over(0)
            if rule.min is not None:
                yield ahead.total(pairs, after - rule.min, metric).over(0)
            if rule.max_increase is not None:
                slack = before + rule.max_increase * np.abs(before) - after
                yield ahead.total(pairs, slack, metric).over(0)


class Critical(Rule):
    kind = "critical"

    def applies(self, arm: ArmData) -> bool:
        return bool(arm.table.critical.any())

    def check_alone(self, arm: ArmData) -> Iterator[Finding]:
        table = arm.table
        rows = table.rows[arm.arm]
        rows = rows[table.critical[table.task[rows]]]
        missed = np.unique(table.task[rows[np.isin(table.outcome[rows], (MISSED, ERRORED))]])
        if len(missed):
            yield about_tasks("critical_missed", table, missed)
        else:
            yield Finding(kind="critical_held", fails=False, count=int(table.critical.sum()))

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        found = next(self.check_alone(contrast))
        if not found.fails and contrast.lacking and not contrast.problems:
            # A critical task must pass on every seed, and one that is lacking may have missed.
            table, rows = contrast.lacking.pairs.table, contrast.lacking.rows
            lacking = table.marked(table.task[rows[table.metrics["passed"].values[rows] == 0]])
            if len(tasks := np.flatnonzero(lacking & table.critical)):
                found = about_tasks("critical_unjudged", table, tasks)
        yield found

    def doomed(self, ahead: Forecaster) -> bool:
        return next(self.check_alone(ahead.contrast)).fails


def _seldom_measured(table: TrialTable, arm: str, metric: Metric) -> Iterator[Finding]:
    """Among the passes of the test functions that record the metric at all."""
    rows = table.rows[arm]
    rows = rows[table.outcome[rows] == PASSED]
    known = ~np.isnan(metric.values[rows])
    if known.sum() >= _LEAST_MEASURED * len(rows) or built_in(metric.name).conditional:
        return
    functions = np.array([name.partition("[")[0] if "::" in name else "" for name in table.tasks])
    function = np.unique(functions, return_inverse=True)[1][table.task[rows]]
    count, total = int(known.sum()), int(np.isin(function, function[known]).sum())
    if count < _LEAST_MEASURED * total:
        yield Finding(kind="seldom_measured", subject=metric.name, count=count, total=total)
