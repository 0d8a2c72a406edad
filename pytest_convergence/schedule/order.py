"""Which tasks a shard holds, and the order of their trials."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pytest_convergence.gate.forecast.forecaster import unit_of
from pytest_convergence.model.trials import Task, TrialKey, stable_fraction

# One task at one seed, and which arm goes first there. Its trials are always adjacent.
Cell = tuple[str, int, int]


def shard_of(tasks: Sequence[Task], shard: tuple[int, int] | None) -> list[Task]:
    """The tasks of shard I of N, counted from 1. Shards differ in size by one task at most."""
    if shard is None:
        return list(tasks)
    index, count = shard
    dealt = sorted((task.name for task in tasks), key=lambda name: (stable_fraction(name), name))
    own = set(dealt[index - 1 :: count])
    return [task for task in tasks if task.name in own]


def trials_of(cells: Iterable[Cell], arms: Sequence[str]) -> list[TrialKey]:
    """The arms take turns at going first, so that no arm always meets a cold cache."""
    turns = [[*arms[turn:], *arms[:turn]] for turn in range(len(arms))]
    return [
        TrialKey(task, arm, seed) for task, seed, turn in cells for arm in turns[turn % len(arms)]
    ]


def task_by_task(tasks: Sequence[Task], seeds: int) -> list[Cell]:
    """Critical tasks first, and otherwise as collected, which keeps shared fixtures alive."""
    ordered = sorted(tasks, key=lambda task: not task.critical)
    return [
        (task.name, seed, index + seed - 1)
        for index, task in enumerate(ordered)
        for seed in range(1, seeds + 1)
    ]


def seed_by_seed(
    tasks: Sequence[Task], seeds: int, *, order_seed: int, holdout: float
) -> tuple[list[Cell], list[list[Cell]]]:
    """The cells of the critical tasks, then blocks of which any prefix is a fair sample.

    A block is one task, or one cluster, at one seed. Each slice, and the held-out tasks, are spread
    evenly, so that a short prefix has its share of each.
    """
    units: dict[tuple[bool, str], list[Task]] = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.name):
        units[unit_of(task)].append(task)
    critical: list[Task] = []
    strata: dict[tuple[bool, tuple[str, ...]], list[list[Task]]] = defaultdict(list)
    for unit in units.values():
        if any(task.critical for task in unit):
            critical += unit
        else:
            strata[unit[0].is_hidden(holdout), unit[0].slice[:1]].append(unit)

    def drawn(what: object) -> float:
        return stable_fraction(f"{order_seed}:{what}")

    placed: list[tuple[float, list[Task]]] = []
    for stratum, members in strata.items():
        members.sort(key=lambda unit: drawn(unit[0].name))
        offset = drawn(stratum)
        placed += [((rank + offset) / len(members), unit) for rank, unit in enumerate(members)]
    placed.sort(key=lambda entry: entry[0])
    return task_by_task(critical, seeds), [
        [(task.name, seed, index + member + seed - 1) for member, task in enumerate(unit)]
        for seed in range(1, seeds + 1)
        for index, (_, unit) in enumerate(placed)
    ]
