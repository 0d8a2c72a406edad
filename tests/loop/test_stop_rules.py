"""Each way of being stuck: it earns one pivot, and then ends the loop."""

import io
import json

import pytest

from tests.loop.project import SYSTEM, TASKS, add, by_round, says, set_level

FIDDLE = add("filler $CONVERGENCE_ROUND")
MANY = ("--max-rounds", "20")


def assert_stuck(project, ran, reason, pivot_after, rounds):
    assert project.state["pivot"]["stall"].startswith(reason)
    assert ran.last.startswith(f"STUCK  {reason}")
    assert (project.state["pivot"]["after"], len(project.rounds)) == (pivot_after, rounds)


def test_plateau_in_total(project, loop):
    project.with_rubric(worker=FIDDLE)
    assert_stuck(project, loop(*MANY), "Plateau: nothing was kept in 3 rounds", 3, 6)
    assert "The item `alpha`" in project.brief(3)
    assert "The item `beta`" in project.brief(4)
    assert "Diagnose before you edit" in project.brief(4)
    assert "keeps winning and losing" not in project.brief(5)
    assert "The engine `improve`: 5 no-gain." in project.brief(6)


def test_plateau_on_one_item_while_the_total_rises(project, loop):
    rubric = {"hard": "false"} | {
        f"easy{n}": f"grep -q 'filler {n}' notes.txt" for n in range(1, 5)
    }
    project.with_rubric(worker=FIDDLE, rubric=rubric, limits={"patience": 2})
    ran = loop(*MANY)
    assert project.outcomes[:4] == ["kept"] * 4
    assert project.state["pivot"]["stall"] == "Plateau: `hard` did not improve in 2 rounds."
    assert ran.last.startswith("STUCK")


def test_oscillation_between_two_changes(project, loop):
    worker = 'echo "side $((CONVERGENCE_ROUND % 2))" > notes.txt'
    project.with_rubric(worker=worker, limits={"patience": 9})
    assert_stuck(project, loop(*MANY), "Oscillation: the worker goes back and forth", 4, 8)


def test_oscillation_by_undoing_a_kept_change(project, loop):
    project.with_rubric(worker=by_round(add("alpha"), "echo start > notes.txt"))
    assert_stuck(project, loop(*MANY), "Oscillation: the worker keeps undoing", 3, 5)


def test_two_fails_from_the_critic(project, loop):
    project.with_rubric(worker=add("alpha $CONVERGENCE_ROUND"), critic=says(verdict="FAIL"))
    assert_stuck(project, loop(*MANY), "The critic gave two FAILs running", 2, 4)


def test_two_reverts_on_one_item(project, loop):
    worker = 'echo "beta $CONVERGENCE_ROUND" > notes.txt'
    project.with_rubric({"notes.txt": "alpha\n"}, worker=worker)
    assert_stuck(project, loop(*MANY), "Two changes were reverted for breaking `alpha`", 2, 4)


def test_collapse(project, loop):
    system = """\
import random

LEVEL, TEMPLATE = 15, None


def answer(task, seed):
    rng = random.Random(task["n"])
    words = " ".join(str(rng.random()) for _ in range(rng.randint(15, 60)))
    return {"passed": task["n"] < LEVEL, "output": TEMPLATE or words}
"""
    worker = "echo \"LEVEL, TEMPLATE = 60, 'the same, $CONVERGENCE_ROUND' * 40\" >> system.py"
    project.with_eval({"system.py": system}, worker=worker)
    assert_stuck(project, loop(), "Collapse: round", 1, 2)
    assert "content_similarity" in project.rounds[0]["collapsed"]
    assert project.state["champion"]["round"] == 0


def test_too_few_held_out_tasks_cost_no_worker(project, loop):
    project.with_eval({"tasks.json": json.dumps(TASKS[:18])}, worker=set_level(60))
    assert "No candidate can be promoted on 6 held-out tasks" in loop().last
    assert project.rounds == []
    project.commit({"tasks.json": json.dumps(TASKS)})
    assert loop().code == 0


def test_too_few_misses_to_prove_a_gain_cost_no_worker(project, loop):
    project.with_eval({"system.py": SYSTEM.replace("15", "50")}, worker=set_level(60))
    assert loop().last.startswith("STUCK  The first version misses too few tasks")
    assert project.rounds == []


def supervised(project, **answer):
    supervisor = f'echo >> "$OUTSIDE/consulted"; {says(**answer)}'
    engines = {"improve": {"run": FIDDLE, "buckets": ["*"]}, "novel": add("alpha beta")}
    project.with_rubric(engines=engines, supervisor=supervisor, limits={"patience": 1})


def test_the_supervisor_redirects_and_is_consulted_only_on_a_stall(project, loop):
    supervised(project, action="redirect", engine="novel")
    assert loop().code == 0
    assert [each["engine"] for each in project.rounds] == ["improve", "novel"]
    assert (project.outside / "consulted").read_text() == "\n"
    assert "Plateau" in project.brief(1, "supervisor")


@pytest.mark.parametrize("action", ["reframe", "Gather evidence"])
def test_the_supervisors_guidance_reaches_the_worker(project, loop, action):
    supervised(project, action=action, guidance="Try Greek letters.")
    assert loop().last.startswith("STUCK")
    assert "Try Greek letters." in project.brief(2)
    assert (project.outside / "consulted").read_text() == "\n"


@pytest.mark.parametrize(
    ("action", "ending"),
    [("stop", "says to stop: `Why?`"), ("ask-user", "asks you: `Why?`"), ("dance", "no advice")],
)
def test_the_supervisor_can_end_the_loop(project, loop, action, ending):
    supervised(project, action=action, guidance="Why?")
    ran = loop()
    assert ran.last.startswith("STUCK")
    assert ending in ran.last
    assert len(project.rounds) == 1


@pytest.mark.parametrize("action", ["ask-user", "reframe"])
def test_approve_lets_a_person_guide_the_pivot(project, loop, monkeypatch, action):
    supervised(project, action=action, guidance="Which alphabet?")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nThe Greek one\n"))
    assert "Which alphabet?" in loop("--approve").output
    assert "The Greek one" in project.brief(2)
