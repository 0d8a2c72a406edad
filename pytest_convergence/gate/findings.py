"""Figures that findings of many kinds have in common."""

from __future__ import annotations

from collections import Counter

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.pairs import Measured
from pytest_convergence.gate.table import Metric, TrialTable
from pytest_convergence.model.result import Finding
from pytest_convergence.stats import Ints

_NAMED_TASKS = 100


def names(table: TrialTable, tasks: Ints) -> tuple[str, ...]:
    """As many as a finding keeps."""
    return tuple(table.tasks[task] for task in tasks[:_NAMED_TASKS].tolist())


def about_tasks(kind: str, table: TrialTable, tasks: Ints, *, fails: bool = True) -> Finding:
    return Finding(kind=kind, fails=fails, count=len(tasks), tasks=names(table, tasks))


def about_change(kind: str, measured: Measured, metric: Metric, **fields: object) -> Finding:
    """Each arm's mean, and the tasks that got worse, the worst first."""
    finding = Finding(kind=kind, subject=metric.name, rate=metric.rate)
    if len(measured.pairs):
        tasks, control, _ = measured.by_task
        gains = metric.sign * measured.task_differences
        fallen = tasks[gains < 0][np.argsort(gains[gains < 0], kind="stable")]
        table, before = measured.pairs.table, float(control.mean())
        finding = replace(
            finding,
            control=before,
            observed=before + measured.delta,
            # Which held-out tasks fell, and how many, is no part of an aggregate.
            tasks=names(table, fallen[~table.heldout[fallen]]),
        )
    return replace(finding, **fields)


def commonest_cause(table: TrialTable, rows: Ints) -> str:
    visible = rows[~table.heldout[table.task[rows]]]
    causes = Counter((table.trials[row].message or "").partition("\n")[0] for row in visible)
    del causes[""]
    return causes.most_common(1)[0][0] if causes else ""
