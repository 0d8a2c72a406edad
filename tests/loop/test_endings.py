"""Each of the five states in which a loop ends."""

import io
import json

import pytest

from tests.loop.project import SYSTEM, add, by_round, says, set_level
from tests.loop.quick_eval import QUICK_EVAL

TWO_STEPS = by_round(add("alpha"), add("beta"))
FIDDLE = add("filler $CONVERGENCE_ROUND")


def test_approved_once_the_rubric_passes(project, loop):
    project.with_rubric(worker=TWO_STEPS)
    before = project.checkout()
    ran = loop()
    assert (ran.code, ran.last) == (0, "APPROVED  Every rubric item passes.")
    assert project.kept("notes.txt") == "start\nalpha\nbeta"
    assert project.git("rev-list", "--count", "main..convergence/loop") == "2"
    assert "Most effective engine: `improve`, with 2 kept of 2 tried." in ran.output
    assert (project.folder / "STATE.md").read_text().count("| kept") == 2
    assert project.checkout() == before
    assert not list((project.outside / "scratch").iterdir())


def test_approved_once_the_eval_reaches_its_target(project, loop):
    project.with_eval(worker=set_level(51), eval={"run": QUICK_EVAL, "target": 0.8})
    ran = loop()
    assert (ran.code, project.outcomes) == (0, ["kept"])
    (held_out,) = (line.split() for line in ran.output.splitlines() if line.startswith("held-out"))
    assert held_out[:5] == ["held-out", "20", "25%", "85%", "+60"]
    assert (project.folder / "report.html").is_file()


def test_the_visible_tasks_alone_do_not_reach_the_target(project, loop):
    system = SYSTEM.replace("< LEVEL", "< LEVEL or 'heldout' not in task")
    project.with_eval({"system.py": system}, worker="true", eval={"run": QUICK_EVAL, "target": 0.8})
    assert loop("--max-rounds", "0").last.startswith("MAX_ROUNDS_REACHED")


def test_work_that_is_already_done_needs_no_round(project, loop):
    project.with_rubric({"notes.txt": "alpha beta"}, worker="exit 1")
    assert (loop().code, project.rounds) == (0, [])


def test_an_approval_does_not_outlive_the_merge(project, loop):
    project.with_rubric(worker=add("alpha beta"))
    assert loop().code == 0
    project.git("merge", "-q", "convergence/loop")
    assert (loop().code, project.outcomes) == (0, ["kept"])
    project.commit({"notes.txt": "alpha\n"})
    assert loop("--max-rounds", "0").last.startswith("MAX_ROUNDS_REACHED")


def test_a_target_that_no_pass_rate_reaches_costs_no_round(project, loop):
    project.with_eval(worker=set_level(60), eval={"run": QUICK_EVAL, "target": 90})
    assert loop().last.startswith("NOT_VERIFIED  `eval.target` is above 1.")
    assert project.rounds == []


def test_stuck_on_the_rubric_once_the_eval_has_nothing_to_gain(project, loop):
    project.with_eval(worker=set_level(60), rubric={"doc": "grep -q doc system.py"})
    assert loop().last.startswith("STUCK  The eval reaches its target, but the rubric fails on")
    assert project.outcomes == ["kept"]


@pytest.mark.parametrize(("tasks", "said"), [(12, "that takes at least 7"), (60, "It misses ")])
def test_a_small_eval_is_told_where_its_held_out_tasks_come_from(project, loop, tasks, said):
    plain = json.dumps([{"id": f"q{n}", "n": 99 * (n < 3), "slice": "all"} for n in range(tasks)])
    project.with_eval({"tasks.json": plain}, worker=set_level(60))
    ran = loop()
    assert ran.last.startswith("STUCK")
    assert said in ran.output
    assert "sets no `holdout`, the loop holds out 40%" in ran.output
    assert "It misses" not in (project.folder / "STATE.md").read_text()


def test_max_rounds_reached_and_then_raised(project, loop):
    project.with_rubric(worker=TWO_STEPS)
    ran = loop("--max-rounds", "1")
    assert (ran.code, project.state["status"]) == (1, "MAX_ROUNDS_REACHED")
    assert "Best so far: round 1" in ran.output
    assert (loop().code, project.outcomes) == (0, ["kept", "kept"])


def test_five_rounds_are_the_default_for_a_rubric(project, loop):
    project.with_rubric(worker=FIDDLE)
    assert loop().last.startswith("MAX_ROUNDS_REACHED  The target is not reached after 5 rounds.")


@pytest.mark.parametrize(
    "worker",
    [
        f"{FIDDLE}; {says(total_cost_usd=0.6)}",
        {"run": FIDDLE, "cost_usd": 0.6},
        {"run": f"{FIDDLE}; {says(cost_usd=-5)}", "cost_usd": 0.6},
    ],
    ids=["reported", "flat", "negative"],
)
def test_budget_spent_on_workers(project, loop, worker):
    project.with_rubric(worker=worker, limits={"budget": 1})
    assert loop().last.startswith("BUDGET_SPENT  It has spent $1.20 of $1.00.")
    assert loop().last.startswith("BUDGET_SPENT")
    assert len(project.rounds) == 2


def test_budget_spent_on_trials(project, loop):
    system = SYSTEM.replace('{"passed"', '{"cost_usd": 0.01, "passed"')
    project.with_eval({"system.py": system}, worker=set_level("$CONVERGENCE_ROUND"))
    assert loop("--budget", "1").last.startswith("BUDGET_SPENT  It has spent $1.40")
    assert len(project.rounds) == 1


def test_budget_of_time_stops_a_running_worker(project, loop):
    project.with_rubric(worker="sleep 600", limits={"minutes": 0.005})
    assert loop().last.startswith("BUDGET_SPENT  It has run for its 0.005 minutes.")


@pytest.mark.parametrize(
    "check", ["no-such-linter notes.txt", "$PYTHON -m no_such", "$PYTHON gone.py", "sh gone.sh"]
)
def test_not_verified_when_a_check_cannot_start(project, loop, check):
    project.with_rubric(worker=TWO_STEPS, rubric={"lint": check})
    assert loop().last.startswith("NOT_VERIFIED  The check `lint` cannot run.")
    assert project.rounds == []


def test_a_check_may_run_a_program_that_is_yet_to_be_written(project, loop):
    worker = "echo true > run.sh; chmod +x run.sh"
    project.with_rubric(worker=worker, paths=["run.sh"], rubric={"runs": "./run.sh"})
    assert (loop().code, project.outcomes) == (0, ["kept"])


@pytest.mark.parametrize("worker", ["no-such-agent", "$PYTHON uncommitted.py"])
def test_not_verified_when_the_worker_cannot_start(project, loop, worker):
    project.with_rubric(worker=worker)
    assert loop().last.startswith("NOT_VERIFIED  The worker `improve` could not be started")
    project.with_rubric(worker=TWO_STEPS)
    assert loop().code == 0


def test_two_identical_crashes_end_the_loop_with_the_workers_error(project, loop):
    error = says(is_error=True, result="Invalid API key (request req_01ROUNDx)")
    crash = error.replace("ROUND", "'$CONVERGENCE_ROUND'") + "; exit 1"
    other = "echo error $CONVERGENCE_ROUND >&2; exit 1"
    worker = by_round(other, other, crash, crash, add("alpha beta"))
    project.with_rubric(worker=worker, limits={"patience": 9})
    ran = loop()
    assert (project.state["status"], project.outcomes) == ("NOT_VERIFIED", ["crashed"] * 4)
    assert "exited with code 1: `Invalid API key" in ran.last
    assert loop().code == 0


def test_not_verified_when_the_eval_cannot_run(project, loop):
    project.with_eval({"system.py": "import no_such_module"}, worker=set_level(60))
    ran = loop()
    assert ran.last.startswith("NOT_VERIFIED")
    assert "No module named 'no_such_module'" in ran.output
    assert "no_such_module" not in (project.folder / "STATE.md").read_text()


def test_an_outage_is_not_blamed_on_the_change(project, loop):
    system = SYSTEM + "import os\nassert not os.path.exists(os.environ['OUTSIDE'] + '/down')\n"
    worker = f'{set_level(60)}; test "$CONVERGENCE_ROUND" = 2 || touch "$OUTSIDE/down"'
    project.with_eval({"system.py": system}, worker=worker)
    assert loop().last.startswith("NOT_VERIFIED")
    (project.outside / "down").unlink()
    assert (loop().code, project.outcomes) == (0, ["unfinished", "kept"])


def test_stuck_after_one_pivot_until_the_user_gives_guidance(project, loop):
    worker = f"if grep -q 'Greek letters'; then {add('alpha beta')}; else {FIDDLE}; fi"
    project.with_rubric(worker=worker, limits={"patience": 1})
    ran = loop()
    assert (ran.code, len(project.rounds)) == (1, 2)
    assert ran.last.startswith("STUCK  Plateau: nothing was kept in 1 round. It has already had")
    assert (loop().last, len(project.rounds)) == (ran.last, 2)
    assert loop("--guidance", "Think of Greek letters").code == 0


@pytest.mark.parametrize(
    ("typed", "status", "rounds"),
    [("y\ny\n", "APPROVED", 2), ("y\nn\n", "NOT_VERIFIED", 2), ("", "NOT_VERIFIED", 0)],
)
def test_approve_asks_at_the_start_and_the_end(project, loop, monkeypatch, typed, status, rounds):
    project.with_rubric(worker=TWO_STEPS)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    ran = loop("--approve")
    assert ran.last.startswith(status)
    assert ran.code == 0 or ran.last.endswith("Answer y, or run it without --approve.")
    assert (project.state["status"], len(project.rounds)) == (status, rounds)
