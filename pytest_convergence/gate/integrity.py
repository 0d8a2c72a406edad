"""Reasons not to trust a run. Any one of them makes the verdict `not-verified`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from pytest_convergence.gate.pairs import Pairs, comparable_seeds
from pytest_convergence.gate.table import ERRORED, PASSED, VOID, TrialTable
from pytest_convergence.model.run import Run, Stop
from pytest_convergence.model.settings import MetricRule
from pytest_convergence.model.trials import USAGE_METRICS
from pytest_convergence.stats import Flags, Ints
from pytest_convergence.text import counted, listed, percent, quoted

MAX_UNPAIRED = 0.1


def run_problems(table: TrialTable, run: Run) -> Iterator[str]:
    received = len(table.trials)
    if run.cut:
        yield f"No verdict can be given, because {run.cut.rstrip('.')}."
    elif run.shard:
        yield "This is one shard of a run. Gate all of them together with `convergence merge`."
    elif run.planned and received < run.planned and not run.stop:
        yield (
            f"Only {received:,} of {counted(run.planned, 'planned trial')} ended. "
            "Run the rest with --resume."
        )
    if not received:
        yield "There are no trials."
        return
    if (table.outcome >= ERRORED).all():
        return  # each arm's own problem names the cause
    primary = table.metrics[table.primary]
    # Nor is failing more cheaply or more quickly a gain.
    if table.primary in ("passed", *USAGE_METRICS) and not (table.outcome == PASSED).any():
        yield (
            "No trial passed in any arm, so the eval cannot tell them apart. Check that the eval "
            "works, or add easier tasks."
        )
    known = primary.values[~np.isnan(primary.values)]
    bottom = primary.bounds[0] if primary.bounds else 0
    if table.primary != "passed" and primary.sign > 0 and len(known) and (known == bottom).all():
        yield (
            f"Every trial in every arm has a {quoted(table.primary)} of {bottom:g}, so the eval "
            "cannot tell them apart. Check that the judge works."
        )


def out_of_budget(stop: Stop) -> str:
    return f"{stop.reason} The run is undecided. Continue it with --resume."


def arm_problems(table: TrialTable, arm: str, excused: Flags) -> Iterator[str]:
    """What is wrong with one arm. It need have no result for the `excused` tasks."""
    rows = table.rows[arm]
    if not len(rows):
        yield f"Arm {quoted(arm)} has no trials. Check its name, and that nothing deselects it."
        return
    lost = rows[table.outcome[rows] >= ERRORED]
    limit = table.settings.max_error_rate
    if len(lost) == len(rows) or (len(lost) > 1 and len(lost) > limit * len(rows) + 1e-9):
        yield (
            f"{len(lost):,} of {counted(len(rows), 'trial')} in {quoted(arm)} errored or were void "
            f"({percent(len(lost) / len(rows))}; `max_error_rate` allows {percent(limit)})."
            f"{commonest_cause(table, lost)} Fix the cause and run again."
        )
        return
    judged = _marked(table, table.task[rows[table.outcome[rows] != VOID]])
    if unjudged := _labels(table, table.critical & ~judged & ~excused):
        yield f"{quoted(arm)} has no result for a critical task: {listed(unjudged)}. Run it."
    for name in _required_metrics(table):
        if name not in table.metrics or np.isnan(table.metrics[name].values[rows]).all():
            yield (
                f"{quoted(name)} gates, but {quoted(arm)} has no result for it. Record it in "
                "every arm, or check its spelling in the settings."
            )


def pairing_problems(pairs: Pairs, control: str, candidate: str, run: Run) -> Iterator[str]:
    table = pairs.table
    left, right = table.rows[control], table.rows[candidate]
    if not len(left) or not len(right):
        return
    unpaired, expected = unpaired_tasks(pairs, control, candidate, run)
    usable = pairs.measured(table.metrics[table.primary]).pairs
    if not len(usable):
        if run.baseline and run.baseline.unmatched:
            yield "No task matches the baseline: all are new or changed. Save a new baseline."
        else:
            yield f"{quoted(control)} and {quoted(candidate)} have no result on a common task."
    elif len(unpaired) > MAX_UNPAIRED * expected + 1e-9:
        yield (
            f"{len(unpaired):,} of {counted(expected, 'task')} lack a result in {quoted(control)} "
            f"or {quoted(candidate)} ({percent(len(unpaired) / expected)}; the limit is "
            f"{percent(MAX_UNPAIRED)}): {listed(unpaired)}. Run both arms on the same tasks."
        )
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
        if wanted - len(pairs) > max(1, MAX_UNPAIRED * wanted):
            yield (
                f"{wanted - len(pairs):,} of {counted(wanted, 'trial')} have no partner at the "
                f"same seed (the limit is {percent(MAX_UNPAIRED)}). Give both arms the same seeds."
            )


def unpaired_tasks(pairs: Pairs, control: str, candidate: str, run: Run) -> tuple[list[str], int]:
    """The labels of the tasks that have no usable pair, and how many tasks should have one."""
    table = pairs.table
    expected = _marked(table, table.task[np.append(table.rows[control], table.rows[candidate])])
    expected &= ~unmatched(table, run)
    if run.stop:
        expected &= _marked(table, pairs.task)
    usable = _marked(table, pairs.measured(table.metrics[table.primary]).pairs.task)
    return _labels(table, expected & ~usable), int(expected.sum())


def unmatched(table: TrialTable, run: Run) -> Flags:
    """The tasks that the baseline has no current result for."""
    names = run.baseline.unmatched if run.baseline else ()
    indices = [table.task_index[name] for name in names if name in table.task_index]
    return _marked(table, np.array(indices, dtype=np.intp))


def commonest_cause(table: TrialTable, rows: Ints) -> str:
    visible = rows[~table.heldout[table.task[rows]]]
    causes = Counter((table.trials[row].message or "").partition("\n")[0] for row in visible)
    del causes[""]
    return f" Most often: {quoted(causes.most_common(1)[0][0], 200)}." if causes else ""


def _required_metrics(table: TrialTable) -> list[str]:
    settings = table.settings
    gating = [name for name in table.metrics if settings.gates_on(name)]
    ruled = [n for n, rule in settings.metrics.items() if rule != MetricRule(range=rule.range)]
    return list(dict.fromkeys(gating + ruled))


def _marked(table: TrialTable, tasks: Ints) -> Flags:
    marked = np.zeros(len(table.tasks), dtype=bool)
    marked[tasks] = True
    return marked


def _labels(table: TrialTable, tasks: Flags) -> list[str]:
    return [table.label(task) for task in np.flatnonzero(tasks).tolist()]
