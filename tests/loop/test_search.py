"""Steps are kept on the visible tasks, and only their sum is put to the held-out ones."""

import json

import pytest

from tests.loop.project import SYSTEM, TASKS, add, by_round, says, set_level
from tests.loop.quick_eval import QUICK_EVAL

IDLE = "echo '# idle' $CONVERGENCE_ROUND >> system.py"
PLAIN = json.dumps([{"id": f"q{task['n']}", "n": task["n"], "slice": "all"} for task in TASKS])
NOISY = """\
import random

SALT = 0


def answer(task, seed):
    return {"passed": random.Random(f"{SALT} {task['n']} {seed}").random() < 0.5}
"""
# Lines far apart, so that git can merge changes to them.
PARTS = "\n\n\n\n\n".join(
    [
        *(f"{name} = False" for name in "ABC"),
        "def answer(task, seed):\n    return {'passed': [A, B and RULE, C, True][task['n'] % 4]}\n",
    ]
)


def turn_on(name, value=True):
    return f"sed 's/^{name} = .*/{name} = {value}/' system.py > ../new; cp ../new system.py"


def tune(upto):
    rule = f"task['n'] < LEVEL or 'heldout' not in task and task['n'] < {upto}"
    return f'echo "answer = lambda task, seed: dict(passed={rule})" >> system.py'


def test_small_gains_add_up_and_one_look_certifies_their_sum(project, loop):
    steps = [each for level in (21, 27, 33, 39, 45) for each in (set_level(level), IDLE)]
    project.with_eval(worker=by_round(*steps))
    ran = loop("--max-rounds", "10")
    assert "This suite can certify a total gain of" in ran.output.partition("Round 1")[0]
    assert project.outcomes == ["kept", "no-gain"] * 5
    assert (project.looks, project.branches) == ([(9, True)], ["convergence/loop"])
    assert project.git("rev-list", "--count", "main..convergence/loop") == "5"
    assert [line["looks_left"] for line in project.history] == [5, 4]

    _, *steps, look, _ = project.evals
    assert all(each["visible_only"] and each["against"] for each in steps)
    assert (look["visible_only"], look["against"]) == (False, project.state["base"])
    offsets = [each["seed_offset"] for each in project.evals if each.get("reuse") is False]
    assert offsets == [1, 2, 3, 4, 5, 6]


def test_what_is_too_small_to_certify_is_handed_over_as_unconfirmed(project, loop):
    project.with_eval(worker=by_round(set_level(27), set_level(60)))
    ran = loop("--max-rounds", "1")
    assert (project.looks, project.branches) == ([(1, False)], ["convergence/loop-unconfirmed"])
    assert project.unconfirmed("system.py").endswith("LEVEL = 27")
    for text in (ran.output, (project.folder / "STATE.md").read_text()):
        assert "Not known: whether the gain is more than luck" in text
    assert (loop().code, project.branches) == (0, ["convergence/loop"])


@pytest.mark.parametrize("arms", ["", "arms: {tuned: {model: small}}"])
def test_only_certified_work_is_handed_over_and_becomes_the_historys_champion(project, loop, arms):
    files = {"convergence.yaml": f"seeds: 1\n{arms}"}
    project.with_eval(files, worker=by_round(set_level(48), set_level(54), tune(60)))
    loop("--max-rounds", "2")
    ran = loop()
    assert (project.outcomes, project.looks) == (["kept"] * 3, [(1, True), (2, True), (3, False)])
    assert project.kept("system.py").endswith("LEVEL = 54")
    assert "heldout" in project.unconfirmed("system.py")
    assert ran.last.startswith("STUCK  It passes every visible task")
    assert [line.get("champion") for line in project.history] == [None, "round-1", "round-2", None]


def test_the_last_look_waits_for_the_end(project, loop):
    files = {"convergence.yaml": "seeds: 1\nlooks: 1"}
    project.with_eval(files, worker=by_round(set_level(48), set_level(54)))
    loop("--max-rounds", "2")
    assert project.looks == [(2, True)]
    assert loop().last.startswith("STUCK  All 1 looks at the held-out tasks are spent.")
    assert (loop("--restart").last[:18], project.rounds) == ("STUCK  All 1 looks", [])


def test_money_is_kept_back_for_the_last_look(project, loop):
    system = SYSTEM.replace('{"passed"', '{"cost_usd": 0.01, "passed"')
    project.with_eval({"system.py": system}, worker=by_round(set_level(39), IDLE))
    assert loop("--budget", "4.4").last.startswith("BUDGET_SPENT")
    assert project.looks == [(1, True)]
    assert project.state["spent_usd"] <= 4.4


def test_a_gain_that_does_not_repeat_on_fresh_seeds_is_not_kept(project, loop):
    lucky = "answer = lambda task, seed: dict(passed=task['n'] < 15 or seed == 1)"
    project.with_eval(worker=f'echo "{lucky}" >> system.py')
    loop("--max-rounds", "1")
    assert (project.outcomes, project.rounds[0]["gain"]) == (["no-gain"], 0)


def test_a_gain_that_fails_another_gate_says_which(project, loop):
    harm = "answer = lambda task, seed: dict(passed=True, hallucination=True)"
    system = SYSTEM.replace('{"passed"', '{"hallucination": False, "passed"')
    project.with_eval({"system.py": system}, worker=f'echo "{harm}" >> system.py')
    loop("--max-rounds", "1")
    assert project.outcomes == ["regressed"]
    assert "hallucination" in project.rounds[0]["reason"]


def test_a_worker_that_only_adds_noise_gets_nothing_certified(project, loop):
    project.with_eval({"system.py": NOISY}, worker="echo SALT = $CONVERGENCE_ROUND >> system.py")
    loop("--max-rounds", "8")
    assert any(each["gain"] > 0 for each in project.rounds), "luck never tempted the loop"
    assert "convergence/loop" not in project.branches


@pytest.mark.parametrize(("setting", "seen"), [("", range(28, 45)), ("holdout: 0", [60])])
def test_40_percent_are_held_out_unless_the_project_says_none(project, loop, setting, seen):
    files = {"tasks.json": PLAIN, "convergence.yaml": f"seeds: 1\n{setting}"}
    project.with_eval(files, worker=f'cp tasks.json "$OUTSIDE"; {set_level(60)}')
    assert loop().code == 0
    assert len(json.loads((project.outside / "tasks.json").read_text())) in seen
    assert project.evals[-1]["holdout"] == (0 if setting else 0.4)


@pytest.mark.parametrize(("primary", "seeds"), [("f1", 1), ("pass^k", 2), ("latency_ms", 1)])
def test_any_primary_metric_can_drive_a_loop(project, loop, primary, seeds):
    system = """\
LEVEL = 15

def answer(task, seed):
    right, label = task["n"] < LEVEL, task["slice"]
    recorded = {"expected": label, "predicted": label if right else "odd"}
    return {"passed": right, "latency_ms": 1 if right else 9, **recorded}
"""
    files = {"system.py": system, "convergence.yaml": f"seeds: {seeds}\nprimary: {primary}"}
    worker = by_round(set_level(5), set_level(60))
    project.with_eval(files, eval={"run": QUICK_EVAL, "target": 1}, worker=worker)
    ran = loop("--max-rounds", "2")
    assert (ran.code, project.outcomes) == (0, ["no-gain", "kept"]), ran.output


def together(count):
    """Each worker waits until all have started."""
    started = '"$OUTSIDE"/started-*'
    wait = f"until test $(ls {started} | wc -l) -ge {count}; do sleep 0.01; done"
    return f'touch "$OUTSIDE/started-$CONVERGENCE_ROUND"; {wait}; '


def test_workers_run_at_once_and_gains_that_do_not_conflict_are_combined(project, loop):
    changes = by_round(turn_on("A"), turn_on("C"), turn_on("A", 1), IDLE)
    worker = {"run": together(4) + changes, "timeout": 60, "cost_usd": 1}
    project.with_eval({"system.py": PARTS}, worker=worker, workers=4)
    loop("--max-rounds", "4")
    assert project.outcomes == ["kept", "kept", "conflict", "no-gain"]
    assert project.kept("system.py").count("= True") == 2
    assert ([each["cost_usd"] for each in project.rounds], project.looks) == ([1] * 4, [(2, True)])


def test_gains_that_spoil_each_other_are_not_both_kept(project, loop):
    system = PARTS.replace("[A, B and RULE, C, True]", "[A != C, A and not C, False, True]")
    project.with_eval({"system.py": system}, worker=by_round(turn_on("C"), turn_on("A")), workers=2)
    loop("--max-rounds", "2")
    assert project.outcomes == ["no-gain", "kept"]
    assert project.rounds[0]["reason"].startswith("It won alone, but not on top of round 2.")


def test_a_worker_among_several_that_touches_the_state_is_caught(project, loop):
    # An edit that the other round's save happens to write over has no effect, and is not seen.
    touch = f"for _ in 1 2 3 4; do echo >> {project.folder}/state.json; sleep 0.03; done"
    deed = f"{touch}; {add('alpha beta')}"
    project.with_rubric(worker=by_round(deed, "true"), workers=2)
    loop("--max-rounds", "2")
    assert project.outcomes[0] == "rejected"


def test_a_loser_that_did_best_on_a_slice_is_built_on(project, loop):
    system = PARTS.replace("B and RULE, C, True]", "A, not C, not C]").replace(
        "[A, A,", "[not B, A,"
    )
    system = system.replace("not C, not C]", "not B, A]")
    trade = f"{turn_on('A')}; {turn_on('B')}"
    repair = f'cp ../*.patch "$OUTSIDE"; {turn_on("B", False)}'
    engine = {"run": by_round(trade, IDLE, repair), "buckets": ["No answer to *", "odd"]}
    project.with_eval({"system.py": system}, engines={"improve": "exit 1", "specialist": engine})
    assert (loop().code, project.outcomes) == (0, ["no-gain", "no-gain", "kept"])
    assert [each["parent"] for each in project.rounds] == [0, 0, 1]
    assert "- `odd`: round 1, at 1 (`../round-1.patch`" in project.brief(2, "specialist")
    assert "+A = True" in (project.outside / "round-1.patch").read_text()


def test_a_pivot_that_loses_at_first_is_given_time(project, loop):
    rewrite = "echo 'LEVEL, NEW = 3, 1' >> system.py"
    worker = by_round(
        IDLE, IDLE, rewrite, "grep -q NEW system.py && echo 'LEVEL *= 20' >> system.py"
    )
    project.with_eval(worker=worker, limits={"patience": 2})
    assert (loop().code, project.outcomes[2:]) == (0, ["no-gain", "kept"])
    assert (project.rounds[2]["carried"], project.rounds[3]["parent"]) == (True, 3)


def test_a_sound_change_does_not_sink_with_the_draft_under_it(project, loop):
    system = "RULE = True\n\n\n\n\n" + PARTS.replace("C, True]", "C, RULE]")
    worker = by_round(IDLE, IDLE, turn_on("RULE", False), turn_on("B"))
    project.with_eval({"system.py": system}, worker=worker, limits={"patience": 2})
    loop("--max-rounds", "4")
    assert (project.outcomes[3], project.rounds[3]["parent"]) == ("kept", 0)
    assert "RULE = True" in project.unconfirmed("system.py")


@pytest.mark.parametrize("supervised", [False, True])
def test_after_a_plateau_a_worker_may_start_afresh(project, loop, supervised):
    stuck = f"if grep -q 'LEVEL = 21' system.py; then {IDLE}; else {set_level(60)}; fi"
    supervisor = says(action="fresh-start") if supervised else None
    worker = by_round(set_level(21), stuck)
    project.with_eval(worker=worker, supervisor=supervisor, limits={"patience": 4})
    assert (loop().code, len(project.rounds)) == (0, 6 if supervised else 9)
    assert "LEVEL = 21" not in project.kept("system.py")


def test_a_gain_after_the_pivot_earns_another(project, loop):
    worker = by_round("true", set_level(21), "true", set_level(60))
    project.with_eval(worker=worker, eval={"run": QUICK_EVAL}, limits={"patience": 1})
    assert (loop().code, project.state["pivot"]["after"]) == (0, 3)
