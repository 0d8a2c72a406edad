"""The two decisions of a search: whether to keep a step, and when to spend a look on their sum.

A step needs only to be a good bet, since nothing is claimed for it. The claim is made for the
sum of the steps, on tasks that took no part in the search.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pytest_convergence.stats import Floats
from pytest_convergence.stats.signflip import sign_flip
from pytest_convergence.text import counted, number, percent, points

# The seeds double with each measurement. These bounds are in standard errors, over all seeds so
# far: below the first the step is dropped, and from the second it is kept.
_BOUNDS = ((-1.0, math.inf), (-0.5, 2.0), (0.25, 2.0), (1.0, 1.0))
_LIKELY = 0.8
_RESAMPLES = 100

# Given a number of seeds never used before, the values of the champion and of the change, each by
# task and seed. Higher is better, and NaN is a trial without a value.
Measure = Callable[[int], Sequence[Floats]]


class Gain(NamedTuple):
    """Paired by task and seed, so its error is that of running the same tasks again."""

    before: float
    after: float
    error: float
    seeds: int

    @classmethod
    def of(cls, before: Floats, after: Floats) -> Gain:
        known = ~np.isnan(after - before)
        old, new = before[known], after[known]
        if len(old) < 2:
            return cls(float(old.sum()), float(new.sum()), math.inf, before.shape[1])
        error = float(np.std(new - old, ddof=1)) / math.sqrt(len(old))
        return cls(float(old.mean()), float(new.mean()), error, before.shape[1])

    @property
    def size(self) -> float:
        return 0.0 if math.isclose(self.after, self.before) else self.after - self.before

    @property
    def shortfall(self) -> str:
        """Why it did not win."""
        if self.size <= 0:
            return "That is worse." if self.size < -self.error else "That is no gain."
        return "That is within noise."

    def described(self, name: str, sign: int, *, rate: bool = False, unit: str = "seed") -> str:
        level, change = (percent, points) if rate else (number, number)
        return (
            f"{name}: {level(sign * self.before)} to {level(sign * self.after)} "
            f"(standard error {change(self.error)}, {counted(self.seeds, unit)})."
        )

    def reaches(self, errors: float) -> bool:
        """Whether the gain is at least so many standard errors. No change at all reaches none."""
        if not self.error:
            return self.size > 0 and errors < math.inf
        return self.size >= errors * self.error - 1e-9 * self.error


def weigh_step(measure: Measure, seeds: int, most: int | None = None) -> tuple[bool, Gain]:
    """Whether the change wins by a standard error on fresh seeds, and by how much.

    The first measurement only picks what is worth measuring again, so its luck flatters nothing.
    A close call gets more seeds, up to `most`, where the seeds differ at all.
    """
    before, after = measure(seeds)
    for stage, (drop, keep) in enumerate(_BOUNDS):
        if stage:
            more = measure(before.shape[1])
            before, after = np.hstack([before, more[0]]), np.hstack([after, more[1]])
        first = seeds if stage else 0
        overall, fresh = Gain.of(before, after), Gain.of(before[:, first:], after[:, first:])
        differences = np.nan_to_num(after - before)
        steady = before.shape[1] > 1 and np.allclose(differences, differences[:, :1], atol=0)
        last = steady or 2 * before.shape[1] > (most or math.inf)
        if stage and fresh.reaches(1) and overall.reaches(1 if last else keep):
            return True, fresh
        # One task that is mended outright is easily drowned by the flaky ones at first.
        mended = bool(np.any(after.min(axis=1) > before.max(axis=1)))
        promising = overall.reaches(1) if steady else mended or overall.reaches(drop)
        if not promising or (last and stage):
            break
    return False, fresh


def likely_to_pass(gains: Floats, tasks: int, alpha: float) -> bool:
    """Whether so many held-out tasks would show a gain, if they moved as these visible ones did."""
    gains = np.round(gains[~np.isnan(gains)], 9)
    if not len(gains) or gains.sum() <= 0:
        return False
    samples = np.random.default_rng(0).choice(gains, (_RESAMPLES, tasks))
    return sum(sign_flip(each).toward(1) <= alpha for each in samples) >= _LIKELY * _RESAMPLES


def look_now(
    *, looks_left: int, looks_taken: int, on_target: bool, likely: Callable[[], bool]
) -> bool:
    """In mid-search. The last look waits for the end, when the champion is at its best."""
    if on_target:
        return looks_left > bool(looks_taken)
    return looks_left > 1 and likely()
