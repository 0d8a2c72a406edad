import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_convergence import compare
from tests.gate.findings import passes
from tests.support import rows_of


@st.composite
def runs(draw, outcomes=("passed", "passed", "missed")):
    """Two arms, of which the candidate is often clearly better."""
    rng = draw(st.randoms(use_true_random=True))
    lift = draw(st.sampled_from([0, 0.5, 0.9]))

    def arm(extra):
        def behave(task, seed):
            outcome = "passed" if rng.random() < extra else rng.choice(outcomes)
            cost = rng.lognormvariate(0, 1)
            return {"outcome": outcome, "cost_usd": cost, "slice": f"s{task % 3}"}

        return behave

    tasks, seeds = draw(st.integers(1, 40)), draw(st.integers(1, 4))
    return rows_of({"a": arm(0), "b": arm(lift)}, tasks=tasks, seeds=seeds)


ANY_RUN = runs(outcomes=("passed",) * 12 + ("missed",) * 12 + ("errored", "void"))


@given(ANY_RUN, st.randoms(use_true_random=True))
def test_a_result_is_consistent_and_depends_on_no_order(rows, rng):
    result = compare(rows, control="a")
    json.dumps(result.to_dict(), allow_nan=False)
    assert compare(rng.sample(rows, len(rows)), control="a") == result
    assert_intervals_agree_with_tests(*result.comparisons)
    assert_mirrored(*result.comparisons, *compare(rows, control="b").comparisons)


def assert_intervals_agree_with_tests(comparison):
    for metric in comparison.metrics.values():
        if metric.ci:
            low, high = metric.ci
            assert low <= metric.delta <= high
            assert (low >= 0 or high <= 0) if metric.p_value <= 0.05 else low <= 0 <= high


def assert_mirrored(forward, backward):
    assert (forward.fixed, forward.regressed) == (backward.regressed, backward.fixed)
    for name, one in forward.metrics.items():
        other = backward.metrics[name]
        assert (one.control, one.candidate) == (other.candidate, other.control)
        assert (one.p_value, one.suite_p_value) == (other.p_value, other.suite_p_value)
        if one.ci:
            assert one.ci == pytest.approx((-other.ci[1], -other.ci[0]))


@given(runs())
def test_copying_seeds_adds_no_evidence_across_tasks(rows):
    copied = rows + [row | {"seed": row["seed"] + 10} for row in rows]
    once, twice = compare(rows), compare(copied)
    before, after = (result.comparisons[0].metrics["passed"] for result in (once, twice))
    assert after.p_value == before.p_value
    assert after.ci == pytest.approx(before.ci)
    assert once.passed or not twice.passed


@given(runs(outcomes=("passed", "missed", "missed")), st.randoms(use_true_random=True))
def test_turning_a_pass_into_an_error_never_earns_a_promotion(rows, rng):
    crashed = [
        row | {"outcome": "errored"}
        if row["arm"] == "b" and row["outcome"] == "passed" and rng.random() < 0.1
        else row
        for row in rows
    ]
    assert passes(rows) or not passes(crashed)
