import numpy as np
import pytest
from scipy import stats

from pytest_convergence.stats.signflip import fewest_units, sign_flip


def permuted(differences, resamples=np.inf):
    return stats.permutation_test(
        (differences,),
        np.sum,
        permutation_type="samples",
        n_resamples=resamples,
        random_state=0,
    ).pvalue


@pytest.mark.parametrize(
    ("fixed", "regressed", "p", "digits"),
    [(7, 1, 0.0703, 4), (16, 6, 0.0525, 4), (12, 0, 0.00049, 5)],
)
def test_published_mcnemar_cases(fixed, regressed, p, digits):
    assert round(sign_flip([1] * fixed + [-1] * regressed + [0] * 30).p_value, digits) == p


@pytest.mark.parametrize("size", [5, 40, 700, 50_000])
def test_pass_and_miss_agree_with_the_binomial_test(size):
    rng = np.random.default_rng(size)
    for _ in range(10):
        up = int(rng.binomial(size, 0.5 + 0.8 / np.sqrt(size)))
        expected = stats.binomtest(up, size).pvalue
        assert sign_flip([1] * up + [-1] * (size - up)).p_value == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("kind", ["thirds", "whole", "continuous", "skewed"])
def test_small_cases_agree_with_full_enumeration(kind):
    rng = np.random.default_rng(len(kind))
    for size in rng.integers(2, 13, 20):
        differences = {
            "thirds": rng.integers(-2, 4, size) / 3,
            "whole": rng.integers(-40, 70, size).astype(float),
            "continuous": rng.normal(0.5, 1, size),
            "skewed": rng.lognormal(0, 2, size) - 1,
        }[kind]
        # The reference compares sums in floating point, so it gets thirds as whole numbers.
        exact = np.rint(differences * 3) if kind == "thirds" else differences
        assert sign_flip(differences).p_value == pytest.approx(permuted(exact), abs=1e-9)


@pytest.mark.parametrize("size", [30, 200, 2_500])
def test_larger_cases_agree_with_random_flips(size):
    differences = np.random.default_rng(size).standard_t(3, size) + 2.5 / np.sqrt(size)
    kept = np.random.default_rng(1).integers(2, size=(8_000, size), dtype=bool)
    sums = 2 * np.einsum("ij,j", kept, differences) - differences.sum()
    expected = np.mean(np.abs(sums) >= abs(differences.sum()))
    error = np.sqrt(expected * (1 - expected) / 8_000)
    assert sign_flip(differences).p_value == pytest.approx(expected, abs=4 * error + 1e-3)


def test_one_outlier_does_not_hide_many_small_falls():
    assert sign_flip([-1e9, *-np.random.default_rng(0).random(40)]).p_value < 1e-9


def test_no_difference_is_no_evidence():
    assert sign_flip([]) == sign_flip([0, 0]) == (1.0, 0, 0)
    assert sign_flip([0.1, 0.2, -0.3]).sign == 0


def test_six_units_are_the_fewest_that_can_promote():
    assert fewest_units(0.025) == 6
    assert sign_flip([1] * 6).toward(1) <= 0.025 < sign_flip([1] * 5).toward(1)
    assert sign_flip([1] * 6).toward(-1) == 1
