"""The rules for keeping a step and for spending a look, alone and over whole simulated loops."""

import numpy as np
import pytest
from scipy import stats

from pytest_convergence.loop.evals.rules import Gain, likely_to_pass, weigh_step
from tests.loop.simulation import draw, means, simulate, world


def weighed(before, after, rng, most=None):
    asked = []

    def measure(seeds):
        asked.append(seeds)
        return draw(rng, np.array(before), seeds), draw(rng, np.array(after), seeds)

    return weigh_step(measure, 3, most)[0], asked


def test_the_standard_error_is_that_of_the_paired_t_test():
    before, after = np.random.default_rng(0).normal(size=(2, 20, 3))
    after[0, 0] = np.nan
    gain = Gain.of(before, after)
    expected = stats.ttest_rel(after.ravel(), before.ravel(), nan_policy="omit").statistic
    assert gain.size / gain.error == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fixed", "broken", "expected"),
    [(1, 0, (True, [3, 3])), (0, 0, (False, [3])), (4, 3, (False, [3])), (0, 2, (False, [3]))],
)
def test_steady_tasks_are_not_measured_more_than_it_takes(fixed, broken, expected):
    before, after = [0] * fixed + [1] * 30, [1] * fixed + [0] * broken + [1] * (30 - broken)
    assert weighed(before, after, np.random.default_rng(0)) == expected


def test_a_close_call_gets_more_seeds_up_to_the_limit():
    rng, flaky = np.random.default_rng(0), [0.5] * 30
    noise = [weighed(flaky, flaky, rng) for _ in range(300)]
    assert (
        np.mean([wins for wins, _ in noise]) < 0.16
    )  # one measurement's chance of a standard error
    assert max(sum(asked) for _, asked in noise) == 24
    assert np.mean([weighed(flaky, [0.6] * 30, rng)[0] for _ in range(300)]) > 0.9
    assert max(sum(weighed(flaky, flaky, rng, most=12)[1]) for _ in range(50)) == 12


def test_a_look_is_likely_to_pass_only_with_enough_tasks_fixed():
    fixed = [np.r_[np.ones(count), np.zeros(60 - count)] for count in (0, 6, 18)]
    assert [likely_to_pass(gains, 40, 0.01) for gains in fixed] == [False, False, True]


@pytest.mark.parametrize("others", ["noise", "tuned"])
def test_loops_without_a_real_gain_are_seldom_certified(others):
    rng = np.random.default_rng(0)
    assert (
        means([simulate(rng, world(rng, 50, others=[others])) for _ in range(10)]).certified <= 0.1
    )


def test_five_small_fixes_are_kept_and_certified():
    rng = np.random.default_rng(0)
    assert (
        means([simulate(rng, world(rng, 100, fixes=5)) for _ in range(10)]).fixes_certified >= 0.9
    )
