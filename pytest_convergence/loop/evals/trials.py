"""The figures that the loop needs from a saved run. The version in question is its last arm."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.table import TrialTable
from pytest_convergence.loop.evals.rules import Gain
from pytest_convergence.model.result import Gate, Result
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.stats import Floats
from pytest_convergence.store.folder import RunFolder

_CLEAR_LIFT = 2  # standard errors


def relabelled(run: RunFolder, arms: Sequence[str], seed_offset: int = 0) -> Iterator[Trial]:
    """The planned trials, whole, under the loop's names and the seeds that the evals saw."""
    names = dict(zip(run.run.arms, arms, strict=True))
    for trial in run.journal.trials:
        if not trial.confirmation:
            whole = run.journal.load(trial)
            yield replace(whole, arm=names[trial.arm], seed=trial.seed + seed_offset)


def own_trials(run: RunFolder, tasks: Collection[str]) -> list[Trial]:
    return [t for t in run.journal.trials if t.arm == run.run.arms[-1] and t.task in tasks]


def values(
    run: RunFolder, tasks: Sequence[str], settings: Settings, first_seed: int = 0
) -> list[Floats]:
    """For each arm, the primary metric by task and seed, negated where lower is better."""
    place = {name: n for n, name in enumerate(tasks)}
    chosen = [t for t in run.journal.trials if t.task in place and t.seed >= first_seed]
    table = TrialTable(chosen, run.run.arms, settings)
    metric, seeds = table.metrics[table.primary], np.unique(table.seed)
    order = np.array([place[name] for name in table.tasks], dtype=np.intp)
    found = []
    for every in table.rows.values():
        rows = every[metric.known(every, table.task[every])]
        found.append(np.full((len(tasks), len(seeds)), np.nan))
        cells = order[table.task[rows]], np.searchsorted(seeds, table.seed[rows])
        found[-1][cells] = metric.sign * metric.of(rows, table.task[rows])
    return found


def task_means(run: RunFolder, tasks: Sequence[str], settings: Settings) -> Floats:
    found = values(run, tasks, settings)[-1]
    counts = np.sum(~np.isnan(found), axis=1)
    return np.where(counts, np.nansum(found, axis=1) / np.maximum(counts, 1), np.nan)


def lifted_slices(tasks: Sequence[Task], before: Floats, after: Floats) -> dict[str, float]:
    """The slices that clearly rose, each with its new value."""
    members: dict[str, list[int]] = {}
    for index, task in enumerate(tasks):
        for name in task.slice:
            members.setdefault(name, []).append(index)
    gains = {name: Gain.of(before[rows], after[rows]) for name, rows in members.items()}
    return {name: gain.after for name, gain in gains.items() if gain.reaches(_CLEAR_LIFT)}


def failed(result: Result, *, but: Collection[str] = ()) -> list[Gate]:
    """A loop may begin from a system that passes nothing, so that alone fails no gate here."""
    return [
        gate
        for gate in result.gates
        if not gate.passed and gate.kind not in but
        if {each.kind for each in gate.findings if each.fails} != {"nothing_passed"}
    ]


def new_collapses(result: Result) -> tuple[str, ...]:
    """The signals that block the candidate."""
    signals = result.signals[list(result.arms)[-1]]
    return tuple(gate.kind for gate in failed(result) if gate.kind in signals)
