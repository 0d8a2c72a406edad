"""The sequential tests, against scipy and against their error bounds, worked out exactly."""

import math
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from pytest_convergence.gate.confirmation.evidence import (
    ANY_BREAK,
    TOTAL_BREAK,
    Count,
    gap_evidence,
    joint_evidence,
    pooled_evidence,
)


@pytest.mark.parametrize(("high", "low"), [((6, 6), (0, 6)), ((3, 3), (1, 30)), ((9, 12), (4, 12))])
def test_the_evidence_is_a_ratio_of_likelihoods(high, low):
    shared = (high[0] + low[0]) / (high[1] + low[1])
    expected = (
        stats.betabinom.logpmf(*high, 2, 0.3)
        + stats.betabinom.logpmf(*low, 0.3, 2)
        - stats.binom.logpmf(*high, shared)
        - stats.binom.logpmf(*low, shared)
    )
    assert gap_evidence(Count(*high), Count(*low)) == pytest.approx(expected)


def test_a_gap_the_other_way_is_no_evidence():
    assert gap_evidence(Count(0, 20), Count(20, 20)) == -math.inf


def chance_of_ever_reaching(bar, paths, step, looks, prior=ANY_BREAK):
    reached = 0.0
    for _ in range(looks):
        following = defaultdict(float)
        for counts, weight in paths.items():
            for after, share in step(*counts):
                following[after] += weight * share
        paths = {c: w for c, w in following.items() if gap_evidence(*c, prior) < math.log(bar)}
        reached += sum(w for counts, w in following.items() if counts not in paths)
    return reached


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("bar", [5, 160])
def test_looking_after_every_pair_keeps_the_error_bound(rate, bar):
    def step(high, low):
        sides = ((0, 1 - rate), (1, rate))
        return [((high.plus(a, 1), low.plus(b, 1)), p * q) for a, p in sides for b, q in sides]

    assert 0 < chance_of_ever_reaching(bar, {(Count(), Count()): 1}, step, 20) <= 1 / bar


@pytest.mark.parametrize("rate", [0.03, 0.08, 0.13, 0.3])
def test_a_lucky_baseline_keeps_the_error_bound(rate):
    def step(high, low):
        return [((high, low.plus(0, 1)), 1 - rate), ((high, low.plus(1, 1)), rate)]

    baselines = {(Count(k, 3), Count()): stats.binom.pmf(k, 3, rate) for k in range(4)}
    assert 0 < chance_of_ever_reaching(4_000, baselines, step, 150, TOTAL_BREAK) <= 1 / 4_000


@pytest.mark.parametrize("tasks", [2, 3, 6])
def test_joint_evidence_keeps_the_error_bound(tasks):
    """Each task's e-value is 10 in one run of ten, and else nothing."""
    for bar in (5, 50, 500):
        enough = [
            k
            for k in range(2, tasks + 1)
            if joint_evidence([math.log(10)] * k, tasks) >= math.log(bar) - 1e-9
        ]
        assert stats.binom.pmf(enough, tasks, 0.1).sum() <= 1 / bar
    assert joint_evidence([math.log(10)] * tasks, tasks) > math.log(5)


def test_pooled_evidence_is_a_fair_bet_on_coin_flips():
    evidence = [pooled_evidence([-1] * k + [1] * (12 - k) + [0] * 5) for k in range(13)]
    assert np.exp(evidence) @ stats.binom.pmf(range(13), 12, 0.5) == pytest.approx(1)
    assert evidence == sorted(evidence)
