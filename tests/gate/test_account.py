"""What the candidate alone lacks counts against it, and chance outages do not."""

from statistics import fmean

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_convergence import InputError, compare
from tests.gate.findings import failures, finding, passes
from tests.schedule.runs import VOID as VOID_TRIAL
from tests.schedule.runs import drive, suite
from tests.schedule.simulation import USUAL, Change, simulate
from tests.support import rows_of

VOID = {"outcome": "void"}
LACKS = {
    "deleted": None,
    "skipped": VOID,
    "outage": VOID | {"transient": True},
    "judge failed": VOID | {"judge_failed": True},
}


def gated(arms, *, tasks=100, seeds=1, gate="no-regression", **options):
    return compare(rows_of(arms, tasks=tasks, seeds=seeds), gate=gate, **options)


@settings(max_examples=80)
@given(
    rng=st.randoms(use_true_random=True),
    lack=st.sampled_from([*LACKS, "blank"]),
    scored=st.booleans(),
    options=st.sampled_from(
        [{"gate": "promote"}, {}, {"margin": 0.1}, {"metrics": {"passed": {"min": 0.9}}}]
    ),
    seeds=st.integers(1, 3),
    rates=st.tuples(st.sampled_from([0.8, 0.95, 1]), st.sampled_from([0.75, 0.85, 0.92])),
)
def test_hiding_misses_never_turns_a_failure_into_a_pass(rng, lack, scored, options, seeds, rates):
    """The allowance is one trial, where the control lost none."""
    assume(scored or lack != "blank")
    cells = [(task, seed) for task in range(60) for seed in range(1, seeds + 1)]
    control, candidate = ({cell: rng.random() < rate for cell in cells} for rate in rates)
    misses = [cell for cell in cells if not candidate[cell]]
    assume(len(misses) > 1)
    hidden = set(rng.sample(misses, rng.randint(2, min(len(misses), 6 * seeds))))

    def row(good):
        return {"passed": True, "score": 0.9 * good} if scored else good

    def run(hidden):
        def behave(*cell):
            return LACKS.get(lack, {"passed": True}) if cell in hidden else row(candidate[cell])

        arms = {"a": lambda *cell: row(control[cell]), "b": behave}
        chosen = {"gate": "no-regression", "signals": {"score_variance": False}, **options}
        return passes(rows_of(arms, tasks=60, seeds=seeds), **chosen)

    assert run(()) or not run(hidden)


@pytest.mark.parametrize("lack", LACKS)
def test_six_hidden_misses_block_as_six_misses_do(lack):
    def arms(lacking):
        return {
            "a": lambda t, s: VOID if t == 99 else True,
            "b": lambda t, s: t >= lacking or LACKS[lack],
        }

    assert gated(arms(1)).passed
    found = finding(gated(arms(9)), "worst_case")
    assert found.count == (6 if lack == "skipped" else 9)  # the control was skipped once too


def test_one_outage_spoils_no_promotion_where_one_miss_would():
    def promoted(first):
        arms = {"a": lambda t, s: t == 0 or t > 6, "b": lambda t, s: t > 0 or first}
        return gated(arms, tasks=20, gate="promote").passed

    assert (promoted(VOID), promoted(False)) == (True, False)


def test_new_tasks_that_the_control_never_ran_spoil_no_promotion():
    arms = {"a": lambda t, s: t > 11 if t < 95 else None, "b": lambda t, s: t < 95}
    assert gated(arms, gate="promote").passed


@pytest.mark.parametrize("seeds", [1, 2, 3])
@pytest.mark.parametrize("baseline", [False, True])
def test_a_task_that_only_the_candidate_never_finishes_fails_the_run(seeds, baseline):
    def outcome(key):
        return VOID_TRIAL if key[:2] == ("3", "candidate") else True

    played = drive(suite(30), outcome, gate="no-regression", seeds=seeds, baseline=baseline)
    assert not played.passed


def test_in_a_file_three_void_seeds_of_one_task_are_enough():
    result = gated({"a": lambda t, s: True, "b": lambda t, s: t != 3 or VOID}, tasks=30, seeds=3)
    assert finding(result, "never_finished").tasks == ("t003",)


@pytest.mark.parametrize(
    ("rule", "value"), [({"min": 0.8}, 0.85), ({"max": 3}, 2.9), ({"max_increase": 0.1}, 2)]
)
@pytest.mark.parametrize("measured", [2, 34])
def test_a_limit_must_hold_for_the_values_that_are_missing(rule, value, measured):
    def arm(count):
        return lambda t, s: {"passed": True, "own": value if t < count else None}

    assert gated({"a": arm(40), "b": arm(39)}, tasks=40, metrics={"own": rule}).passed
    result = gated({"a": arm(40), "b": arm(measured)}, tasks=40, metrics={"own": rule})
    assert "limits" in {gate.kind for gate in result.gates if not gate.passed}


def test_a_limit_that_hardly_any_trial_measured_fails_with_one_arm_too():
    def rows(names):
        return [
            {"task": name, "arm": "a", "passed": True, "own": 1 if index < 2 else None}
            for index, name in enumerate(names)
        ]

    limit = {"metrics": {"own": {"min": 0.8}}}
    assert failures(compare(rows([f"a.py::one[{n}]" for n in range(40)]), **limit)) == {
        "seldom_measured"
    }
    assert compare(rows([f"a.py::test_{n < 2}[{n}]" for n in range(40)]), **limit).passed


def test_a_metric_that_applies_to_some_trials_only_is_not_lacking():
    def arm(stalls):
        return lambda t, s: {"passed": True, "recovered": True if t < stalls else None}

    assert gated({"a": arm(40), "b": arm(5)}).passed


def test_a_critical_task_must_be_judged_on_its_seeds():
    def candidate(task, seed):
        return VOID if task == 0 and seed > 1 else True

    arms = {"a": lambda t, s: {"passed": True, "critical": t == 0}, "b": candidate}
    assert failures(gated(arms, seeds=3)) == {"critical_unjudged"}


@pytest.mark.parametrize("lack", LACKS)
def test_only_a_chance_fault_excuses_one_lost_seed_of_a_critical_task(lack):
    arms = {
        "a": lambda t, s: {"passed": True, "critical": t == 0},
        "b": lambda t, s: (t, s) != (0, 2) or LACKS[lack],
    }
    expected = set() if lack in ("outage", "judge failed") else {"critical_unjudged"}
    assert failures(gated(arms, tasks=20, seeds=3)) == expected


def test_a_judge_that_fails_on_the_control_s_good_answers_promotes_nothing():
    def control(task, seed):
        return LACKS["judge failed"] if 8 <= task < 16 else task >= 8

    result = gated({"a": control, "b": lambda t, s: not 8 <= t < 16}, gate="promote")
    assert (result.verdict, failures(result)) == ("better", {"worst_case"})


def test_retries_are_shown_and_count_where_only_the_candidate_needs_them():
    def retrying(tasks, **fields):
        return lambda t, s: {"passed": True, "retries": 2 * (t in tasks), **fields}

    result = gated({"a": retrying(()), "b": retrying(range(10))})
    assert failures(result) == {"more_retries"}
    assert [arm.retries for arm in result.arms.values()] == [0, 20]
    assert gated({"a": retrying(range(50, 58)), "b": retrying(range(10))}).passed
    assert gated({"a": retrying((), replayed=True), "b": retrying(range(10))}).passed


def test_arms_with_different_judges_are_not_compared():
    arms = {arm: lambda t, s, arm=arm: {"passed": arm == "b", "judge": arm} for arm in "ab"}
    assert failures(gated(arms, gate="promote")) == {"other_judge"}


def test_a_limit_that_a_boolean_cannot_reach_is_refused():
    with pytest.raises(InputError):
        gated({"a": lambda t, s: {"passed": True, "rude": True}}, metrics={"rude": {"max": 5}})


@pytest.mark.parametrize("control", [{}, {"baseline": True}, {"stored": 1}])
def test_unchanged_code_passes_through_chance_outages(control):
    rng = np.random.default_rng(0)
    runs = [simulate(Change(USUAL, USUAL), rng, lost=0.02, **control)[0] for _ in range(60)]
    assert fmean(run.passed for run in runs) >= 0.9  # 95%, less sampling error
