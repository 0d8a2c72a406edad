"""The resampling of F1, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from pytest_convergence.stats.classification import Predictions, bootstrap_interval, swap_test


def f1(expected, predicted):
    """Of class 0, along the last axis."""
    hits = ((expected == 0) & (predicted == 0)).sum(axis=-1)
    return 2 * hits / ((expected == 0).sum(axis=-1) + (predicted == 0).sum(axis=-1))


def answers(tasks):
    rng = np.random.default_rng(1)
    expected = -(np.arange(tasks) % 2)  # class 0, or none that is scored
    given = [np.where(rng.random(tasks) < share, expected, -1 - expected) for share in (0.6, 0.75)]
    arms = [Predictions(expected, each, np.ones(tasks), 1, "f1") for each in given]
    return expected, given, arms


@pytest.mark.parametrize(("tasks", "tolerance"), [(12, 1e-12), (100, 0.02)])
def test_the_swap_test_agrees_with_scipy(tasks, tolerance):
    expected, given, arms = answers(tasks)
    theirs = stats.permutation_test(
        given,
        lambda before, after, axis: f1(expected, after) - f1(expected, before),
        permutation_type="samples",
        random_state=0,
    )
    ours = swap_test(*arms, np.arange(tasks))
    assert ours.p_value == pytest.approx(theirs.pvalue, abs=tolerance)


def test_the_interval_agrees_with_scipy():
    expected, given, arms = answers(200)
    theirs = stats.bootstrap(
        (expected, *given),
        lambda wanted, before, after, axis: f1(wanted, after) - f1(wanted, before),
        paired=True,
        method="percentile",
        random_state=0,
    )
    ours = bootstrap_interval(*arms, np.arange(200))
    assert ours == pytest.approx(tuple(theirs.confidence_interval), abs=0.01)
