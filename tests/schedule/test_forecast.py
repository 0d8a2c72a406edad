"""Forecasts against simulated full runs."""

import numpy as np
import pytest

from pytest_convergence.gate.forecast.model import UNKNOWN, forecast

UNITS, SEEDS = 120, 3


def from_prefix(values, cells):
    """`values` is by seed and unit, which is the order in which they are run."""
    unit = np.arange(cells) % UNITS
    sampled = np.ones(min(cells, UNITS), dtype=bool)
    return forecast(values.ravel()[:cells], unit, sampled, units=UNITS, seeds=SEEDS, surprise=1)


@pytest.mark.parametrize("between", [0, 0.5, 1])
@pytest.mark.parametrize("cells", [20, 120, 250])
def test_the_final_sum_is_rarely_two_deviations_off(between, cells):
    rng, surprises = np.random.default_rng(cells), 0
    for _ in range(400):
        values = 0.2 + rng.normal(0, between**0.5, UNITS)
        values = values + rng.normal(0, (1 - between) ** 0.5, (SEEDS, UNITS))
        margin = from_prefix(values, cells).over(values.sum() / SEEDS)
        surprises += margin.low > 2 or margin.high < -2
    assert surprises <= 400 * 0.046 + 2 * (400 * 0.046) ** 0.5


def test_at_the_end_it_gives_the_sums_themselves():
    values = np.random.default_rng(0).normal(size=(SEEDS, UNITS))
    ending = from_prefix(values, values.size).endings[0]
    assert ending.total == pytest.approx(values.mean(axis=0).sum())
    assert ending.unit_scale == pytest.approx(np.linalg.norm(values.mean(axis=0)))
    assert ending.pair_scale == pytest.approx(np.linalg.norm(values) / SEEDS)


def test_a_quiet_start_is_not_certainty():
    margin = from_prefix(np.zeros((SEEDS, UNITS)), 10).gain(0.025, by_pair=False)
    assert -1 < margin.high < 0


def test_a_few_units_foretell_nothing():
    assert from_prefix(np.ones((SEEDS, UNITS)), 4).over(0) == UNKNOWN
