"""Reasons not to trust a run. Any one of them makes the verdict `not-verified`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.findings import about_tasks, commonest_cause
from pytest_convergence.gate.pairs import Pairs, comparable_seeds
from pytest_convergence.gate.table import ERRORED, PASSED, VOID, TrialTable
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.result import Finding
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import MetricRule
from pytest_convergence.stats import Flags, Ints

MAX_UNPAIRED = 0.1
MAX_UNMATCHED = 0.5


def run_problems(table: TrialTable, run: Run) -> Iterator[Finding]:
    received = len(table.trials)
    if run.cut:
        yield Finding(kind="cut", detail=run.cut)
    elif run.shard:
        yield Finding(kind="shard")
    elif run.planned and received < run.planned and not run.stop:
        yield Finding(kind="unfinished", count=received, total=run.planned)
    if not received:
        yield Finding(kind="no_trials")
        return
    if (table.outcome >= ERRORED).all():
        return  # each arm's own problem names the cause
    primary = table.metrics[table.primary]
    # Nor is failing more cheaply or more quickly a gain.
    needs_passes = table.primary == "passed" or built_in(table.primary).usage
    if needs_passes and not (table.outcome == PASSED).any():
        yield Finding(kind="nothing_passed")
    known = primary.values[~np.isnan(primary.values)]
    bottom = primary.bounds[0] if primary.bounds else 0
    if table.primary != "passed" and primary.sign > 0 and len(known) and (known == bottom).all():
        yield Finding(kind="all_at_bottom", subject=table.primary, observed=bottom)


def out_of_budget(run: Run) -> Iterator[Finding]:
    if run.stop and run.stop.kind == "budget":
        yield Finding(kind="out_of_budget", detail=run.stop.reason)


def arm_problems(table: TrialTable, arm: str, excused: Flags | None = None) -> Iterator[Finding]:
    """What is wrong with one arm. It need have no result for the `excused` tasks."""
    rows = table.rows[arm]
    if not len(rows):
        yield Finding(kind="empty_arm", arm=arm)
        return
    lost = rows[table.outcome[rows] >= ERRORED]
    limit = table.settings.max_error_rate
    if len(lost) == len(rows) or len(lost) > most_lost(len(rows), limit):
        yield Finding(
            kind="too_many_lost",
            arm=arm,
            count=len(lost),
            total=len(rows),
            observed=len(lost) / len(rows),
            threshold=limit,
            rate=True,
            detail=commonest_cause(table, lost),
        )
        return
    unjudged = table.critical & ~_marked(table, table.task[rows[table.outcome[rows] != VOID]])
    if len(tasks := np.flatnonzero(unjudged if excused is None else unjudged & ~excused)):
        yield replace(about_tasks("critical_unjudged", table, tasks), arm=arm)
    for name in required_metrics(table):
        if name not in table.metrics or np.isnan(table.metrics[name].values[rows]).all():
            yield Finding(kind="metric_missing", arm=arm, subject=name)


def most_lost(trials: int, max_error_rate: float) -> float:
    return max(1, max_error_rate * trials + 1e-9)


def unmatched_problems(table: TrialTable, run: Run) -> Iterator[Finding]:
    tasks = np.flatnonzero(unmatched(table, run))
    if len(tasks) > MAX_UNMATCHED * len(table.tasks):
        yield replace(about_tasks("mostly_unmatched", table, tasks), total=len(table.tasks))


def other_judge(before: set[str], after: set[str], run: Run) -> Iterator[Finding]:
    """Arms that ran apart may have met different judges, and a kinder one is no gain."""
    apart = run.baseline or run.against or run.source == "compare"
    if apart and before and after and before != after:
        yield Finding(kind="other_judge")


def pairing_problems(pairs: Pairs, control: str, candidate: str, run: Run) -> Iterator[Finding]:
    table = pairs.table
    left, right = table.rows[control], table.rows[candidate]
    unpaired, expected = unpaired_tasks(pairs, control, candidate, run)
    if not len(pairs.measured(table.metrics[table.primary]).pairs):
        yield Finding(kind="no_common_task")
    elif len(unpaired) > MAX_UNPAIRED * expected + 1e-9:
        found = about_tasks("unpaired_tasks", table, unpaired)
        yield replace(found, total=expected, threshold=MAX_UNPAIRED)
    elif not run.stop:
        # An arm can also lose seeds rather than whole tasks.
        left_seeds, right_seeds = comparable_seeds(table, left, right)
        paired = _marked(table, pairs.task)
        wanted = max(
            int((paired[table.task[rows]] & np.isin(seeds, others)).sum())
            for rows, seeds, others in (
                (left, left_seeds, right_seeds),
                (right, right_seeds, left_seeds),
            )
        )
        if (count := wanted - len(pairs)) > max(1, MAX_UNPAIRED * wanted):
            yield Finding(kind="unpaired_seeds", count=count, total=wanted, threshold=MAX_UNPAIRED)


def unpaired_tasks(pairs: Pairs, control: str, candidate: str, run: Run) -> tuple[Ints, int]:
    """The tasks that have no usable pair, and how many tasks should have one."""
    table = pairs.table
    expected = _marked(table, table.task[np.append(table.rows[control], table.rows[candidate])])
    expected &= ~unmatched(table, run)
    if run.stop:
        expected &= _marked(table, pairs.task)
    usable = _marked(table, pairs.measured(table.metrics[table.primary]).pairs.task)
    return np.flatnonzero(expected & ~usable), int(expected.sum())


def unmatched(table: TrialTable, run: Run) -> Flags:
    """The tasks that the control is known not to have."""
    indices = [table.task_index[name] for name in run.unmatched if name in table.task_index]
    return _marked(table, np.array(indices, dtype=np.intp))


def required_metrics(table: TrialTable) -> list[str]:
    """Those that gate, or that have a limit."""
    settings = table.settings
    gating = [name for name in table.metrics if settings.gates_on(name)]
    ruled = [n for n, rule in settings.metrics.items() if rule != MetricRule(range=rule.range)]
    return list(dict.fromkeys(gating + ruled))


def _marked(table: TrialTable, tasks: Ints) -> Flags:
    marked = np.zeros(len(table.tasks), dtype=bool)
    marked[tasks] = True
    return marked
