import shlex
import shutil
import subprocess
import sys

import pytest

from tests.plugin.project import run_pytest

ARMS = ("--arms", "control,better")


def test_more_seeds_run_only_the_new_ones(project):
    project.run(*ARMS)
    result = project.run(*ARMS, "--seeds", "5", "--resume")
    assert result.ret == 0
    assert {seed for _, _, seed in project.calls} == {"4", "5"}
    report = project.report()
    assert [report["trials"][key] for key in ("planned", "run", "reused")] == [120, 48, 72]
    arm = report["arms"]["better"]
    assert (arm["cost_usd"], arm["spent_usd"]) == pytest.approx((0.6, 0.24))
    result.stdout.fnmatch_lines(["*72 trials reused*"])


def test_nothing_is_reused_unless_asked(project):
    project.run(*ARMS)
    project.run(*ARMS)
    assert len(project.calls) == 72


def test_with_nothing_to_resume_everything_runs_and_it_says_so(project):
    project.run(*ARMS, "--resume").stdout.fnmatch_lines(["*no run to resume*"])
    assert len(project.calls) == 72


def test_errored_trials_stand_and_it_says_so(project):
    project.set_system(skill=None)
    project.run(*ARMS)
    project.run(*ARMS, "--resume").stdout.fnmatch_lines(["*36 of them errored*without --resume*"])
    assert project.calls == []


CHANGES = {
    "system.py": lambda project: project.set_system(skill=7),
    "prompt.txt": lambda project: (project.path / "prompt.txt").write_text("Be long."),
    "prompt.json": lambda project: (project.path / "prompt.json").write_text('"Be long."'),
    "task": lambda project: project.set_tasks({"t0": 50}),
    "arms.better": lambda project: (project.path / "convergence.yaml").write_text(
        "arms: {control: {}, better: {rounds: 2}}"
    ),
}


@pytest.mark.parametrize("in_git", [False, True], ids=["plain", "git"])
@pytest.mark.parametrize("what", CHANGES)
def test_a_change_is_named_and_runs_are_not_mixed(project, what, in_git):
    (project.path / "prompt.txt").write_text("Be short.")
    (project.path / "prompt.json").write_text('"Be short."')
    if in_git:
        subprocess.run(["git", "init", "-q"], check=True)
        subprocess.run(["git", "add", "."], check=True)
    project.run(*ARMS)
    CHANGES[what](project)
    result = project.run(*ARMS, "--resume")
    assert (result.ret, project.calls) == (pytest.ExitCode.USAGE_ERROR, [])
    result.stderr.fnmatch_lines([f"*Cannot resume*{what}*without --resume*"])


def test_an_edit_to_a_module_of_another_checkout_is_seen(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "library.py").write_text("SKILL, MODEL = 5, 'small'")
    project.pytester.makepyfile(system="from library import *")
    run_pytest(*ARMS)
    (tmp_path / "library.py").write_text("SKILL, MODEL = 7, 'small'")
    run_pytest(*ARMS, "--resume").stderr.fnmatch_lines(["*Cannot resume*library.py*"])


def test_staging_a_file_and_changing_the_gate_change_no_trial(project):
    subprocess.run(["git", "init", "-q"], check=True)
    project.run(*ARMS)
    subprocess.run(["git", "add", "system.py"], check=True)
    assert project.run(*ARMS, "--resume", "--gate", "none").ret == 0
    assert project.calls == []


def test_another_value_of_the_projects_own_option_is_another_system(project):
    project.pytester.makeconftest("""
        import os
        def pytest_addoption(parser):
            parser.addoption("--model", default="large")
            parser.getgroup("ours").addoption("--label", default=os.urandom(8).hex())
        """)
    project.run("--arms", "main")
    assert project.run("--arms", "main", "--resume", "--model=large", "-v").ret == 0
    refused = project.run("--arms", "main", "--resume", "--model", "small")
    assert (refused.ret, project.calls) == (4, [])
    refused.stderr.fnmatch_lines(["*options changed (`--model`)*"])


@pytest.mark.skipif(not shutil.which("tee"), reason="needs tee")
def test_a_copy_of_the_output_is_no_edit(project):
    run = f"{shlex.quote(sys.executable)} -m pytest --arms main --resume"
    for file in ("first.txt", "second.txt"):
        subprocess.run(f"{run} | tee {file}", shell=True, check=True, capture_output=True)
    assert project.report()["trials"]["reused"] == 36


@pytest.mark.parametrize(("failing", "rerun"), [("better", 0), ("control,better", 72)])
def test_an_outage_is_run_again_unless_only_a_candidate_had_it(
    project, monkeypatch, failing, rerun
):
    test = project.path / "test_eval.py"
    outage = "    if arm in os.environ['FAILING']: raise ConnectionError\n    trial.record"
    test.write_text(test.read_text().replace("    trial.record", outage))
    monkeypatch.setenv("FAILING", failing)
    assert project.run(*ARMS, "--convergence-retries", "0").ret == 1
    monkeypatch.setenv("FAILING", "")
    assert project.run(*ARMS, "--resume").ret == (not rerun)
    assert len(project.calls) == rerun
