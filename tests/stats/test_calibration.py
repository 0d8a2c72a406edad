"""A quick, seeded part of benchmarks/calibration.py. Bounds allow for sampling error alone."""

from functools import partial

import pytest
from scipy.stats import binom

from tests.gate import populations
from tests.published import published

RUNS = 200


def at_most(rate, runs=RUNS):
    return binom.ppf(0.995, runs, rate) / runs


@pytest.mark.parametrize(
    "make_rows",
    [
        partial(populations.unchanged, tasks=50, seeds=3),
        partial(populations.unchanged_with_everything, tasks=30, seeds=2),
    ],
    ids=["plain", "everything"],
)
def test_unchanged_code_is_seldom_promoted_or_blocked(make_rows):
    promoted, blocked, _ = populations.error_rates(make_rows, RUNS)
    assert promoted <= at_most(0.025)
    assert blocked <= at_most(0.05)


def test_real_seeds_split_in_two(data):
    arms = populations.passes_by_arm(published("livecodebench.csv"))
    make_rows = partial(populations.split_seeds, arms=arms, tasks=50, seeds=3)
    promoted, _, blocked = populations.error_rates(make_rows, RUNS)
    assert promoted <= at_most(0.025)
    assert blocked <= at_most(0.05)


def test_arms_that_only_differ_by_cluster_are_seldom_promoted():
    make_rows = partial(populations.equally_good_clusters, clusters=12, size=5)
    assert populations.error_rates(make_rows, RUNS)[0] <= at_most(0.025)


def test_a_real_gain_is_usually_promoted():
    def gain(rng):
        control = populations.rates(rng, 60)
        return populations.outcomes(rng, [control, control + 0.45 * (1 - control)], 3)

    assert populations.error_rates(gain, 50)[0] >= 0.9


@pytest.mark.parametrize("name", populations.POPULATIONS)
def test_intervals_cover_on_eight_tasks(name):
    assert populations.coverage(populations.POPULATIONS[name], 8, 500) >= 0.93
