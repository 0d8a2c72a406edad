"""Is a loss of a given size ruled out on this very suite? A test by betting.

We bet against "the mean difference is at most -margin". If that claim is true, no way of betting
multiplies its money by 20 in more than one run of 20, however often we stop to look (Ville, 1939;
Waudby-Smith and Ramdas, 2024). Only the bounds of the values are assumed, so a suite that has
shown no variance yet is still judged rightly.

A stake b on a difference d, centred at c, multiplies wealth by (1 + b(d - c)) exp(b(c + margin)).
As 1 + x <= exp(x), that is at most exp(b(task's mean + margin)) on average. Every task carries the
same total stake, so under the claim the product is at most 1 on average. Stakes and centres may
be anything that follows from earlier sweeps alone: they decide the cost, never the validity.
A sweep is one seed of every task.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pytest_convergence.stats import Floats, Ints

LEVEL = 0.05
Status = Literal["within_margin", "beyond_margin", "margin_out_of_reach", "margin_open"]

# The variance assumed before any is seen, and the share of the money that is bet on each guess.
# A lone sweep cannot learn from an earlier one, so it spreads its money.
_OPENING = {0.12: 1.0}
_LONE_OPENING = {0.0: 0.45, 0.04: 0.2, 0.12: 0.2, 0.4: 0.15}
_OPENING_PAIRS = 8  # the weight of that guess
_MOST_AT_RISK = 0.97  # of the wealth, on one pair
_NOISY = 0.3  # the variance of a pair where most tasks pass on some seeds only
_BEYOND_NOISE = 2.2  # standard errors
_MOST_SEEDS = 10_000


class MarginTest(NamedTuple):
    """Losses are shares of the range, and a gain is a negative loss."""

    status: Status
    loss: float  # as observed
    largest_loss: float  # that is not ruled out
    seeds: int
    seeds_needed: int | None  # in all, for a pass if the loss stays as it is; None: no number


@dataclass(frozen=True)
class Sweeps:
    """Paired differences in [-1, 1], where higher is better: a row a task, a column a sweep.

    A task with fewer values than the others has NaN in the first columns.
    """

    values: Floats
    weights: Floats  # a column, with a mean of 1
    planned: int  # the sweeps before the first look
    seeds_each: int = 1  # the seeds that one sweep takes

    @classmethod
    def of(
        cls,
        differences: Floats,
        units: Ints,
        seeds: Ints,
        *,
        planned: int,
        sizes: Floats | None = None,
    ) -> Sweeps:
        """From one entry for each pair, in any order. A cluster gives its mean and its size."""
        order = np.lexsort((seeds, units))
        _, first, row, counts = np.unique(
            units[order], return_index=True, return_inverse=True, return_counts=True
        )
        values = np.full((len(counts), counts.max()), np.nan)
        values[row, np.arange(len(row)) - (first + counts)[row]] = differences[order]
        weights = np.ones(len(counts)) if sizes is None else sizes[order][first]
        return cls(values.clip(-1, 1), (weights / weights.mean())[:, None], planned)

    @cached_property
    def loss(self) -> float:
        return 0.0 - float(np.mean(self.weights[:, 0] * np.nanmean(self.values, axis=1)))

    @cached_property
    def history(self) -> _History:
        return _History.of(self.values)

    def evidence(self, margin: float, *, beyond: bool = False) -> float:
        """The log of the wealth from betting that the loss is smaller, or else `beyond` it."""
        openings = _LONE_OPENING if self.planned == 1 else _OPENING
        wealths = [
            math.log(share) + self._log_wealth(margin, -1 if beyond else 1, variance)
            for variance, share in openings.items()
        ]
        return float(np.logaddexp.reduce(wealths))

    def _log_wealth(self, margin: float, side: int, opening: float) -> float:
        past = self.history
        seen = ~np.isnan(self.values)
        variance = (past.pairs[:-1] * past.variance[:-1] + _OPENING_PAIRS * opening) / (
            past.pairs[:-1] + _OPENING_PAIRS
        )
        # The edge is taken to be one margin, and moves toward what is seen (a shrinkage prior).
        trust = past.pairs[:-1] / (past.pairs[:-1] + (variance + margin / 10) / (margin / 2) ** 2)
        edge = margin + trust * (side * (past.mean[:-1] + margin) - margin)
        # A high stake leaves no room to centre a task that gains, so such tasks lower it.
        risk = variance + np.mean((side * past.expected).clip(0) ** 2, axis=0) / 4
        bet = _kelly(np.maximum(edge, margin / 2), risk * np.mean(self.weights**2))
        bet = np.minimum(bet, 1 / self.weights.max()) * seen.mean(axis=0)
        # A task's first value also carries the stakes of the sweeps that it has no value in.
        stake = self.weights * np.where(seen.cumsum(axis=1) == 1, bet.cumsum(), bet)
        centre = np.minimum(side * past.expected - bet * variance, _MOST_AT_RISK / stake - 1)
        logs = np.log1p(stake * (side * self.values - centre)) + stake * (centre + side * margin)
        return float(logs[seen].sum())


class _History(NamedTuple):
    """What is known before each sweep; all but `expected` go on to after the last one."""

    pairs: Floats
    mean: Floats
    variance: Floats  # of a value around what is expected of its task
    expected: Floats  # of each task

    @classmethod
    def of(cls, values: Floats) -> _History:
        """A one-way random-effects fit, so that steady fixes and breaks do not count as noise."""
        filled = np.nan_to_num(values)
        terms = np.zeros((3, len(values), values.shape[1] + 1))
        terms[:, :, 1:] = ~np.isnan(values), filled, filled**2
        counts, sums, squares = terms.cumsum(axis=2)
        pairs = counts.sum(axis=0)
        total = squares.sum(axis=0) / np.maximum(pairs, 1)
        products = (sums**2 - squares).sum(axis=0)
        between = (products / np.maximum((counts * (counts - 1)).sum(axis=0), 1)).clip(0, total)
        within = total - between
        slope = between / (counts * between + within + 1e-12)
        return cls(
            pairs,
            sums.sum(axis=0) / np.maximum(pairs, 1),
            np.minimum(total, within * (1 + slope.mean(axis=0))),
            (slope * sums)[:, :-1],
        )


def margin_status(
    sweeps: Sweeps, margin: float, *, level: float = LEVEL, cap: int | None = None
) -> Status:
    """Where the test stands. Add a sweep over all tasks while it is open, up to `cap` seeds."""
    goal = -math.log(level)
    if sweeps.loss < margin and sweeps.evidence(margin) >= goal:
        return "within_margin"
    if sweeps.loss > margin and sweeps.evidence(margin, beyond=True) >= goal:
        return "beyond_margin"
    if cap is None:
        return "margin_open"
    # Bad luck must not end a run, so the loss seen is believed only once it is beyond noise.
    noise = math.sqrt(sweeps.history.variance[-1] / sweeps.history.pairs[-1])
    loss = sweeps.loss if sweeps.loss > _BEYOND_NOISE * noise else min(sweeps.loss, 0) - noise
    needed = _seeds_needed(sweeps, margin, level, loss)
    return "margin_out_of_reach" if needed is None or needed > cap else "margin_open"


def judge_margin(
    sweeps: Sweeps, margin: float, *, level: float = LEVEL, cap: int | None = None
) -> MarginTest:
    """The test, with the figures that explain it. Without a cap, no seeds will be added.

    >>> steady = Sweeps.of(np.zeros(90), np.arange(90) // 3, np.arange(90) % 3, planned=3)
    >>> judge_margin(steady, 0.05).status, judge_margin(steady, 0.02).status
    ('within_margin', 'margin_open')
    """
    status = margin_status(sweeps, margin, level=level, cap=cap)
    seeds = sweeps.values.shape[1] * sweeps.seeds_each
    if status == "within_margin":
        return MarginTest(status, sweeps.loss, _bound(sweeps, level, 0, margin), seeds, seeds)
    needed = _seeds_needed(sweeps, margin, level, sweeps.loss)
    if needed and seeds == 1:
        needed += 1  # a longer run opens with a lower stake than a lone sweep does
    return MarginTest(status, sweeps.loss, _bound(sweeps, level, min(margin, 1), 1), seeds, needed)


def seeds_to_pass(tasks: int, variance: float, margin: float, *, level: float = LEVEL) -> int:
    """The seeds that an unchanged candidate typically needs, given the variance of a pair."""
    learning = 1  # about a sweep's worth is lost to finding the right stake
    return learning + math.ceil(-math.log(level) / (tasks * _growth(margin, variance)))


def default_cap(tasks: int, margin: float, planned: int) -> int:
    """Enough seeds for nine unchanged candidates in ten, on a noisy suite."""
    return max(planned, min(100, math.ceil(2.4 * seeds_to_pass(tasks, _NOISY, margin))))


def _seeds_needed(sweeps: Sweeps, margin: float, level: float, loss: float) -> int | None:
    if loss >= margin:
        return None
    tasks = len(sweeps.values) / float(np.mean(sweeps.weights**2))
    growth = tasks * _growth(margin - loss, float(sweeps.history.variance[-1]))
    missing = -math.log(level) - sweeps.evidence(margin)
    if missing > growth * _MOST_SEEDS:
        return None
    more = math.ceil(missing / growth) if missing > 0 else 1
    return (int(sweeps.values.shape[1]) + more) * sweeps.seeds_each


def _bound(sweeps: Sweeps, level: float, low: float, high: float) -> float:
    while high - low > 1e-4:
        middle = (low + high) / 2
        if sweeps.loss < middle and sweeps.evidence(middle) >= -math.log(level):
            high = middle
        else:
            low = middle
    return high


def _kelly(edge: Floats, variance: Floats) -> Floats:
    """The stake at which wealth grows fastest, were every difference -1, 0 or 1."""
    return 2 * edge / (np.hypot(variance, 2 * edge) + variance)


def _growth(edge: float, variance: float) -> float:
    """What one pair adds to the log of wealth, at that stake."""
    bet = min(float(_kelly(np.array(edge), np.array(variance))), _MOST_AT_RISK)
    return bet * edge + variance / 2 * math.log1p(-(bet**2))
