"""Figures that findings of many kinds have in common."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.pairs import Measured
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import Finding
from pytest_convergence.stats import Ints

_NAMED_TASKS = 100


def names(table: TrialTable, tasks: Ints) -> tuple[str, ...]:
    """As many as a finding keeps."""
    return tuple(table.tasks[task] for task in tasks[:_NAMED_TASKS].tolist())


def about_tasks(kind: str, table: TrialTable, tasks: Ints, **fields: Any) -> Finding:
    return Finding(kind=kind, count=len(tasks), tasks=names(table, tasks), **fields)


def about_change(kind: str, measured: Measured, **fields: Any) -> Finding:
    """Each arm's mean, and the tasks that got worse, the worst first."""
    metric, table = measured.metric, measured.pairs.table
    finding = Finding(kind=kind, subject=metric.name, rate=metric.rate)
    if len(measured.pairs):
        tasks, control, _ = measured.by_task
        gains = metric.sign * measured.task_differences
        fallen = tasks[gains < 0][np.argsort(gains[gains < 0], kind="stable")]
        before = float(control.mean())
        # Which held-out tasks fell, and how many, is no part of an aggregate.
        visible = names(table, fallen[~table.heldout[fallen]])
        finding = replace(finding, control=before, observed=before + measured.delta, tasks=visible)
    return replace(finding, **fields)


def commonest_cause(table: TrialTable, rows: Ints) -> str:
    messages = (table.trials[row].message or "" for row in table.visible(rows))
    causes = Counter(message.partition("\n")[0] for message in messages)
    del causes[""]
    return causes.most_common(1)[0][0] if causes else ""
