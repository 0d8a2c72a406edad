"""What fails outside the trials, and what a run without a verdict leaves behind."""

import pytest

from pytest_convergence.cli.main import main
from tests.plugin.project import WAYS

SANDBOX = """
    @pytest.fixture(scope="session")
    def sandbox():
        yield
        {}
    """.format


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("test_eval.py", "= =", ""),
        ("test_eval.py", "", ""),
        ("conftest.py", "import absent", ""),
        ("convergence.yaml", "out: results\nseed: 3", ""),
        ("unused", "", "--seeds many"),
        ("unused", "", "--no-such-option"),
        ("unused", "", "absent.py"),
        ("unused", "", "--baseline absent"),
    ],
)
def test_a_run_without_a_verdict_withdraws_the_last_one_s(project, file, text, options):
    project.write("convergence.yaml", "out: results")
    project.eval("pass", tasks=1)
    assert project.run("--arms a", out="results").report
    project.write(file, text)
    run = project.run(f"--arms a {options}", out="results")
    assert (run.code != 0, run.report) == (True, None)
    assert main(["report", "results"]) != 0
    assert len(list(project.path.glob("results/runs/*/report.md"))) == 1


def test_a_run_that_only_lists_the_trials_leaves_the_last_verdict(project):
    project.eval("pass", tasks=1)
    assert project.run("--arms a").report
    assert project.run("--arms a --collect-only").report


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_failed_test_or_teardown_fails_the_report_and_a_resumed_run(project, way):
    project.eval("pass", head=SANDBOX("raise OSError('escaped')"), fixtures="sandbox", tasks=2)
    project.write("test_unit.py", "def test_unit(): assert 1 == 2")
    run = project.run(f"--arms a {way}")
    failures = {(each["kind"], each["message"]) for each in run.report["run"]["failures"]}
    assert failures == {("test", "assert 1 == 2"), ("teardown", "OSError: escaped")}
    assert (run.code, run.report["passed"]) == (1, False)
    assert project.run("test_eval.py --arms a --resume").code == 1


def test_a_worker_that_dies_in_its_last_teardown_fails_the_run(project):
    project.eval("pass", head=SANDBOX("os._exit(3)"), fixtures="sandbox", tasks=2)
    run = project.run("--arms a --jobs 2")
    assert (run.code, run.report["run"]["failures"][0]["kind"]) == (1, "teardown")


def test_a_budget_that_sees_no_cost_says_so_within_the_first_trials(project):
    project.eval("pass")
    lines = project.run("--arms a --budget 1 -v").output.splitlines()
    said = next(number for number, line in enumerate(lines) if "showed no cost" in line)
    assert sum("PASSED" in line for line in lines[:said]) <= 4
    project.eval("trial.record(cost_usd=0.001)")
    assert "showed no cost" not in project.run("--arms a --budget 1").output
