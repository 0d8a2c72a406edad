"""Confirmation, early stopping, budgets, shards, resuming and baselines, through real runs."""

import random
import shutil
import time

import pytest

from pytest_convergence.cli.main import main
from tests.plugin.project import AT_ONCE, LOG, WAYS, read_trials, statistics, wait_until

every_way = pytest.mark.parametrize("way", AT_ONCE.values(), ids=AT_ONCE)


@every_way
def test_one_broken_task_is_confirmed_on_fresh_seeds(project, way):
    head = "@pytest.fixture(scope='session')\ndef wide(arm, seed): return arm, seed"
    body = "assert wide == (arm, seed)\nassert (n, arm) != (5, 'b')"
    project.eval(body, tasks=20, head=head, fixtures="wide")
    run = project.run(f"--arms a,b --gate no-regression -v {way}")
    fresh = [trial for trial in run.trials if trial.get("confirmation")]
    assert (run.code, run.verdict, run.comparison["confirmation"]["broken"]) == (1, "worse", ["5"])
    assert {(t["arm"], t["passed"]) for t in fresh} == {("a", True), ("b", False)}
    assert min(trial["seed"] for trial in fresh) == 4
    assert "test_it[5-b-s4]" in run.output


def test_no_confirm_runs_only_the_plan(project):
    project.eval("assert (n, arm) != (5, 'b')", tasks=20)
    assert len(project.run("--arms a,b --gate no-regression --no-confirm").trials) == 120


@every_way
def test_a_clear_result_stops_early(project, way):
    project.eval("assert arm == 'b' or n % 5 == 0", tasks=100)
    run = project.run(f"--arms a,b --early-stop {way}")
    assert (run.code, run.verdict, run.report["run"]["stop"]["kind"]) == (0, "better", "early")
    assert len(run.trials) < 300


@every_way
def test_a_spent_budget_is_not_verified_and_can_be_resumed(project, way):
    project.eval("trial.record(cost_usd=1)")
    run = project.run(f"--arms a,b --gate no-regression --budget 10 {way}")
    spent = len(run.trials)
    assert (run.code, run.verdict) == (1, "not-verified")
    assert 10 <= spent <= 12
    run = project.run("--arms a,b --gate no-regression --resume")
    assert (run.code, run.report["trials"]["reused"]) == (0, spent)
    arms = run.report["arms"].values()
    assert sum(arm["cost_usd"] for arm in arms) == 48
    assert sum(arm["spent_usd"] for arm in arms) == 48 - spent


def test_a_budget_without_costs_says_so_and_unknown_cost_is_not_zero(project):
    project.eval("pass")
    run = project.run("--arms a,b --budget 1")
    assert "budget had no effect" in run.output
    assert run.report["arms"]["a"]["cost_usd"] is None


def test_a_shard_gives_no_verdict_and_a_missing_one_fails_the_merge(project):
    project.eval("assert arm == 'a'")
    run = project.run("--arms a,b --shard 1/2 --gate none")
    assert (run.code, run.report) == (0, None)
    assert len(run.trials) == 6 * len({trial["task"] for trial in run.trials}) < 48
    assert main(["merge", "convergence-results"]) != 0


def test_a_shard_fails_only_if_it_broke(project):
    project.eval("raise PermissionError('bad key')", tasks=1)
    runs = [project.run(f"--arms a,b --shard {index}/2") for index in (1, 2)]
    assert {(run.code, len(run.trials)) for run in runs} == {(1, 6), (0, 0)}


def test_more_seeds_run_only_the_new_ones_and_nothing_is_reused_unasked(project):
    project.eval("log(seed)", tasks=2, head=LOG)
    project.run()
    run = project.run("--arms a,b --seeds 5 --resume")
    assert sorted(project.log()[12:]) == list("44445555")
    assert "12 trials reused" in run.output
    assert project.run().report["trials"]["reused"] == 0


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("system.py", "VERSION = 2", "system.py"),
        ("convergence.yaml", "arms: {a: , b: {k: 2}}", "arms.b"),
    ],
)
def test_resuming_after_a_change_is_refused_with_the_reason(project, name, text, reason):
    project.write("system.py", "VERSION = 1")
    project.eval("pass")
    project.run()
    project.write(name, text)
    run = project.run("--arms a,b --resume")
    assert run.code == 4
    assert reason in run.output


def test_resuming_runs_again_what_the_infrastructure_lost(project, monkeypatch):
    project.eval("if 'DOWN' in os.environ and n < 4: raise ConnectionError")
    monkeypatch.setenv("DOWN", "1")
    options = "--arms a,b --gate none --convergence-retries 0"
    assert project.run(options).verdict == "not-verified"
    monkeypatch.delenv("DOWN")
    run = project.run(f"{options} --resume")
    assert (run.code, run.report["trials"]["reused"]) == (0, 24)


def test_after_twenty_kills_only_what_was_in_flight_runs_again(project):
    body = """
        log(n, arm, seed)
        time.sleep(float(os.environ.get("WAIT", 0)))
        trial.record(latency_ms=n, output=f"{n} {seed} " * n)
        assert (n * seed + (arm == "b")) % 3
        """
    project.eval(body, tasks=40, head=LOG)
    unbroken = project.run("--arms a,b --convergence-out unbroken", out="unbroken").report
    (project.path / "calls.log").unlink()

    rng, in_flight, saved, calls = random.Random(0), 0, set(), 0
    for kill in range(20):
        jobs = 1 + 2 * (kill % 2)
        goal = len(project.log()) + rng.randint(1, 6)
        process = project.start(f"--arms a,b --resume --jobs {jobs}", WAIT="0.01")
        wait_until(lambda goal=goal, p=process: len(project.log()) >= goal or p.poll() is not None)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.wait()
        assert not saved & set(project.log()[calls:]), "a saved trial ran again"
        in_flight, calls = in_flight + jobs, len(project.log())
        saved = {f"{t['task'][22:-1]} {t['arm']} {t['seed']}" for t in read_trials(project.out)}
    with (project.out / "trials.jsonl").open("a") as file:
        file.write('{"task": "torn')
    run = project.run("--arms a,b --resume")
    assert 0 < run.report["trials"]["reused"] < 240 <= len(project.log()) <= 240 + in_flight
    assert statistics(run.report) == statistics(unbroken)


SUITE = """
    import dataclasses, pathlib, pytest, system
    @dataclasses.dataclass
    class Case:
        file: pathlib.Path
        tags: frozenset
    @pytest.mark.convergence
    @pytest.mark.parametrize("case", [Case(pathlib.Path(__file__), frozenset("abc"))], ids=["c"])
    def test_object(case): pass
    @pytest.mark.convergence(tasks="tasks.csv")
    def test_it(task): assert system.WORKS
    """


@pytest.fixture
def checkouts(project, monkeypatch):
    """A run saved in `base`, and a copy of that project, `head`, as the working folder."""
    project.write("base/pytest.ini", "[pytest]\npythonpath = .")
    project.write("base/conftest.py", "")
    project.write("base/system.py", "WORKS = True")
    project.write("base/evals/tasks.csv", "id,q\n" + "".join(f"t{n},{n}\n" for n in range(8)))
    project.write("base/evals/test_eval.py", SUITE)
    shutil.copytree(project.path / "base", project.path / "deeper" / "head")
    monkeypatch.chdir(project.path / "base")
    assert project.run("--arms main", process=True).code == 0
    monkeypatch.chdir(project.path / "deeper" / "head")
    project.out = project.path / "deeper" / "head" / "convergence-results"
    return "--arms main --gate no-regression --baseline ../../base/convergence-results"


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_baseline_from_another_checkout_pays_for_one_arm(project, checkouts, way):
    project.write("deeper/head/system.py", "WORKS = False")
    run = project.run(f"{checkouts} --no-confirm {way}", process=True)
    assert (run.code, run.verdict, run.report["run"]["baseline"]["unmatched"]) == (1, "worse", [])
    assert (run.report["trials"]["run"], run.report["trials"]["reused"]) == (27, 27)
    run.outcome.stdout.fnmatch_lines(["*saved run*commit*old*fingerprint*"])


def test_a_baseline_given_in_the_environment_does_not_move_the_root(
    project, checkouts, monkeypatch
):
    project.write("deeper/head/system.py", "WORKS = False")
    monkeypatch.setenv("PYTEST_ADDOPTS", checkouts)
    assert project.run("--no-confirm", process=True).verdict == "worse"


def test_a_changed_or_new_task_is_never_compared_with_a_stale_result(project, checkouts):
    tasks = "id,q\nt0,edited\nnew,9\n" + "".join(f"t{n},{n}\n" for n in range(1, 8))
    project.write("deeper/head/evals/tasks.csv", tasks)
    run = project.run(checkouts)
    assert (run.code, run.comparison["tasks"]) == (0, 8)
    unmatched = run.report["run"]["baseline"]["unmatched"]
    assert unmatched == [f"evals/test_eval.py::test_it[{name}]" for name in ("new", "t0")]


@pytest.mark.parametrize(
    ("edit", "unmatched"),
    [
        (("range(8)", "range(9)"), 1),
        (("    assert n < 5", "    # a comment\n    assert (n\n        < 5)"), 0),
        (("n < 5", "n < 6"), 8),
        (("mark.convergence", "mark.convergence(slice='s')"), 8),
    ],
    ids=["a task added", "layout", "the body", "the marker"],
)
def test_a_fingerprint_changes_with_the_meaning_of_its_task_alone(project, edit, unmatched):
    file = project.eval("assert n < 5")
    project.run("--arms a --convergence-out saved")
    file.write_text(file.read_text().replace(*edit))
    project.write("convergence.yaml", "arms: {a: , b: {k: 1}}")
    run = project.run("--arms a,b --baseline saved --gate no-regression")
    if unmatched == 8:
        assert (run.code, run.trials) == (4, [])
    else:
        assert len(run.report["run"]["baseline"]["unmatched"]) == unmatched


def test_a_margin_says_the_most_that_it_may_spend_and_keeps_to_it(project):
    project.eval("assert (n + seed) % 3 or arm == 'ab'[n % 2]", tasks=6)
    project.write("convergence.yaml", "max_seeds: 6\nconfirm: false")
    run = project.run("--arms a,b --seeds 2 --margin 20% --budget 5")
    assert "The plan has 24 trials" in run.output
    assert "up to 48 more may follow, within $5" in run.output
    assert 24 < len(run.trials) <= 24 + 48
    assert "may follow" not in project.run("--arms a,b --seeds 2 --gate no-regression").output
