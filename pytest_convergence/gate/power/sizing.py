"""Turn chances around: the smallest change that a run finds, and the run that a change needs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Literal

from pytest_convergence.gate.power.chances import chance_of_finding_fall, chance_of_promotion
from pytest_convergence.gate.power.suite import SuiteModel

Goal = Literal["gain", "fall"]

POWER = 0.8
MOST_TASKS = 10_000_000
MOST_SEEDS = 100
_FINEST = 1e-6  # of the largest change possible
_STEPS = 2**11


def chance(suite: SuiteModel, goal: Goal, change: float) -> float:
    return (chance_of_promotion if goal == "gain" else chance_of_finding_fall)(suite, change)


def largest_change(suite: SuiteModel, goal: Goal) -> float:
    room = suite.largest_gain if goal == "gain" else suite.largest_fall
    return room if math.isfinite(room) else 100 * suite.scale


def smallest_change(suite: SuiteModel, goal: Goal, power: float) -> float | None:
    """None where even the largest change possible is found less often than `power`."""
    largest = largest_change(suite, goal)
    if largest <= 0 or chance(suite, goal, largest) < power:
        return None

    def change(step: int) -> float:
        return largest * math.pow(_FINEST, 1 - step / _STEPS)

    steps = range(_STEPS)
    return change(bisect_left(steps, power, key=lambda step: chance(suite, goal, change(step))))


def tasks_needed(suite: SuiteModel, goal: Goal, change: float, power: float) -> int | None:
    def enough(tasks: int) -> bool:
        return chance(suite.sized(tasks=tasks), goal, change) >= power

    return least(enough, MOST_TASKS, first=suite.tasks)


def seeds_needed(
    suite: SuiteModel, goal: Goal, change: float, power: float, most: int = MOST_SEEDS
) -> int | None:
    def enough(seeds: int) -> bool:
        return chance(suite.sized(seeds=seeds), goal, change) >= power

    return least(enough, most, first=most)


def least(enough: Callable[[int], bool], most: int, *, first: int = 1) -> int | None:
    """The least count up to `most` that is enough. The search grows from `first`."""
    low, high = 0, min(first, most)
    while low < most and not enough(high):
        low, high = high, min(4 * high, most)
    return bisect_left(range(high), True, low + 1, key=enough) if low < most else None
