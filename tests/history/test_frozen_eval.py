from functools import partial

import pytest

from pytest_convergence.history.standings import archive
from pytest_convergence.model.run import Against, Baseline
from tests.history.project import none_pinned, strong, weak
from tests.support import failed_gates

LOSER = {"control": weak, "candidate": weak}
WINNER = {"control": weak, "candidate": strong}
SUBSET = {"subset": True}


@pytest.fixture
def run(project):
    return partial(project.run, pinned=none_pinned)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"source": "v2"}, "60 tasks edited"),
        ({"source": "v2", "tasks": range(30), "facts": SUBSET}, "30 tasks edited"),
        ({"tasks": range(50)}, "10 tasks removed"),
        ({"tasks": range(70), "params": {"candidate": {"k": 2}}}, "10 tasks added"),
        ({"tasks": range(70), "facts": {"code": {"agent.py": "new"}}}, "10 tasks added"),
    ],
)
def test_an_eval_edited_with_its_candidate_cannot_promote_it(run, edit, said):
    run(LOSER)
    for _ in range(2):  # running it again changes nothing
        reason = failed_gates(run(WINNER, **edit))["promotion[candidate]"]
        assert said in reason
        assert "pytest --arms control --seeds 1" in reason


@pytest.mark.parametrize(
    "freezing",
    [
        {"arms": {"control": weak}},
        {"arms": {"control": lambda task: False}},
        {"arms": LOSER, "gate": "no-regression"},
    ],
)
def test_a_run_that_promotes_nothing_freezes_the_edit(run, freezing):
    run(LOSER)
    run(source="v2", **freezing)
    assert run(WINNER, source="v2").passed


def test_a_run_that_was_cut_short_freezes_nothing(run):
    run(LOSER)
    run({"control": weak}, source="v2", facts={"cut": "the run was interrupted"})
    assert not run(WINNER, source="v2").passed


def test_repairing_an_eval_that_never_worked_is_no_edit(run):
    assert run(dict.fromkeys(LOSER, lambda task: False)).verdict == "not-verified"
    assert run(WINNER, source="v2").passed


def test_adding_tasks_for_the_same_candidate_is_no_edit(run):
    code = {"agent.py": "a", "test_eval.py": "b", "tasks.csv": "c"}
    assert not run(WINNER, tasks=range(4), facts={"code": code}).passed
    assert run(WINNER, facts={"code": code | {"test_eval.py": "d", "tasks.csv": "e"}}).passed


def test_tasks_that_a_baseline_lacks_are_no_edit(run):
    run({"control": weak})
    baseline = Baseline(path="main", arm="control", run_id="run-1")
    assert run(WINNER, tasks=range(70), facts={"baseline": baseline}).passed


def test_against_a_baseline_the_cure_names_an_arm_that_can_run(run):
    run({"current": weak})
    facts = {"baseline": Baseline(path="main", arm="current", run_id="run-1")}
    result = run({"baseline": weak, "current": strong}, source="v2", facts=facts)
    assert "pytest --arms current --seeds 1" in failed_gates(result)["promotion[current]"]


def test_the_holdout_of_a_loop_does_not_bind_runs_that_set_none(run):
    run(LOSER, holdout=0.3)
    assert run(WINNER, tasks=range(30), facts=SUBSET).passed


def test_a_selection_is_no_edit_before_or_after_the_whole(run, project):
    run(LOSER, tasks=range(5), facts=SUBSET)
    assert run(WINNER, params={"candidate": {"k": 2}}).passed
    assert run(WINNER, tasks=range(30), facts=SUBSET).passed
    assert project.entries[-1].champion is None
    assert not run(WINNER, tasks=range(40)).passed  # the selection did not thaw the rest


def test_going_back_to_an_eval_that_was_frozen_is_no_edit(run):
    run(LOSER)
    run({"control": weak}, source="v2")
    assert run(WINNER).passed


def test_files_without_fingerprints_are_never_vetoed(run):
    run(LOSER, source=None, facts={"source": "compare"})
    assert run(WINNER, source=None, tasks=range(20, 50), facts={"source": "compare"}).passed


def test_an_untested_edit_to_the_evals_cannot_promote(run):
    edited = {"against": Against(ref="main", commit="abc", changed=("bot.py",), untested=("t",))}
    assert not run(WINNER, facts=edited).promoted
    assert run(WINNER, facts=edited, gate="no-regression").passed
    assert run(WINNER).promoted


def test_the_archive_keeps_a_specialist_that_lost_overall(run, project):
    run({"control": lambda n: n % 2 == 0, "odd-only": lambda n: n % 4 == 1})
    run({"control": lambda n: n % 2 == 0, "same": lambda n: n % 2 == 0})
    best = archive(project.entries)
    assert {name: (b.arm, b.score, b.lift) for name, b in best.items()} == {
        "even": ("same", 1.0, 0.0),
        "odd": ("odd-only", 0.5, 0.5),
    }
    assert best["odd"].entry.arms["odd-only"].verdict == "worse"


def test_the_archive_never_mixes_fingerprints(run, project):
    run({"control": weak, "old": strong})
    run({"control": weak, "new": weak}, source="v2")
    run({"control": weak, "partial": strong}, source="v2", tasks=range(8), facts=SUBSET)
    assert {best.arm for best in archive(project.entries).values()} == {"new"}


def test_the_archive_follows_a_metric_where_lower_is_better(run, project):
    arms = {
        n: lambda _, ms=ms: {"passed": True, "latency_ms": ms}
        for n, ms in [("a", 5), ("b", 9), ("c", 2)]
    }
    run(arms, primary="latency_ms")
    assert archive(project.entries)["odd"].arm == "c"
