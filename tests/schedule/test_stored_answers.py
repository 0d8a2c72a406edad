"""Shared calls, stored answers, and a commit as the control."""

import numpy as np
import pytest
from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.model.run import Against, Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import CallCounts
from tests.gate.findings import failures
from tests.schedule.runs import ARMS, VOID, drive, suite
from tests.schedule.simulation import Change, simulate

AGAINST = Against(ref="main", commit="abc", changed=("prompt.txt",))


def stored_control(old, live):
    """The control's planned seeds are stored, with the results `old`. All else is `live`."""

    def outcome(key):
        if key.arm == "control" and key.seed <= 3:
            return {"passed": old(int(key.task)), "replayed": True}
        return live(int(key.task), key.arm)

    return outcome


def reusing(tasks, outcome, **options):
    return drive(tasks, outcome, **{"gate": "no-regression", "reuse": True, **options})


def rechecked(played):
    return {trial.task for trial in played.fresh if trial.purpose == "recheck"}


@pytest.mark.parametrize("early_stop", [False, True])
def test_a_provider_s_drift_blocks_nothing(early_stop):
    outcome = stored_control(lambda n: True, lambda n, arm: n % 3 > 0)
    played = reusing(suite(90), outcome, early_stop=early_stop)
    assert (played.result.passed, played.share, played.planner.stop) == (True, 1, None)
    assert rechecked(played) == set(map(str, range(0, 90, 3)))
    assert played.result.trials.run == len(played.trials)


def test_a_real_loss_is_blocked_on_live_trials():
    outcome = stored_control(lambda n: True, lambda n, arm: arm == "control" or n >= 5)
    played = reusing(suite(30), outcome)
    assert (failures(played.result), len(played.fresh)) == ({"loss"}, 30)
    assert [chip.seed for chip in played.result.comparisons[0].rows[0].seeds] == [4, 5, 6]


@pytest.mark.parametrize("real", [True, False])
def test_against_a_baseline_the_candidate_alone_is_rechecked(real):
    def outcome(key):
        missed = key.arm == "candidate" and int(key.task) < 5 and (real or key.seed <= 3)
        return {"passed": not missed, "replayed": key.seed <= 3}

    played = reusing(suite(30), outcome, baseline=True)
    assert (played.result.passed, len(played.fresh)) == (not real, 15)


def test_under_a_margin_no_lucky_tie_is_kept():
    outcome = stored_control(lambda n: True, lambda n, arm: n >= 8)
    played = reusing(suite(30), outcome, margin=0.05)
    assert (played.result.passed, len(rechecked(played))) == (True, 30)


def test_a_pass_that_promotes_nothing_is_not_rechecked():
    assert not reusing(suite(30), stored_control(lambda n: n > 0, lambda n, arm: True)).fresh


@pytest.mark.parametrize("real", [True, False])
def test_a_promotion_is_rechecked(real):
    outcome = stored_control(
        lambda n: n >= 10, lambda n, arm: not real or n >= 10 or arm != "control"
    )
    played = reusing(suite(30), outcome, gate="promote")
    assert (played.result.passed, len(rechecked(played))) == (real, 10)
    planned = [trial for trial in played.trials if not trial.confirmation]
    assert failures(assess(planned, Settings(), Run(source="merge", arms=ARMS))) == {
        "not_rechecked"
    }


def test_a_critical_task_that_a_stored_answer_missed_in_both_arms_runs_live():
    def outcome(key):
        return {"passed": key.task != "0" or key.seed != 2, "replayed": key.seed <= 3}

    played = reusing(suite(20, critical=lambda n: n == 0), outcome)
    assert (played.result.passed, rechecked(played)) == (True, {"0"})


@pytest.mark.parametrize(("fault", "passes"), [({"transient": True}, True), ({}, False)])
def test_only_a_provider_s_faults_are_excused_against_stored_answers(fault, passes):
    def outcome(key):
        lost = key.arm == "candidate" and key.seed % 3 == 1 and int(key.task) < 12
        replayed = key.arm == "control" and key.seed <= 3
        return VOID | fault if lost else {"passed": True, "replayed": replayed}

    assert reusing(suite(200), outcome).passed == passes


def test_a_replayed_latency_is_not_compared():
    def outcome(key):
        stored = key.arm == "control" and key.task != "0"
        return {"passed": True, "latency_ms": 1 if stored else 900, "replayed": stored}

    assert reusing(suite(20), outcome, metrics={"latency_ms": {"better": "lower"}}).passed


def test_jobs_and_kills_change_nothing():
    outcome = stored_control(lambda n: True, lambda n, arm: n >= 9 or (arm == "control" and n == 0))
    options = {"tasks": suite(20), "outcome": outcome, "margin": 0.1}
    whole = reusing(**options)
    assert {trial.purpose for trial in whole.fresh} >= {"recheck", "margin"}
    for killed_after in range(115, len(whole.trials), 23):
        part = reusing(**options, jobs=5, killed_after=killed_after)
        assert reusing(**options, known=part.trials).ending == whole.ending


def test_a_shared_call_is_in_both_arms_costs_and_is_paid_for_once():
    def outcome(key):
        paid, saved = CallCounts(sent=1, paid_usd=0.1), CallCounts(shared=1, saved_usd=0.1)
        return {
            "passed": True,
            "cost_usd": 0.1,
            "call_counts": paid if key.arm == "control" else saved,
        }

    played = drive(suite(10), outcome, gate="no-regression", budget=3.05)
    assert played.result.passed
    assert played.planner.spent_usd == pytest.approx(3)
    calls = played.result.calls
    assert (calls.sent, calls.shared, calls.paid_usd, calls.saved_usd) == pytest.approx(
        (30, 30, 3, 3)
    )


def test_a_run_that_cassettes_answered_says_so():
    played = drive(suite(3), lambda key: {"passed": True, "call_counts": CallCounts(cassette=1)})
    assert [found.kind for found in played.result.findings] == ["no_live_call"]


def test_stopping_early_profits_from_shared_calls():
    change = Change(np.ones(20), np.ones(20), np.arange(20) < 4)
    full, early = (
        simulate(change, np.random.default_rng(0), stored=1, early_stop=stop)
        for stop in (False, True)
    )
    assert early[0].passed
    assert early[1] <= full[1] / 2


@pytest.mark.parametrize("options", [{}, {"early_stop": True}, {"margin": 0.05}])
def test_the_commit_runs_no_task_that_it_cannot(options):
    run = {"against": replace(AGAINST, unmatched=("0", "1"))}
    played = drive(suite(12), lambda key: key.task != "0", gate="no-regression", run=run, **options)
    assert played.result.passed
    assert played.planner.planned == 66
    assert {t.arm for t in played.trials if t.task in ("0", "1")} == {"candidate"}


def test_a_control_that_lacks_most_tasks_verifies_nothing():
    run = {"against": replace(AGAINST, unmatched=tuple(map(str, range(7))))}
    played = drive(suite(12), lambda key: True, gate="no-regression", run=run)
    assert failures(played.result) == {"mostly_unmatched"}


def test_where_only_the_evals_changed_the_heading_says_so():
    run = {"against": replace(AGAINST, changed=(), changed_evals=("evals/test_a.py",))}
    result = drive(suite(12), lambda key: True, gate="no-regression", run=run).result
    assert result.headline == "Nothing was compared"
    assert "`evals/test_a.py`" in result.summary
