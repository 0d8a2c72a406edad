"""The action's steps with real git and pytest, but with this Python for every environment."""

import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from pytest_convergence.cli.main import main as convergence
from pytest_convergence.github.action import steps
from tests import forked, warm_pytest
from tests.commits.environments import make_environments_quickly
from tests.github.project import BROKEN, EVAL, FILES, GOOD, git, tasks
from tests.github.runner import REPOSITORY, Runner
from tests.github.server import pull_request

ARMS = "seeds: 1\nconfirm: false\narms: {weak: {limit: 4}, strong: {limit: 99}}\n"


def in_process(script, variables):
    with mock.patch.dict(os.environ, variables):
        if "mktemp" in script:
            work = Path(tempfile.mkdtemp(dir=os.environ["RUNNER_TEMP"]))
            (work / "venv").symlink_to(sys.prefix)
            (work / "wheel").mkdir()
            (work / "wheel/unused.whl").touch()
            Path(os.environ["GITHUB_OUTPUT"]).write_text(f"work={work}\n")
            return 0
        if " comment " in script:
            results, suite = f"{variables['WORK']}/results", f"--suite={variables['SUITE']}"
            return convergence(["comment", results, suite, "--even-without-report"])
        return steps.main(script.split()[-1])


@contextmanager
def forked_python(command, cwd, env):
    """As `python -m` does, it puts the working folder on the search path."""
    path = os.pathsep.join(filter(None, [str(cwd), env.get("PYTHONPATH")]))
    _, _, module, *arguments = command
    run = warm_pytest.run if module == "pytest" else partial(forked.run, module)
    done = run(*arguments, cwd=cwd, env=env | {"PYTHONPATH": path})
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    yield SimpleNamespace(wait=lambda: done.returncode)


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "subprocess", SimpleNamespace(Popen=forked_python))
    return Runner(tmp_path, in_process)


def report(outcome):
    return json.loads(Path(outcome.report).with_suffix(".json").read_text())


def compared_tasks(outcome):
    return report(outcome)["comparisons"][0]["tasks"]


def test_a_push_saves_its_trials_and_the_history_for_a_pull_request(project, runner, github):
    project.push(FILES)
    pushed = runner.run()
    assert (pushed.green, pushed.verdict) == (True, "none") and not github.comments
    project.propose({"app.py": GOOD + "# tidied"})
    outcome = runner.run()
    assert outcome.green and len(github.bodies()) == 1
    assert [report(outcome)["trials"][key] for key in ("run", "reused")] == [14, 14]
    history = runner.artifacts["convergence-default"] / "history.jsonl"
    assert len(history.read_text().splitlines()) == 2

    # New tasks have no saved trials, so they run on the base's code.
    project.propose({"app.py": BROKEN, "evals/tasks.csv": tasks(20)})
    outcome = runner.run()
    assert (outcome.green, outcome.verdict, compared_tasks(outcome)) == (False, "worse", 20)
    assert report(outcome)["run"]["against"]["changed_evals"] == ["evals/tasks.csv"]


def test_saved_trials_are_not_used_under_another_grader(project, runner):
    project.push(FILES | {"grader.py": ""})
    runner.run(eval_files="grader.py")
    project.propose({"grader.py": "KIND = True"})
    assert report(runner.run(eval_files="grader.py"))["trials"]["reused"] == 0


def test_code_beside_the_evals_is_the_bases_own_once_it_is_listed(project, runner, capfd):
    project.push(FILES | {"app.py": None, "evals/app.py": GOOD})
    project.propose({"evals/app.py": BROKEN})
    assert runner.run().verdict == "not-verified"
    assert "`system_files`" in capfd.readouterr().err
    settings = FILES["convergence.yaml"] + "system_files: [evals/app.py]"
    project.propose({"evals/app.py": BROKEN, "convergence.yaml": settings})
    assert runner.run().verdict == "worse"


def test_a_container_job_and_a_failed_upload_leave_a_gate_green(project, runner, monkeypatch):
    project.push(FILES)
    project.propose({"README.md": "changed"})
    git(project.workspace, "fetch", "--depth=1", "origin", project.main)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setattr(runner, "upload_artifact", lambda **_: False)
    assert runner.run().green


def test_the_base_gets_its_own_commit_of_a_submodule(project, runner, tmp_path):
    library = tmp_path / "library"
    git(tmp_path, "init", "--initial-branch=main", library)
    commits = []
    for text in (GOOD, BROKEN):
        (library / "app.py").write_text(text)
        git(library, "add", ".")
        git(library, "commit", "-m", "change")
        commits.append(git(library, "rev-parse", "HEAD"))
    files = ["-c", "protocol.file.allow=always"]
    git(project.origin, *files, "submodule", "add", library.as_uri(), "library")
    git(project.origin / "library", "checkout", commits[0])
    inner = EVAL.replace("from app", "from library.app")
    project.push(FILES | {"app.py": None, "evals/test_app.py": inner})
    git(project.origin / "library", "checkout", commits[1])
    project.propose({})
    git(project.workspace, *files, "submodule", "update", "--init", "--depth=1")
    assert runner.run().verdict == "worse"


@pytest.mark.parametrize(("private", "kept"), [(True, True), (False, False)])
def test_answers_are_cached_only_for_a_private_repository(project, runner, private, kept):
    project.push(FILES)
    project.job.started_by("push", repository={"full_name": "a/b", "private": private})
    outcome = runner.run()
    assert ("steps.plan.outputs.answers-key" in runner.values) == kept
    assert report(outcome)["run"]["withhold_transcripts"] != kept


def test_the_base_keeps_its_params_and_gets_its_own_pythonpath(project, runner, monkeypatch):
    settings = "seeds: 1\nconfirm: false\narms: {main: {limit: %d}}\n"
    project.push(FILES | {"app.py": None, "src/app.py": GOOD, "convergence.yaml": settings % 99})
    project.propose({"convergence.yaml": settings % 4})
    monkeypatch.setenv("PYTHONPATH", str(project.workspace / "src"))
    assert runner.run().verdict == "worse"


def test_a_new_eval_of_new_code_leaves_the_others_compared(project, runner, github):
    project.push(FILES)
    new = {"extra.py": GOOD, "evals/test_extra.py": EVAL.replace("from app", "from extra")}
    project.propose(new | {"app.py": BROKEN})
    outcome = runner.run()
    assert (outcome.verdict, compared_tasks(outcome)) == ("worse", 14)
    assert len(report(outcome)["run"]["against"]["unmatched"]) == 14


def test_a_new_folder_of_evals_may_have_a_conftest_that_needs_new_code(project, runner):
    project.push(FILES)
    new = {"conftest.py": "import extra", "test_new.py": EVAL, "tasks.csv": tasks(3)}
    project.propose({f"evals/new/{name}": text for name, text in new.items()} | {"extra.py": ""})
    outcome = runner.run()
    assert (outcome.green, compared_tasks(outcome)) == (True, 14)


def test_a_task_file_outside_the_evals_folder_reaches_the_base(project, runner):
    outside = EVAL.replace("tasks.csv", "../data/cases.csv")
    project.push(FILES | {"evals/test_app.py": outside, "data/cases.csv": tasks(14)})
    project.propose({"data/cases.csv": tasks(20)})
    assert compared_tasks(runner.run()) == 20


@pytest.mark.parametrize(
    "sign", [{"convergence.yaml": "seeds: 1"}, {"hooks.py": "item.add_marker('convergence')"}]
)
def test_evals_that_are_marked_from_elsewhere_are_not_taken_for_the_first(project, runner, sign):
    unmarked = EVAL.replace("pytest.mark.convergence", 'getattr(pytest.mark, "conv" + "ergence")')
    project.push(FILES | {"evals/test_app.py": unmarked, "convergence.yaml": None} | sign)
    project.propose({"app.py": BROKEN, "extra.py": "", "evals/conftest.py": "import extra"})
    outcome = runner.run()
    assert (outcome.green, outcome.verdict) == (False, "not-verified")


def test_a_repair_of_the_base_is_told_how_to_pass(project, runner, capfd):
    project.push(FILES)
    sound = project.main
    project.push({"convergence.yaml": "seedz: 1"})
    project.propose(FILES)
    assert not runner.run().green
    out, err = capfd.readouterr()
    assert "`seedz`" in err and "set `base`" in out
    assert runner.run(base=sound).green


def test_old_evals_that_the_base_can_no_longer_run_are_not_verified(project, runner):
    project.push(FILES)
    project.propose({"extra.py": GOOD, "evals/test_app.py": EVAL.replace("from app", "from extra")})
    outcome = runner.run()
    assert (outcome.green, outcome.verdict) == (False, "not-verified")


def test_moved_evals_are_not_taken_for_the_first(project, runner):
    project.push(FILES)
    moved = {
        "checks/test_app.py": EVAL.replace("from app", "from extra"),
        "evals/test_app.py": None,
    }
    project.propose(moved | {"checks/tasks.csv": tasks(14), "extra.py": GOOD})
    assert not runner.run(evals="checks").green


def test_the_change_that_adds_the_first_evals_passes_and_says_so(project, runner, github):
    project.push({"README.md": "empty"})
    project.propose(FILES)
    assert runner.run().green and "first evals" in github.bodies()[0]


def test_a_merge_queue_is_gated_without_a_comment(project, runner, github):
    project.push(FILES)
    project.propose({"app.py": BROKEN})
    project.job.started_by("merge_group", merge_group={"base_sha": project.main})
    assert runner.run(cache="false").verdict == "worse"
    assert not github.requests and not runner.caches


def test_the_base_is_the_test_merges_parent_when_the_event_is_stale(project, runner):
    project.push(FILES | {"app.py": BROKEN})
    stale = project.main
    project.push({"app.py": GOOD})
    project.propose({"app.py": BROKEN})
    head = project.github.pulls[0]["head"]["sha"]
    project.job.started_by("pull_request", pull_request=pull_request(head=head, base=stale))
    assert runner.run().verdict == "worse"


def test_two_arms_in_a_subfolder_pass_where_the_token_cannot_write(project, runner, github):
    project.push(
        {f"sub/{name}": text for name, text in (FILES | {"convergence.yaml": ARMS}).items()}
    )
    project.propose({})
    github.read_only = True
    outcome = runner.run(arms="weak, strong", gate="promote", working_directory="sub")
    assert (outcome.green, outcome.verdict) == (True, "better")
    assert "strong" in project.job.summary.read_text() and not github.comments


def test_shards_are_merged_and_a_missing_one_blocks(project, runner, github):
    project.push(FILES | {"convergence.yaml": ARMS})
    project.propose({})
    assert runner.run(arms="weak,strong", shard="1/2").green and not github.comments
    assert not runner.run(merge="true").green
    assert runner.run(arms="weak,strong", shard="2/2").green
    merged = runner.run(merge="true", gate="promote")
    assert (merged.green, merged.verdict, compared_tasks(merged)) == (True, "better", 14)


def test_a_comparison_with_the_base_can_be_sharded(project, runner):
    project.push(FILES)
    project.propose({"app.py": BROKEN})
    assert all(runner.run(shard=shard).green for shard in ("1/2", "2/2"))
    assert runner.run(merge="true").verdict == "worse"


def test_evals_that_skip_without_a_secret_are_not_green_nor_a_baseline(project, runner):
    project.push(FILES | {"evals/test_app.py": EVAL.replace("assert", "pytest.skip(); assert")})
    assert not runner.run().green
    assert not any("trials" in key for key in runner.caches)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"required_env": "MODEL_API_KEY"}, "cannot run without `MODEL_API_KEY`"),
        ({"evals": "evels"}, "There is no"),
        ({"evals": ".."}, "outside the repository"),
        ({"gate": "strict"}, "`gate`"),
        ({"seeds": "many"}, "`seeds`"),
        ({"args": "--arms a,b"}, "out of `args`"),
        ({"args": "-k 'open"}, "cannot be split"),
        ({"eval_files": "."}, "no system to compare"),
        ({"eval_files": "graderz.py"}, "`graderz.py`, where git tracks no file"),
        ({"base": "HEAD"}, "the base commit itself"),
        ({"base": "absent"}, "`git fetch` failed"),
        ({"install": "false"}, "`install` command failed"),
        ({"arms": "a,b", "args": "--collect-only"}, "no result"),
    ],
)
def test_a_job_that_cannot_check_fails_and_says_why(
    project, runner, capfd, tmp_path, monkeypatch, inputs, cause
):
    make_environments_quickly(tmp_path, monkeypatch)
    project.push(FILES)
    project.propose({})
    outcome = runner.run(**inputs)
    assert (outcome.green, outcome.passed, outcome.verdict) == (False, "false", "not-verified")
    [error] = [line for line in capfd.readouterr().out.splitlines() if line.startswith("::error")]
    assert cause in error and "Not verified" in project.job.summary.read_text()


def test_pull_request_target_is_refused(project, runner):
    project.push(FILES | {"convergence.yaml": ARMS})
    project.job.started_by("pull_request_target")
    assert not runner.run(arms="weak,strong").green


def inputs_of(workflow):
    return yaml.safe_load(workflow.read_text())["jobs"]["evals"]["steps"][-1]["with"]


def test_the_starter_workflow_blocks_the_change_that_the_manual_suggests(project, runner):
    convergence(["init", str(project.origin)])
    project.push({})
    agent = (project.origin / "starter_agent.py").read_text()
    project.propose({"starter_agent.py": re.sub(r'"billing": \[.*\]', '"billing": []', agent)})
    outcome = runner.run(**inputs_of(project.origin / ".github/workflows/convergence.yml"))
    assert (outcome.green, outcome.verdict) == (False, "worse")


def test_this_repositorys_workflow_passes_its_demo(project, runner):
    demo = "examples/research_agent"
    ignore = shutil.ignore_patterns("convergence-results", "__pycache__", ".*")
    shutil.copytree(REPOSITORY / demo, project.origin / demo, ignore=ignore)
    project.push({})
    project.propose({"README.md": "changed"})
    outcome = runner.run(**inputs_of(REPOSITORY / ".github/workflows/evals.yml"), seeds="1")
    assert outcome.green and compared_tasks(outcome) > 10
