"""The chance that the gate finds a change in the primary metric.

The sign-flip test turns on two totals: the sum of the differences, and the sum of their squares.
Both are drawn for a thousand simulated runs, at a cost that does not grow with the suite. The
normal limit alone would leave out the noise floor, and that tasks move in whole steps.
"""

from __future__ import annotations

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate import levels
from pytest_convergence.gate.power.suite import SuiteModel
from pytest_convergence.stats import Flags, Floats
from pytest_convergence.stats.quadrature import binomial, chi_squared, normal
from pytest_convergence.stats.rates import noise_floor
from pytest_convergence.stats.signflip import fewest_units, sign_flip

_MOST_EXACT = 200


class SimulatedRuns(NamedTuple):
    """Totals of the differences in each simulated run."""

    sums: Floats
    squares: Floats
    step: Floats | float  # the grid on which the differences lie

    def significant(self, alpha: float) -> Flags:
        """By the normal limit corrected for continuity, and exactly where that is a close call."""
        excess = self.sums - self.step - NormalDist().inv_cdf(1 - alpha) * np.sqrt(self.squares)
        found = excess > 0
        close = np.flatnonzero((np.abs(excess) < 0.5) & (self.step > 1 - 1e-5) & (self.step <= 1))
        close = close[(self.squares[close] % 1 == 0) & (self.squares[close] <= _MOST_EXACT)]
        tallies = zip(self.sums[close].tolist(), self.squares[close].tolist(), strict=True)
        found[close] = [_mcnemar(net, moved) <= alpha for net, moved in tallies]
        return found


@cache
def _mcnemar(net: float, moved: float) -> float:
    down = round(moved - net) // 2
    return sign_flip([1] * (round(moved) - down) + [-1] * down).toward(1)


def chance_of_promotion(suite: SuiteModel, gain: float) -> float:
    """How often a candidate with this true gain is promoted, where any others have none."""
    settings = suite.settings
    if not suite.heldout:
        return _chance_of_win(suite, gain, 1, levels.PROMOTION / (suite.arms - 1))
    earns_a_look = _chance_of_win(suite, gain, 1 - suite.heldout, levels.EARNS_A_LOOK, floor=False)
    alpha = levels.per_look(settings.looks)
    return earns_a_look * _chance_of_win(suite, gain, suite.heldout, alpha)


def chance_of_finding_fall(suite: SuiteModel, fall: float) -> float:
    """How often a fall spread evenly over the suite is blocked, before any confirmation."""
    pairs = suite.units() * suite.repeats
    totals = _lost_passes(suite, fall, pairs) if suite.binary else _pair_totals(suite, fall, pairs)
    return share_blocked(suite, totals, suite.units())


def share_blocked(suite: SuiteModel, falls: SimulatedRuns, units: int) -> float:
    """The share of these runs that the suite test or `max_drop` blocks."""
    alpha, pairs = levels.REGRESSION / (suite.arms - 1), units * suite.repeats
    found = falls.significant(alpha) & (pairs >= fewest_units(alpha))
    too_far = falls.sums >= suite.settings.max_drop * suite.scale * pairs * (1 - 1e-9)
    return float(np.mean(found | (too_far & (falls.sums > 0))))


def _chance_of_win(
    suite: SuiteModel, gain: float, share: float, alpha: float, *, floor: bool = True
) -> float:
    tasks, on_pairs = suite.units(share), suite.settings.scope == "suite"
    units = tasks * suite.repeats if on_pairs else tasks
    if units < fewest_units(alpha):
        return 0.0
    totals = (_pair_totals if on_pairs else _task_totals)(suite, gain, units)
    least = suite.settings.min_sigma * _floor(suite, tasks) if floor else 0
    return float(np.mean(totals.significant(alpha) & (totals.sums > least * units)))


def _floor(suite: SuiteModel, tasks: int) -> float:
    if suite.binary:
        return noise_floor(suite.largest_fall, tasks)
    return math.sqrt(suite.control.of_task_mean(suite.seeds) / tasks)


def _between(suite: SuiteModel, gain: float) -> float:
    """The mean square of the tasks' true changes: a gain takes tasks that move."""
    return max(suite.difference.between_tasks, gain * suite.fix_size, gain**2)


def _noise(suite: SuiteModel, gain: float) -> float:
    """A candidate that was not seen is taken to fix tasks outright, which ends their noise."""
    fixed = gain / suite.largest_gain if suite.binary and not suite.compared else 0
    return suite.difference.between_seeds * (1 - fixed / 2)


def _task_totals(suite: SuiteModel, gain: float, tasks: int) -> SimulatedRuns:
    if suite.binary:
        # A cluster's tasks flip one at a time, as a task's seeds do.
        members = round(suite.cluster_size)
        between, noise = _between(suite, gain), members * _noise(suite, gain)
        return _rate_totals(gain, between, noise, tasks, members * suite.seeds, suite.typical_move)
    grid = suite.resolution / suite.seeds if suite.difference.between_seeds else suite.resolution
    variance = max(suite.difference.of_task_mean(suite.seeds), gain * (grid - gain))
    return _normal_totals(gain, variance, variance, tasks, grid)


def _pair_totals(suite: SuiteModel, gain: float, pairs: int) -> SimulatedRuns:
    """On this very suite the tasks are given, and only the seeds are drawn."""
    between = _between(suite, gain) - gain**2 if suite.binary else suite.difference.between_tasks
    noise = _noise(suite, gain)
    variance = max(between + noise, gain * (suite.resolution - gain))
    return _normal_totals(gain, variance, noise, pairs, suite.resolution)


def _lost_passes(suite: SuiteModel, fall: float, pairs: int) -> SimulatedRuns:
    """Each pass is lost with the same chance, so stable tasks start to vary too."""
    members = round(suite.cluster_size)
    flakiness = suite.flakiness if suite.primary == "passed" else suite.control.between_seeds
    noise = members * suite.difference.between_seeds or 2 * flakiness
    flips = noise + fall * (1 - 2 * flakiness / suite.largest_fall)
    sums, squares, _ = _rate_totals(fall, flips, 0, pairs * members, 1, 1)
    shared = pairs * fall**2 * (1 - 1 / members)
    return SimulatedRuns(sums / members, squares / members**2 + shared, 1 / members)


def _rate_totals(
    gain: float, between: float, noise: float, tasks: int, seeds: int, move: float
) -> SimulatedRuns:
    """Some tasks truly move up or down, and single seeds flip at random with chance `noise`."""
    if seeds == 1:
        between, noise, move = max(between + noise, gain), 0, 1
    size = min(max(move, math.sqrt(between)), between / gain, 1.0)
    moving = min(1.0, between / size**2)
    moved = binomial(tasks, moving, 0)
    up = binomial(moved, (1 + gain / size / moving) / 2, 1)
    flips = binomial(tasks * seeds, noise, 2)
    lucky = binomial(flips, 0.5, 3)
    jitter = flips / seeds**2
    # A few flips or partial moves blur the coarse grid of whole tasks into the fine one of seeds.
    blur = jitter + moved * size * (1 - size)
    coarse = np.exp(-(math.pi**2) * blur / 2) * max(0.0, size - 1 / seeds)
    return SimulatedRuns(
        size * (2 * up - moved) + (2 * lucky - flips) / seeds,
        size**2 * moved + jitter,
        min(size, 1 / seeds) + coarse,
    )


def _normal_totals(
    gain: float, variance: float, drawn: float, units: int, step: float
) -> SimulatedRuns:
    """Differences with this variance, of which the part `drawn` is new in every run."""
    means = gain + math.sqrt(drawn / units) * normal(0)
    scatter = (variance - drawn) * units + drawn * chi_squared(max(units - 1, 1), 1)
    return SimulatedRuns(units * means, units * means**2 + scatter, step)
