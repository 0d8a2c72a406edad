"""Turn chances around: the smallest change that a run finds, and the run that a change needs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Literal

from pytest_convergence.power.gains import chance_of_finding_fall, chance_of_promotion
from pytest_convergence.power.suite import Suite

Goal = Literal["gain", "fall"]

MOST_TASKS = 10_000_000
MOST_SEEDS = 100
_FINEST = 1e-6  # of the largest change possible
_STEPS = 2**12


def chance(suite: Suite, goal: Goal, change: float) -> float:
    return (chance_of_promotion if goal == "gain" else chance_of_finding_fall)(suite, change)


def largest_change(suite: Suite, goal: Goal) -> float:
    room = suite.room if goal == "gain" else suite.level
    return room if math.isfinite(room) else 100 * suite.scale


def smallest_change(suite: Suite, goal: Goal, power: float) -> float | None:
    """None where even the largest change possible is found less often than `power`."""
    largest = largest_change(suite, goal)
    if largest <= 0 or chance(suite, goal, largest) < power:
        return None

    def change(step: int) -> float:
        return largest * math.pow(_FINEST, 1 - step / _STEPS)

    steps = range(_STEPS)
    return change(bisect_left(steps, power, key=lambda step: chance(suite, goal, change(step))))


def tasks_needed(suite: Suite, goal: Goal, change: float, power: float) -> int | None:
    return least(lambda n: chance(suite.sized(tasks=n), goal, change) >= power, MOST_TASKS)


def seeds_needed(suite: Suite, goal: Goal, change: float, power: float) -> int | None:
    return least(lambda n: chance(suite.sized(seeds=n), goal, change) >= power, MOST_SEEDS)


def least(enough: Callable[[int], bool], most: int) -> int | None:
    """The least count up to `most` that is enough, trying small counts first."""
    low, high = 0, 1
    while high <= most and not enough(high):
        low, high = high, min(2 * high, most) if high < most else most + 1
    return None if high > most else bisect_left(range(high), True, low + 1, key=enough)
