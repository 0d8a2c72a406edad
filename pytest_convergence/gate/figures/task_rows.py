"""The per-task table. Held-out tasks stay out of it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from pytest_convergence.gate.columns import distinct
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.table import ERRORED, MISSED, VOID, TrialTable
from pytest_convergence.model.result import MAX_TASK_ROWS, LoneRow, SeedPair, TaskRow
from pytest_convergence.model.trials import Outcome
from pytest_convergence.stats import Ints

_Status = Literal["regressed", "fixed", "unpaired", "same"]
_STATUSES: tuple[_Status, ...] = ("regressed", "fixed", "unpaired", "same")
_Rows = tuple[int, int]  # the control's and the candidate's, which is the later
_MOST_TRIALS = 200_000  # that the rows of one result list


def task_rows(contrast: Contrast) -> tuple[tuple[TaskRow, ...], int]:
    """The rows, regressions first, and the number left out so that a report can hold them."""
    table, pairs, passes = contrast.table, contrast.pairs, contrast.measured["passed"]
    status = np.full(len(table.tasks), _STATUSES.index("unpaired"))
    moved = passes.task_differences
    status[passes.by_task[0]] = np.select([moved < 0, moved > 0], [0, 1], _STATUSES.index("same"))
    gain, primary = np.zeros(len(table.tasks)), contrast.on_primary
    gain[primary.by_task[0]] = primary.metric.sign * primary.task_differences

    rows = np.append(*(table.rows[arm] for arm in pairs.arms))
    tasks = np.flatnonzero(table.marked(table.task[rows]) & ~table.heldout)
    # Within a status: the largest falls, then the largest gains, then the unmoved.
    order = np.lexsort((-np.abs(gain[tasks]), gain[tasks] >= 0, status[tasks]))
    shown = tasks[order][: _most_rows(len(tasks), len(rows), contrast.candidates)]

    means = _means(table, shown, {name: each.by_task for name, each in contrast.measured.items()})
    partners = np.full(len(table.trials), -1)
    partners[pairs.control], partners[pairs.candidate] = pairs.candidate, pairs.control
    sides = (_by_task(table, table.rows[arm], shown) for arm in pairs.arms)
    built = tuple(
        _row(table, task, _STATUSES[status[task]], _side_by_side(partners, *own), means[task])
        for task, *own in zip(shown.tolist(), *sides, strict=True)
    )
    return built, len(tasks) - len(shown)


def lone_rows(table: TrialTable, arm: str) -> tuple[tuple[LoneRow, ...], int]:
    """Those of the only arm: most misses first, then most void trials, then worst means."""
    rows = table.visible(table.rows[arm])
    tasks = distinct(table.task[rows])
    misses, voids = (
        np.bincount(table.task[rows], np.isin(table.outcome[rows], outcomes))[tasks]
        for outcomes in ([MISSED, ERRORED], [VOID])
    )
    by_task = {name: table.task_means(rows, name) for name in table.metrics}
    merit = np.zeros(len(table.tasks))
    merit[by_task[table.primary][0]] = table.primary_metric.sign * by_task[table.primary][1]
    order = np.lexsort((merit[tasks], -voids, -misses))
    shown = tasks[order][: _most_rows(len(tasks), len(rows), 1)]
    means = _means(table, shown, by_task)
    built = tuple(
        LoneRow(
            task=table.tasks[task],
            label=table.label(task),
            seeds=tuple((table.trials[row].seed, table.trials[row].outcome) for row in own),
            metrics={name: mean for name, (mean,) in means[task].items()},
            slice=table.trials[own[0]].slice,
            critical=bool(table.critical[task]),
        )
        for task, own in zip(shown.tolist(), _by_task(table, rows, shown), strict=True)
    )
    return built, len(tasks) - len(shown)


def _most_rows(tasks: int, trials: int, tables: int) -> int:
    return max(1, min(MAX_TASK_ROWS, _MOST_TRIALS * tasks // max(1, trials)) // tables)


def _side_by_side(partners: Ints, control: list[int], candidate: list[int]) -> list[_Rows]:
    """One task's rows, each with its partner, or with -1 where it has none."""
    alone = [(row, -1) for row in control if partners[row] < 0]
    return [(partners.item(row), row) for row in candidate] + alone


def _row(
    table: TrialTable, task: int, status: _Status, rows: list[_Rows], means: dict[str, Any]
) -> TaskRow:
    trials = table.trials
    matched = [(trials[left], trials[right]) for left, right in rows if min(left, right) >= 0]
    usable = [(a, b) for a, b in matched if "void" not in (a.outcome, b.outcome)]
    differs = [a.behaviour != b.behaviour for a, b in usable if a.behaviour or b.behaviour]
    cells = sorted((trials[max(both)].seed, *both) for both in rows)
    primary = table.primary_metric
    by_seed = primary.name != "passed" and not primary.k

    def outcome(row: int) -> Outcome | None:
        return None if row < 0 else trials[row].outcome

    def value(row: int) -> float | None:
        return None if row < 0 or math.isnan(known := primary.values.item(row)) else known

    return TaskRow(
        task=table.tasks[task],
        label=table.label(task),
        status=status,
        control=(sum(a.passed for a, _ in usable), len(usable)),
        candidate=(sum(b.passed for _, b in usable), len(usable)),
        changed=(sum(differs), len(differs)) if differs else None,
        seeds=tuple(SeedPair(seed, outcome(left), outcome(right)) for seed, left, right in cells),
        values=tuple((value(left), value(right)) for _, left, right in cells) if by_seed else (),
        metrics=means,
        slice=trials[max(rows[0])].slice,
        critical=bool(table.critical[task]),
    )


def _by_task(table: TrialTable, rows: Ints, tasks: Ints) -> list[list[int]]:
    """For each of these tasks, its share of the rows, which are in order of task."""
    starts, ends = np.searchsorted(table.task[rows], [tasks, tasks + 1]).tolist()
    return [rows[start:end].tolist() for start, end in zip(starts, ends, strict=True)]


def _means(
    table: TrialTable, tasks: Ints, metrics: Mapping[str, tuple[Any, ...]]
) -> dict[int, dict[str, Any]]:
    """The arms' means by task and metric. `metrics` has the tasks, and a column for each arm."""
    means: dict[int, dict[str, Any]] = {task: {} for task in tasks.tolist()}
    shown = table.marked(tasks)
    for name, columns in metrics.items():
        if name != "passed" and not table.metrics[name].classes:
            wanted = shown[columns[0]]
            for task, *values in zip(*(each[wanted].tolist() for each in columns), strict=True):
                means[task][name] = tuple(values)
    return means
