"""The rule on harmful events that the control never had."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.findings import about_tasks
from pytest_convergence.gate.forecast import UNKNOWN, Clearance, Forecaster
from pytest_convergence.gate.rules.base import Rule, is_gated
from pytest_convergence.gate.table import VOID, Metric, TrialTable
from pytest_convergence.model.result import Finding
from pytest_convergence.stats import Ints

_EVENTS = 3
# With no harmful event in this much of the plan, three in the rest have a chance of about 0.5%.
_HARMLESS_SHARE = 0.77


class Harm(Rule):
    kind = "harm"
    checks_worst_case = True

    def applies(self, arm: ArmData) -> bool:
        return bool(_harmful(arm.table)) and is_gated(arm)

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        table = contrast.table
        for metric in _harmful(table):
            rows = _events(table, metric, contrast.arm)
            if len(rows) >= _EVENTS and not len(_events(table, metric, contrast.control)):
                tasks = np.unique(table.task[rows])
                yield about_tasks(
                    "new_harm",
                    table,
                    tasks,
                    subject=metric.name,
                    observed=len(rows),
                    threshold=_EVENTS,
                )

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast, table = ahead.contrast, ahead.contrast.table
        planned = ahead.population.whole.tasks * table.settings.seeds
        early = len(contrast.pairs) < _HARMLESS_SHARE * planned
        for metric in _harmful(table):
            before, after = (len(_events(table, metric, arm)) for arm in contrast.pairs.arms)
            if not before and (early or after):
                yield UNKNOWN


def _harmful(table: TrialTable) -> list[Metric]:
    """The gating booleans in which lower is better."""
    return [
        metric
        for name, metric in table.metrics.items()
        if metric.binary and metric.sign < 0 and table.settings.gates_on(name)
    ]


def _events(table: TrialTable, metric: Metric, arm: str) -> Ints:
    """Unpaired and void trials count too: the harm happened."""
    rows = table.rows[arm]
    void = rows[table.outcome[rows] == VOID].tolist()
    unseen = [row for row in void if (table.trials[row].metrics or {}).get(metric.name)]
    return np.append(rows[metric.values[rows] == 1], np.array(unseen, dtype=np.intp))
