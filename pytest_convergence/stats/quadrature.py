"""Evenly spread stand-ins for random draws, so that a chance is quick to find and never varies.

The points are a rank-1 lattice (Korobov, 1959). Draws of different dimensions are independent.
"""

from __future__ import annotations

from functools import cache
from statistics import NormalDist

import numpy as np

from pytest_convergence.stats import Floats

POINTS = 1_021
_MULTIPLIER = 125


@cache
def normal(dimension: int) -> Floats:
    quantiles: Floats = np.array(
        [NormalDist().inv_cdf((rank + 0.5) / POINTS) for rank in range(POINTS)]
    )
    return quantiles.take(np.arange(POINTS) * pow(_MULTIPLIER, dimension, POINTS) % POINTS)


def binomial(count: Floats | float, chance: float, dimension: int) -> Floats:
    """By the Cornish-Fisher expansion, whose skew is damped where hardly anything varies."""
    chance, z = min(chance, 1.0), normal(dimension)
    deviation = np.sqrt(count * (chance * (1 - chance)))
    skew = np.minimum(1, 2 * deviation) * (z * z - 1) * ((1 - 2 * chance) / 6)
    drawn: Floats = np.rint(count * chance + deviation * z + skew)
    return np.minimum(np.maximum(drawn, 0), count)


def chi_squared(freedom: int, dimension: int) -> Floats:
    """By the cube root's normal limit (Wilson and Hilferty, 1931)."""
    variance = 2 / (9 * freedom)
    cubes: Floats = np.maximum(1 - variance + variance**0.5 * normal(dimension), 0) ** 3
    return freedom * cubes
