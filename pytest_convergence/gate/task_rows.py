"""The per-task table. Held-out tasks stay out of it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from operator import itemgetter
from typing import Literal

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import ERRORED, MISSED, VOID, TrialTable, distinct
from pytest_convergence.model.result import MAX_TASK_ROWS, Arm, LoneRow, SeedPair, TaskRow
from pytest_convergence.model.trials import Outcome
from pytest_convergence.stats import Ints

_STATUSES: tuple[Literal["regressed", "fixed", "unpaired", "same"], ...] = (
    "regressed",
    "fixed",
    "unpaired",
    "same",
)
_MOST_CHIPS = 200_000


def task_rows(
    pairs: Pairs, arms: tuple[str, str], metrics: Mapping[str, Measured], tables: int
) -> tuple[tuple[TaskRow, ...], int]:
    """The rows, regressions first, and the number left out so that all `tables` fit a report."""
    table = pairs.table
    status = np.full(len(table.tasks), _STATUSES.index("unpaired"))
    passes = metrics["passed"]
    moved = passes.task_differences
    status[passes.by_task[0]] = np.select([moved < 0, moved > 0], [0, 1], _STATUSES.index("same"))
    gain = np.zeros(len(table.tasks))
    primary = metrics[table.primary]
    gain[primary.by_task[0]] = table.metrics[table.primary].sign * primary.task_differences

    rows = np.append(*(table.rows[arm] for arm in arms))
    tasks = np.flatnonzero(np.bincount(table.task[rows]))
    tasks = tasks[~table.heldout[tasks]]
    # Within a status: the largest falls, then the largest gains, then the unmoved.
    order = np.lexsort((-np.abs(gain[tasks]), gain[tasks] >= 0, status[tasks]))
    shown = tasks[order][: _most_rows(len(tasks), len(rows), tables)]

    means = _means_by_task(metrics, shown)
    starts, ends = (np.searchsorted(pairs.task, shown, side=side) for side in ("left", "right"))
    own = [_rows_by_task(table, arm, shown) for arm in arms]
    built = []
    for index, task in enumerate(shown.tolist()):
        span = slice(starts[index], ends[index])
        matched = zip(pairs.control[span].tolist(), pairs.candidate[span].tolist(), strict=True)
        state = _STATUSES[status[task]]
        built.append(
            _row(table, task, state, dict(matched), own[0][index], own[1][index], means[task])
        )
    return tuple(built), len(tasks) - len(shown)


def with_lone_rows(table: TrialTable, name: str, arm: Arm) -> Arm:
    """The only arm with its tasks: most misses first, then most void trials, then worst means."""
    rows = table.rows[name]
    rows = rows[~table.heldout[table.task[rows]]]
    tasks = distinct(table.task[rows])
    misses, voids = (
        np.bincount(table.task[rows], np.isin(table.outcome[rows], outcomes))[tasks]
        for outcomes in ([MISSED, ERRORED], [VOID])
    )
    merit = np.zeros(len(table.tasks))
    measured, means = table.task_means(rows, table.primary)
    merit[measured] = table.metrics[table.primary].sign * means
    order = np.lexsort((merit[tasks], -voids, -misses))
    shown = tasks[order][: _most_rows(len(tasks), len(rows), 1)]

    columns = {
        metric: dict(zip(*(each.tolist() for each in table.task_means(rows, metric)), strict=True))
        for metric in table.metrics
        if metric != "passed" and not table.metrics[metric].classes
    }
    built = tuple(
        LoneRow(
            task=table.tasks[task],
            label=table.label(task),
            seeds=tuple((table.trials[row].seed, table.trials[row].outcome) for row in own),
            metrics={metric: means[task] for metric, means in columns.items() if task in means},
            slice=table.trials[own[0]].slice,
            critical=bool(table.critical[task]),
        )
        for task, own in zip(shown.tolist(), _rows_by_task(table, name, shown), strict=True)
    )
    rates = tuple(metric.name for metric in table.metrics.values() if metric.rate)
    return replace(arm, rates=rates, rows=built, rows_omitted=len(tasks) - len(shown))


def _most_rows(tasks: int, trials: int, tables: int) -> int:
    return max(1, min(MAX_TASK_ROWS, _MOST_CHIPS * tasks // max(1, trials)) // tables)


def _row(
    table: TrialTable,
    task: int,
    status: Literal["regressed", "fixed", "unpaired", "same"],
    partners: dict[int, int],
    control: range,
    candidate: range,
    means: dict[str, tuple[float, float]],
) -> TaskRow:
    trials = table.trials
    matched = [(trials[left], trials[right]) for left, right in partners.items()]
    usable = [(a, b) for a, b in matched if "void" not in (a.outcome, b.outcome)]
    differs = [a.behaviour != b.behaviour for a, b in usable if a.behaviour or b.behaviour]
    taken = set(partners.values())
    cells: list[tuple[int, int | None, int | None]] = [
        *((trials[right].seed, left, right) for left, right in partners.items()),
        *((trials[row].seed, row, None) for row in control if row not in partners),
        *((trials[row].seed, None, row) for row in candidate if row not in taken),
    ]
    cells.sort(key=itemgetter(0))
    primary = table.metrics[table.primary]
    by_seed = primary.name != "passed" and not primary.k

    def outcome(row: int | None) -> Outcome | None:
        return None if row is None else trials[row].outcome

    def value(row: int | None) -> float | None:
        return None if row is None or math.isnan(known := primary.values.item(row)) else known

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
        slice=trials[(candidate or control)[0]].slice,
        critical=bool(table.critical[task]),
    )


def _rows_by_task(table: TrialTable, arm: str, tasks: Ints) -> list[range]:
    rows = table.rows[arm]
    first = int(rows[0]) if len(rows) else 0
    starts, ends = (np.searchsorted(table.task[rows], tasks, side=s) for s in ("left", "right"))
    return list(map(range, (first + starts).tolist(), (first + ends).tolist()))


def _means_by_task(
    metrics: Mapping[str, Measured], tasks: Ints
) -> dict[int, dict[str, tuple[float, float]]]:
    means: dict[int, dict[str, tuple[float, float]]] = {task: {} for task in tasks.tolist()}
    for name, measured in metrics.items():
        if name != "passed" and not measured.pairs.table.metrics[name].classes:
            wanted = np.isin(measured.by_task[0], tasks)
            columns = (column[wanted].tolist() for column in measured.by_task)
            for task, control, candidate in zip(*columns, strict=True):
                means[task][name] = (control, candidate)
    return means
