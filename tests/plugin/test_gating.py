"""Gates as test results, exit codes, and runs that must never be green."""

import json
from xml.etree import ElementTree

import pytest

from tests.plugin.project import WAYS

BETTER = "assert arm != 'a' or n == 0"
WORSE = "assert arm == 'a' or n == 0"


def gate_cases(project):
    cases = ElementTree.parse(project.path / "junit.xml").findall(".//*[@classname='convergence']")
    return {case.get("name"): case for case in cases}


@pytest.mark.parametrize(
    ("body", "gate", "code"),
    [
        (BETTER, "promote", 0),
        ("pass", "promote", 1),
        ("pass", "no-regression", 0),
        (WORSE, "no-regression", 1),
        (WORSE, "none", 0),
        ("raise ValueError", "none", 1),
    ],
)
def test_the_gate_sets_the_exit_code(project, body, gate, code):
    project.eval(body)
    assert project.run(f"--arms a,b --gate {gate}").code == code


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_failed_gate_is_a_failed_test_in_a_real_process(project, way):
    project.eval(WORSE)
    run = project.run(f"--arms a,b --junitxml junit.xml {way}", process=True)
    assert (run.code, len(run.trials)) == (1, 48)
    assert "FAILED convergence::promotion[b]" in run.output
    assert "[100%]" in run.output
    cases = gate_cases(project)
    assert list(cases) == [gate["name"] for gate in run.report["gates"]]
    for gate in run.report["gates"]:
        failure = cases[gate["name"]].find("failure")
        assert (failure is None) if gate["passed"] else (failure.text == gate["reason"])


def test_in_shadow_a_failed_gate_neither_fails_nor_reads_as_passed(project):
    project.eval(WORSE)
    run = project.run("--arms a,b --shadow -v --junitxml junit.xml")
    assert (run.code, run.report["passed"]) == (0, False)
    assert "promotion[b] WAIVED" in run.output
    assert "failed, in shadow" in gate_cases(project)["promotion[b]"].find("skipped").get("message")


def test_a_losing_candidate_does_not_fail_a_run_that_promotes_another(project):
    project.eval("assert arm == 'good' or n == 0", tasks=12)
    run = project.run("--arms a,same,good -v")
    assert (run.code, run.report["promoted"]) == (0, "good")
    assert "promotion[same] WAIVED" in run.output


def test_an_ordinary_failure_fails_the_run_even_in_shadow(project):
    project.eval(BETTER)
    project.write("test_unit.py", "def test_unit(): assert 1 == 2")
    run = project.run("--arms a,b --shadow")
    assert (run.code, run.counts["failed"], run.verdict) == (1, 1, "better")


@pytest.mark.parametrize("options", ["-k unit", "-k nothing", f"-k unit {WAYS['xdist']}"])
def test_arms_without_an_eval_exit_with_5(project, options):
    project.eval("pass")
    project.write("test_unit.py", "def test_unit(): pass")
    run = project.run(f"--arms a,b {options}")
    assert run.code == 5
    assert "found no eval" in run.output
    assert not project.out.exists()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("if arm == 'b' and n % 2: pytest.skip('gone')", "errored or were void"),
        ("raise PermissionError('bad API key')", "bad API key"),
        ("assert False", "No trial passed in any arm"),
        ("trial.record(score=0)", "cannot tell them apart"),
        ("if arm == 'b' and n < 4: raise ValueError('crash')", "worse"),
        ("if arm == 'b' and n < 4: trial.void('too hard')", "void"),
        ("trial.record(score=(5 + n % 5) / (2 if arm == 'b' else 1))", "score"),
    ],
    ids=["half missing", "all raise", "all miss", "zero scores", "8% crash", "8% void", "halved"],
)
def test_a_broken_candidate_or_run_is_never_green_and_is_told_why(project, body, reason):
    project.eval(body, tasks=50)
    run = project.run("--arms a,b --gate no-regression")
    assert run.code == 1
    assert reason in run.failures


@pytest.mark.parametrize("selection", ["-k 'not -b-'", "-k '-a- or 0 or 1'", "-k s1"])
def test_deselecting_part_of_a_task_is_not_verified(project, selection):
    project.eval("pass")
    run = project.run(f"--arms a,b --gate no-regression {selection}")
    assert (run.code, run.verdict) == (1, "not-verified")
    assert "leaves out" in run.failures


def test_exiting_with_code_0_does_not_pass_the_run(project):
    project.eval("if n == 7: pytest.exit('enough', returncode=0)")
    run = project.run("--arms a,b --gate none")
    assert (run.code, run.verdict) == (1, "not-verified")


@pytest.mark.parametrize(
    ("head", "body", "code"),
    [
        ("", "os._exit(0)", 2),
        ("from os import _exit", "_exit(256)", 2),
        ("import threading", "threading.Timer(0, os._exit, [0]).start(); time.sleep(30)", 2),
        ("os._exit(0)", "pass", 2),
        ("", "os._exit(7)", 7),
        ("", "os.execlp('true', 'true')", 1),
        ("", "assert os.waitpid(os.fork() or os._exit(0), 0)[1] == 0", 0),
    ],
    ids=["eval", "wraps to 0", "thread", "import", "its own code", "exec", "a child"],
)
def test_ending_pytest_s_own_process_does_not_pass_the_run(project, head, body, code):
    project.eval(body, tasks=1, head=head)
    run = project.run("--arms a --seeds 2", process=True)
    assert (run.code, "os._exit ended pytest" in run.output) == (code, code == 2)


@pytest.mark.parametrize(("body", "code"), [(BETTER, 0), (WORSE, 1)])
def test_a_hard_exit_after_the_verdict_keeps_its_code(project, body, code):
    project.write("conftest.py", "import os\ndef pytest_sessionfinish(): os._exit(0)")
    project.eval(body)
    assert project.run(process=True).code == code


def test_an_interrupted_run_keeps_its_trials_and_is_not_verified(project):
    project.eval("if n == 4: raise KeyboardInterrupt")
    run = project.run("--arms a,b --gate none")
    assert (run.code, run.verdict, len(run.trials)) == (2, "not-verified", 24)


def test_a_collection_error_costs_no_trial_and_allows_no_pass(project):
    project.eval(BETTER)
    project.write("test_broken.py", "import absent")
    run = project.run()
    assert (run.code, run.trials) == (2, [])
    assert project.run("--arms a,b --continue-on-collection-errors").verdict == "not-verified"


def test_errors_stay_in_the_denominator_and_are_counted_per_arm(project):
    project.eval("if arm == 'b' and n < 1: raise ValueError\nassert n < 9", tasks=10)
    run = project.run()
    counts = {
        key: run.report["arms"]["b"][key] for key in ("planned", "passed", "missed", "errored")
    }
    assert counts == {"planned": 30, "passed": 24, "missed": 3, "errored": 3}
    assert run.comparison["metrics"]["passed"]["candidate"] == pytest.approx(0.8)


def test_the_difference_is_paired_and_comes_with_an_interval_and_advice(project):
    project.eval("assert n < (20 if arm == 'a' else 25)", tasks=40)
    comparison = project.run("--arms a,b --seeds 1").comparison
    passed = comparison["metrics"]["passed"]
    assert passed["p_value"] == pytest.approx(2 / 2**5)
    assert passed["ci"][0] <= 0 < passed["delta"] < passed["ci"][1]
    assert comparison["detectable"] > 0
    assert comparison["advice"]


def test_several_candidates_are_corrected_for_their_number(project):
    project.eval("assert n >= 6 or arm == 'b'", tasks=10)
    assert project.run("--arms a,b").code == 0
    assert project.run("--arms a,b,c,d").code == 1


def test_related_tasks_count_as_one_unit(project):
    project.write("tasks.json", json.dumps([{"id": n, "cluster": n // 4} for n in range(12)]))
    project.write(
        "test_eval.py",
        "import pytest\n@pytest.mark.convergence(tasks='tasks.json')\n"
        "def test_it(task, arm): assert arm == 'b'",
    )
    run = project.run()
    assert (run.comparison["tasks"], run.comparison["clusters"]) == (12, 3)
    assert run.comparison["metrics"]["passed"]["p_value"] == 0.25


def test_copied_seeds_are_pointed_out_and_add_no_evidence_across_tasks(project):
    project.eval("trial.record(output=f'{n} {arm}')\nassert arm == 'b' or n > 2")
    once, often = (project.run(f"--arms a,b --seeds {seeds}") for seeds in (1, 5))
    assert "cache ignores the seed" in often.output
    p_values = [run.comparison["metrics"]["passed"]["p_value"] for run in (once, often)]
    assert p_values == [0.25, 0.25]


def test_too_few_tasks_are_warned_of_before_any_trial(project):
    project.eval("print('FIRST TRIAL')", tasks=5)
    lines = project.run("--arms a,b -s").outcome.stdout
    lines.fnmatch_lines(["*warning: No candidate can be promoted on 5 tasks*", "*FIRST TRIAL*"])


def test_one_arm_is_still_gated_by_its_critical_tasks(project):
    project.eval("assert n", head="pytestmark = pytest.mark.convergence(critical=True)")
    run = project.run("--arms a")
    assert (run.code, run.report["comparisons"]) == (1, [])
    assert "critical" in run.failures


def test_under_github_actions_failed_gates_are_annotated(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "summary.out"))
    project.eval(WORSE)
    run = project.run("--arms a,b --convergence-note='This changes the evals.'")
    assert any(line.startswith("::error") for line in run.output.splitlines())
    assert "This changes the evals." in (project.path / "summary.out").read_text("utf-8")


REPLAY = """
    import csv, pytest
    ROWS = {(r["task"], r["arm"], int(r["seed"])): r for r in csv.DictReader(open(%r))}
    @pytest.mark.convergence
    @pytest.mark.parametrize("name", sorted({task for task, _, _ in ROWS}))
    def test_replay(name, arm, seed, trial):
        row = dict(ROWS[name, arm, seed])
        trial.record(**{key: float(row[key]) for key in ("cost_usd", "latency_ms", "tokens")})
        assert row["passed"].lower() in ("1", "true")
    """


def test_a_replay_of_a_published_experiment_gives_its_figures_and_verdicts(project, data):
    project.write("test_replay.py", REPLAY % str(data / "stall_recovery.csv"))
    run = project.run("--arms supervisorOff,flagOn")
    metrics = run.comparison["metrics"]
    passed = [
        metrics["passed"][key] for key in ("control", "candidate", "p_value", "suite_p_value")
    ]
    assert (run.code, run.verdict, passed) == (1, "inconclusive", [0.375, 0.625, 0.5, 0.03125])
    changes = [
        round(100 * metrics[key]["relative"]) for key in ("cost_usd", "latency_ms", "tokens")
    ]
    assert changes == [43, 33, 41]
    markdown = (project.out / "report.md").read_text("utf-8")
    row = next(line for line in markdown.splitlines() if "newer-status" in line and "s1" in line)
    for cell in ("0/3", "3/3", "+151%", "+115%", "+118%", "s1 ✗→✓"):
        assert cell in row.replace("\xa0", " ")

    assert project.run("--arms flagOn,supervisorOff").verdict == "worse"
    project.write("convergence.yaml", "scope: suite")
    run = project.run("--arms supervisorOff,flagOn")
    assert (run.code, run.comparison["headline"]) == (0, "Better results, at higher cost")
