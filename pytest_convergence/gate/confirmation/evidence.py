"""Tests that keep their error rate however often they are looked at.

Each gives the logarithm of an e-value. Where nothing changed, an e-value ever reaches 1/alpha with
a chance of at most alpha (Ville's inequality), so a task may be rerun until it does, or left at any
point.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

# A Beta prior for what a break looks like: one side nearly always succeeds, the other nearly never.
# It decides which breaks are found soonest, and has no bearing on the error rate.
ANY_BREAK, TOTAL_BREAK = (2.0, 0.3), (2.0, 0.1)
_STAKES = (0.35, 0.6, 0.85)


class Count(NamedTuple):
    successes: int = 0
    runs: int = 0

    def plus(self, successes: int, runs: int) -> Count:
        return Count(self.successes + successes, self.runs + runs)

    @property
    def rate(self) -> float:
        return self.successes / self.runs


@lru_cache(maxsize=8_192)
def gap_evidence(high: Count, low: Count, prior: tuple[float, float] = ANY_BREAK) -> float:
    """Does the side that was counted as `high` really succeed more often than `low`?

    The likelihood under a break, over that of the one shared rate which fits best (universal
    inference: Wasserman, Ramdas and Balakrishnan, 2020).

    >>> round(math.exp(gap_evidence(Count(6, 6), Count(0, 6))))
    1644
    """
    if not high.runs or not low.runs or high.rate <= low.rate:
        return -math.inf
    both = high.plus(*low)
    shared = sum(n * math.log(n / both.runs) for n in (both.successes, both.runs - both.successes))
    a, b = prior
    broken = _log_beta(a + high.successes, b + high.runs - high.successes)
    broken += _log_beta(a + low.runs - low.successes, b + low.successes)
    return broken - 2 * _log_beta(a, b) - shared


def pooled_evidence(differences: Sequence[float]) -> float:
    """Do these paired differences, each from -1 to 1, lean below zero?

    The winnings from staking a fixed share on every one being negative, averaged over the stakes.
    """
    winnings = np.log1p(-np.outer(_STAKES, np.sort(differences))).sum(axis=1)
    return float(np.logaddexp.reduce(winnings)) - math.log(len(_STAKES))


def joint_evidence(each: Sequence[float], among: int) -> float:
    """Did two or more independent tasks break, given the evidence on `each` of some `among` many?

    The e-values of k tasks multiply. Each k has the weight 1 / (k (k - 1)), which adds up to 1, and
    shares it among all the sets of k that could have been chosen.

    >>> round(math.exp(joint_evidence([math.log(16)] * 3, 3)))
    683
    """
    products = enumerate(accumulate(sorted(each, reverse=True)), 1)
    return max(log - math.log(math.comb(among, k) * k * (k - 1)) for k, log in products if k > 1)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
