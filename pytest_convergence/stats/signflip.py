"""The sign-flip test on paired differences (Fisher, The Design of Experiments, 1935)."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pytest_convergence.stats import Flags, Floats, Ints

_ENUMERATED = 24
_CONVOLVED = 2_000
_WIDEST_LATTICE = 100_000
_GRID_STEPS = 20_000


class SignFlip(NamedTuple):
    p_value: float  # two-sided
    sign: int  # of the sum of the differences
    deciding: int  # the differences that are not zero

    def toward(self, sign: int) -> float:
        """The one-sided p-value for a change of this sign; 1 where the sum points the other way."""
        return self.p_value / 2 if self.sign == sign else 1.0


def sign_flip(differences: ArrayLike) -> SignFlip:
    """Could these differences be noise, each as likely to have the opposite sign?

    Units must be independent. On differences of -1, 0 and 1 this is McNemar's exact test.

    >>> round(sign_flip([1] * 7 + [-1]).p_value, 4)
    0.0703
    """
    values = np.asarray(differences, dtype=float)
    values = values[values != 0]
    sizes = np.abs(values)
    total = float(values.sum())
    slack = 1e-11 * float(sizes.sum())
    if abs(total) <= slack:
        return SignFlip(1.0, 0, len(values))
    sign = 1 if total > 0 else -1
    against = values * sign < 0

    if sizes.max() - sizes.min() <= 5e-10 * sizes.min():
        tail = float(_fair_binomial(len(sizes))[: against.sum() + 1].sum())
    elif (weights := _whole_multiples(sizes)) is not None:
        tail = _convolved_tail(weights, against)
    elif len(sizes) <= _ENUMERATED:
        tail = _enumerated_tail(sizes, sizes[against].sum() + slack)
    elif len(sizes) <= _CONVOLVED:
        # The grid depends on the sizes alone, so the test on it keeps its exact error rate.
        steps = max(_GRID_STEPS, 50 * len(sizes))
        tail = _convolved_tail(np.ceil(sizes * (steps / sizes.sum())).astype(np.intp), against)
    else:
        tail = math.erfc(abs(total) / math.sqrt(2 * float(sizes @ sizes))) / 2
    return SignFlip(min(1.0, float(f"{2 * tail:.12g}")), sign, len(values))


def fewest_units(alpha: float) -> int:
    """How many units must all move one way to reach a one-sided level of `alpha`."""
    return math.ceil(-math.log2(alpha))


def _whole_multiples(sizes: Floats) -> Ints | None:
    """The sizes as whole numbers of a common step, such as thirds, if convolving them is quick."""
    relative = sizes / sizes.min()
    distinct, counts = np.unique(np.round(relative, 9), return_counts=True)
    if len(sizes) - counts.max() > _CONVOLVED:
        return None
    step = 1
    for value in distinct.tolist():
        fraction = Fraction(value).limit_denominator(1_000)
        step = math.lcm(step, fraction.denominator)
        if abs(fraction - value) > 2e-9 or step * value > _WIDEST_LATTICE:
            return None
    weights = np.rint(relative * step).astype(np.intp)
    return weights if weights.sum() <= _WIDEST_LATTICE else None


def _convolved_tail(weights: Ints, against: Flags) -> float:
    """The chance that a random half of the weights sums to no more than those marked."""
    limit = int(weights[against].sum())
    distinct, counts = np.unique(weights, return_counts=True)
    groups = sorted(zip(counts.tolist(), distinct.tolist(), strict=True))
    count, weight = groups.pop()
    chances = np.zeros(limit + 1)
    first = _fair_binomial(count)[: limit // weight + 1]
    chances[::weight][: len(first)] = first
    for count, weight in groups:
        for _ in range(count):
            if weight <= limit:
                chances[weight:] = chances[weight:] + chances[:-weight]
            chances *= 0.5
    return float(chances.sum())


def _fair_binomial(n: int) -> Floats:
    k = np.arange(1, n + 1)
    logs = np.concatenate([[0.0], np.cumsum(np.log((n - k + 1) / k))])
    heights: Floats = np.exp(logs - logs.max())
    return heights / float(heights.sum())


def _enumerated_tail(sizes: Floats, limit: float) -> float:
    """Every subset, counted by meeting in the middle."""
    left, right = (_subset_sums(half) for half in np.array_split(sizes, 2))
    within = np.searchsorted(np.sort(right), limit - left, side="right").sum()
    return float(within / 2 ** len(sizes))


def _subset_sums(sizes: Floats) -> Floats:
    sums = np.zeros(1)
    for size in sizes:
        sums = np.concatenate([sums, sums + size])
    return sums
