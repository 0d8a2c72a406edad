import math

import numpy as np
import pytest
from scipy import stats

from pytest_convergence.stats import quadrature
from pytest_convergence.stats.intervals import paired_interval
from pytest_convergence.stats.multiple import expected_best, holm
from pytest_convergence.stats.rates import noise_floor, pass_k
from pytest_convergence.stats.variance import split_variance


def interval(differences, shape="rate"):
    return paired_interval(np.array(differences, float), np.ones(len(differences)), shape=shape)


def test_the_rate_interval_is_the_dirichlet_bootstrap():
    weights = stats.dirichlet([3.5, 20, 9.5]).rvs(200_000, random_state=1)
    expected = np.quantile(weights @ [-1, 0, 1], [0.025, 0.975])
    assert interval([-1] * 3 + [0] * 20 + [1] * 9) == pytest.approx(expected, abs=0.006)


def test_many_distinct_values_give_the_same_bootstrap():
    differences = np.random.default_rng(0).beta(0.5, 4, 120)
    weights = stats.dirichlet([1] * 120 + [0.5, 0.5]).rvs(40_000, random_state=1)
    expected = np.quantile(weights @ [*differences, -1, 1], [0.025, 0.975])
    assert interval(differences) == pytest.approx(expected, abs=0.003)


def test_on_many_tasks_the_interval_nears_students():
    differences = np.random.default_rng(0).normal(1, 2, 5_000)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert interval(differences, "amount") == pytest.approx(tuple(expected), abs=0.002)


def test_arms_that_agree_still_have_an_interval_and_one_task_has_none():
    low, high = interval([0] * 8)
    assert high == -low > 0.1
    assert interval([1]) is None


def test_holm_steps_down_and_never_reorders():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.8]) == [1, 1]


def test_expected_best_agrees_with_simulation():
    best = np.random.default_rng(0).normal(size=(20_000, 30)).max(axis=1).mean()
    assert expected_best(30) == pytest.approx(best, abs=0.02)


def test_pass_k_is_the_ratio_of_binomials():
    passes = np.arange(7.0)
    expected = [math.comb(int(count), 3) / math.comb(6, 3) for count in passes]
    assert pass_k(passes, np.full(7, 6.0), 3) == pytest.approx(expected)


def test_the_noise_floor_stays_above_zero():
    assert noise_floor(0.5, 100) == 0.05
    assert noise_floor(0, 100) == pytest.approx(noise_floor(1, 100))
    assert noise_floor(0, 100) > 0


def test_variance_is_split_between_tasks_and_seeds():
    rng = np.random.default_rng(0)
    differences = np.repeat(rng.normal(0, 2, 3_000), 4) + rng.normal(0, 3, 12_000)
    spread = split_variance(differences, np.repeat(np.arange(3_000), 4))
    assert tuple(spread) == pytest.approx((4, 9), rel=0.1)


@pytest.mark.parametrize(("count", "chance"), [(5, 0.01), (8, 0.8), (20, 0.1), (6, 1), (900, 0.2)])
def test_evenly_spread_draws_follow_their_distributions(count, chance):
    drawn, values = quadrature.binomial(count, chance, 2), np.arange(count + 1)
    assert (drawn[:, None] <= values).mean(axis=0) == pytest.approx(
        stats.binom.cdf(values, count, chance), abs=0.02
    )
    assert stats.kstest(quadrature.chi_squared(count, 1), "chi2", (count,)).statistic < 0.01
    assert np.corrcoef([quadrature.normal(n) for n in range(4)]) == pytest.approx(
        np.eye(4), abs=0.03
    )
