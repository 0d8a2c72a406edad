import pytest

from pytest_convergence import compare
from pytest_convergence.assessment import assess
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run, Stop
from pytest_convergence.model.settings import Settings
from tests.gate.findings import failures, finding, passes
from tests.support import failed_gates, rows_of

ERRORED = {"outcome": "errored", "message": "KeyError: 'choices'"}
VOID = {"outcome": "void", "message": "rate limited"}


def usual(task, seed):
    return task % 2 == 0


BROKEN = {
    "half the tasks missing": (
        usual,
        lambda t, s: usual(t, s) if t < 10 else None,
        "unpaired_tasks",
    ),
    "its misses missing": (usual, lambda t, s: None if s > 1 and t % 2 else True, "unpaired_seeds"),
    "every call raises": (usual, lambda t, s: ERRORED, "too_many_lost"),
    "both arms raise": (lambda t, s: ERRORED, lambda t, s: ERRORED, "too_many_lost"),
    "a void control": (lambda t, s: VOID if t < 3 else True, usual, "too_many_lost"),
    "nothing passes": (lambda t, s: False, lambda t, s: False, "nothing_passed"),
    "both score zero": (lambda t, s: {"score": 0}, lambda t, s: {"score": 0}, "all_at_bottom"),
    "an absent arm": (usual, lambda t, s: None, "empty_arm"),
    "a gating metric dropped": (
        lambda t, s: {"passed": True, "hallucination": False},
        lambda t, s: True,
        "metric_missing",
    ),
    "a critical task void": (
        lambda t, s: {"passed": True, "critical": t == 0},
        lambda t, s: VOID if t == 0 else True,
        "critical_unjudged",
    ),
}


@pytest.mark.parametrize("gate", ["promote", "no-regression", "none"])
@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_run_is_not_verified_and_says_why(case, gate):
    control, candidate, kind = BROKEN[case]
    result = compare(rows_of({"a": control, "b": candidate}), control="a", candidate="b", gate=gate)
    assert (result.verdict, result.passed) == ("not-verified", False)
    assert result.gates[0].findings[0].kind == kind


@pytest.mark.parametrize("lost", [ERRORED, VOID])
def test_a_run_that_lost_its_trials_quotes_their_message(lost):
    result = compare(rows_of({"a": usual, "b": lambda t, s: lost}))
    assert lost["message"] in failed_gates(result)["verified[b]"]


def test_no_rows_never_pass():
    assert compare([], gate="none").verdict == "not-verified"


def test_a_limit_on_a_metric_that_nothing_recorded_fails():
    result = compare(rows_of({"a": usual, "b": usual}), gate="none", metrics={"cots": {"max": 1}})
    assert finding(result, "metric_missing").subject == "cots"


@pytest.mark.parametrize("lost", [ERRORED, VOID], ids=["crashing", "voiding"])
@pytest.mark.parametrize(("tasks", "seeds"), [(25, 3), (50, 3), (50, 1), (100, 1)])
@pytest.mark.parametrize("passed_before", [True, False])
def test_losing_8_percent_of_tasks_does_not_slip_through(lost, tasks, seeds, passed_before):
    def control(task, seed):
        return passed_before if task < 0.08 * tasks else usual(task, seed)

    def candidate(task, seed):
        return lost if task < 0.08 * tasks else usual(task, seed)

    rows = rows_of({"a": control, "b": candidate}, tasks=tasks, seeds=seeds)
    assert not passes(rows, gate="no-regression")


def test_one_stray_void_is_left_out_and_reported():
    rows = rows_of({"a": usual, "b": lambda t, s: VOID if (t, s) == (0, 1) else usual(t, s)})
    result = compare(rows, gate="no-regression")
    assert (result.passed, result.comparisons[0].pairs, result.arms["b"].void) == (True, 59, 1)
    assert [(f.kind, f.count) for f in result.comparisons[0].findings][-1] == ("pairs_left_out", 1)


@pytest.mark.parametrize("lost", [VOID, None], ids=["void", "absent"])
def test_a_promotion_must_survive_counting_lost_trials_as_misses(lost):
    def candidate(task, seed):
        return lost if task == 0 else task < 11

    result = compare(rows_of({"a": lambda t, s: t < 5, "b": candidate}))
    assert result.verdict == "better"
    assert "worst_case" in failures(result)


def test_an_errored_trial_has_the_worst_score():
    def candidate(task, seed):
        return ERRORED | {"score": 10} if (task, seed) == (0, 1) else {"score": 6}

    result = compare(rows_of({"a": lambda t, s: {"score": 6}, "b": candidate}))
    assert result.comparisons[0].metrics["score"].delta == pytest.approx(-0.1)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (Run(cut="the run was interrupted"), "interrupted"),
        (Run(planned=121), "120 of 121"),
        (Run(shard=(1, 2)), "convergence merge"),
        (Run(planned=200, stop=Stop(kind="budget", reason="The budget is spent.")), "--resume"),
    ],
)
def test_an_unfinished_run_gives_no_verdict(run, cause):
    trials = [trial_from_row(row) for row in rows_of({"a": usual, "b": lambda t, s: True})]
    result = assess(trials, Settings(), run)
    assert (result.verdict, result.passed) == ("not-verified", False)
    assert cause in f"{result.summary} {result.next_step}"


def test_leaving_the_worst_answers_unscored_does_not_slip_through():
    def control(task, seed):
        return {"passed": task < 18, "score": task / 2}

    def candidate(task, seed):
        return control(task, seed) | ({"score": None} if task < 4 else {})

    result = compare(rows_of({"a": control, "b": candidate}), gate="no-regression")
    assert finding(result, "more_unmeasured").subject == "score"
