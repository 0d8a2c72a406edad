"""Predict the full run's sum of differences, and its tests, from part of the plan.

A value is a common mean, plus an effect of its unit (a task or a cluster), plus noise from its
seed. The mean is unknown, and its uncertainty counts. Every sum is over the units' means.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pytest_convergence.stats import Flags, Floats, Ints
from pytest_convergence.stats.signflip import fewest_units

# A slice has few results, so the whole suite is its shrinkage prior, worth so many units.
_BORROWED_UNITS = 5
_MOST_BETWEEN = 0.98


class Clearance(NamedTuple):
    """By how many standard deviations the full run should clear a bar: the least and the most."""

    low: float
    high: float


UNKNOWN = Clearance(-math.inf, math.inf)
HOPELESS = Clearance(-math.inf, -math.inf)


class Ending(NamedTuple):
    """The full run, given one split of the variance between units and seeds."""

    total: float
    deviation: float
    unit_scale: float  # what flipping signs spreads the total by, unit by unit
    pair_scale: float  # and pair by pair


@dataclass(frozen=True)
class Forecast:
    mean: float
    variance: float  # of one value
    step: float  # the smallest move of the total that one pair makes
    endings: tuple[Ending, ...]

    def widened(self, deviation: float) -> Forecast:
        """With a further, independent error in the total."""
        endings = (e._replace(deviation=math.hypot(e.deviation, deviation)) for e in self.endings)
        return replace(self, endings=tuple(endings))

    def over(self, bar: float) -> Clearance:
        return self._clearance([ending.total - bar for ending in self.endings])

    def gain(self, alpha: float, *, by_pair: bool, floor: float = 0) -> Clearance:
        """Will the sign-flip test find a gain, and one above `floor`?"""
        return self._clearance(
            [e.total - max(floor, self._critical(e, alpha, by_pair)) for e in self.endings]
        )

    def no_loss(self, alpha: float) -> Clearance:
        """Will the suite test find no loss?"""
        return self._clearance([e.total + self._critical(e, alpha, True) for e in self.endings])

    def _critical(self, ending: Ending, alpha: float, by_pair: bool) -> float:
        scale = ending.pair_scale if by_pair else ending.unit_scale
        normal = NormalDist().inv_cdf(1 - alpha) * scale
        return max(normal + self.step, (fewest_units(alpha) - 0.5) * self.step)

    def _clearance(self, distances: list[float]) -> Clearance:
        scores = [d / e.deviation for d, e in zip(distances, self.endings, strict=True)]
        return Clearance(min(scores), max(scores)) if scores else UNKNOWN


NO_FORECAST = Forecast(0, 0, 0, ())


def forecast(
    values: Floats,
    unit: Ints,
    sampled: Flags,
    *,
    units: int,
    seeds: int,
    surprise: float,
    varying: float = 1,
    whole: Forecast | None = None,
) -> Forecast:
    """From one value for each unit and seed so far, where `unit` numbers them from 0.

    The plan has so many `units` and `seeds`. Units that were not `sampled` at random only add to
    the sums. One unseen value is taken to lie `surprise` from the mean, so that a quiet start is
    not certainty. That counts for less where only a share of the values is `varying`.
    """
    counts = np.bincount(unit, minlength=len(sampled))
    sums = np.bincount(unit, values, len(sampled))
    means = sums / counts
    seen, seen_means = counts[sampled], means[sampled]
    if len(seen) < (1 if whole else 5):
        return NO_FORECAST

    sample = values[sampled[unit]]
    centre = float(sample.mean())
    squares = float(((sample - centre) ** 2).sum())
    if whole:
        squares += _BORROWED_UNITS * whole.variance + (centre - whole.mean) ** 2
        variance = measured = squares / (len(sample) + _BORROWED_UNITS)
    else:
        # Two degrees of freedom fewer give the variance of Student's t.
        variance, measured = (
            (squares + varying * surprise**2) / (len(sample) - 3),
            squares / len(sample),
        )
    variance = max(variance, 1e-300)

    left = np.maximum(seeds - counts, 0)
    unseen = max(0, units - len(counts))
    endings = []
    for share in _between_shares(values, unit, means, counts * sampled, measured, seeds):
        between, within = share * variance, (1 - share) * variance
        weights = 1 / (between + within / seen)
        borrowed = _BORROWED_UNITS / variance if whole else 0
        precision = float(weights.sum()) + borrowed
        mean = (float(weights @ seen_means) + borrowed * (whole.mean if whole else 0)) / precision
        # Each unit's posterior mean is its own mean, shrunk toward the common one.
        weight = counts * between / (counts * between + within)
        expected = weight * means + (1 - weight) * mean
        posterior_variance = between * (1 - weight)
        slope = float(left @ (1 - weight)) + seeds * unseen  # of the total in the common mean
        noise = float(left**2 @ posterior_variance + left.sum() * within)
        noise += unseen * seeds * (seeds * between + within)
        final = sums + left * expected
        # The test's own scale comes from the values as they are, without the allowances above.
        deflation = measured / variance
        by_unit = float(final @ final) + unseen * (seeds * mean) ** 2 + deflation * noise
        squares_left = expected**2 + deflation * (posterior_variance + within)
        by_pair = float(values @ values + left @ squares_left)
        by_pair += unseen * seeds * (mean**2 + measured)
        endings.append(
            Ending(
                total=float(final.sum()) / seeds + unseen * mean,
                deviation=max(math.sqrt(noise + slope**2 / precision) / seeds, 1e-150),
                unit_scale=math.sqrt(by_unit) / seeds,
                pair_scale=math.sqrt(by_pair) / seeds,
            )
        )
    sizes = np.abs(values[values != 0])
    step = float(sizes.min()) if len(sizes) else surprise
    return Forecast(centre, variance, step / seeds, tuple(endings))


def _between_shares(
    values: Floats, unit: Ints, means: Floats, counts: Ints, variance: float, seeds: int
) -> tuple[float, ...]:
    """The least and the most of the variance that may lie between units. Repeats narrow it."""
    if seeds == 1:
        return (0.0,)
    repeated = counts[unit] > 1
    # Where most pairs agree, it is the few that differ which tell the two apart.
    differing = int(np.count_nonzero(values[repeated]))
    if not differing or not variance:
        return 0.0, _MOST_BETWEEN
    repeats = int(np.maximum(counts - 1, 0).sum())
    within = float(((values - means[unit])[repeated] ** 2).sum()) / repeats
    share, error = 1 - within / variance, 1.5 / math.sqrt(differing)
    return tuple(min(max(share + side * error, 0.0), _MOST_BETWEEN) for side in (-1, 1))
