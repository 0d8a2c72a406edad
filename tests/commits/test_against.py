"""--against in real repositories: each side runs its own code, and the same evals."""

import signal
import sys

import pytest

from tests import forked
from tests.commits.repository import (
    AGENT,
    BAD,
    EVAL,
    GOOD,
    against,
    contents,
    git,
    is_blocked,
    pass_rates,
)
from tests.plugin.project import XDIST, wait_until


def test_a_worse_prompt_is_blocked_and_an_unrelated_edit_passes(repo):
    base = repo.start()
    repo.commit({"README.md": "words"})
    repo.git("checkout", "main")
    repo.commit({"prompt.txt": "0"})  # main has moved on, which is not this change's doing
    repo.git("checkout", "change")
    run = repo.run("evals --against main -k test_it")
    assert (run.code, run.report["gate"], pass_rates(run)) == (0, "no-regression", [1, 1])
    assert run.report["run"]["command"] == ["--seeds=2", "--against=main"]

    repo.write({"prompt.txt": BAD})
    (repo.path / "agent.py").touch()
    before = contents(repo.path / ".git")
    run = repo.run(f"{repo.path / 'evals'} --against main", fresh=True)
    assert is_blocked(run)
    assert contents(repo.path / ".git") == before
    facts = against(run)
    assert (facts["commit"], facts["changed"]) == (base, ["README.md", "prompt.txt"])
    assert facts["uncommitted"] == ["prompt.txt"]
    files = {trial["arm"]: trial["model"] for trial in run.trials}
    assert files["working-tree"] == str(repo.path / "agent.py")
    assert files["main"].startswith(str(repo.cache))


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ("--jobs 3", {}),
        ("--overlap 8", {}),
        (f"{XDIST} -n 2", {}),
        ("--jobs 2", {"CONVERGENCE_NO_FORK": "1"}),
    ],
    ids=["jobs", "overlap", "xdist", "spawned"],
)
def test_it_runs_in_parallel(repo, options, variables):
    repo.start()
    repo.write({"prompt.txt": BAD})
    assert is_blocked(repo.run(f"--against HEAD {options}", **variables))


def test_both_sides_run_the_named_arm_with_their_own_params(repo):
    body = """
        import pytest
        @pytest.mark.convergence
        @pytest.mark.parametrize("n", range(12))
        def test_it(n, arm, trial):
            assert arm == trial.arm == "large" and n < trial.params["knows"]
        """
    settings = "arms: {{small: {{knows: 0}}, large: {{knows: {}}}}}".format
    repo.start({"evals/test_it.py": body, "convergence.yaml": settings(GOOD)})
    repo.write({"convergence.yaml": settings(BAD).replace("0", "1")})
    run = repo.run("--against main --arms large --convergence-eval-files *.yaml")
    assert is_blocked(run)
    assert [arm["params"]["knows"] for arm in run.report["arms"].values()] == [12, 3]
    assert "`small` changed" in run.report["run"]["notes"][-1]


def test_what_the_working_tree_s_import_leaves_in_the_environment_stays_there(repo):
    agent = "import os\nos.environ.setdefault('KNOWS', '{}')\n"
    agent += "def answers(n): return n < int(os.environ['KNOWS'])"
    repo.start({"agent.py": agent.format(GOOD), "conftest.py": "import agent"})
    repo.write({"agent.py": agent.format(BAD)})
    assert is_blocked(repo.run())


def test_ignored_files_reach_the_control_and_what_a_run_left_does_not(repo):
    body = """
        import pathlib, pytest
        assert not pathlib.Path("left").exists() or pathlib.Path(".git/refs/heads/main").exists()
        @pytest.mark.convergence
        def test_it():
            assert open(".env").read() + open("data/deep/x").read() == "ab"
            pathlib.Path("left").touch()
        """
    repo.start({"evals/test_it.py": body, ".gitignore": ".env\ndata/"})
    repo.write({".env": "a", "data/deep/x": "b"})
    assert [pass_rates(repo.run()) for _ in range(2)] == [[1, 1]] * 2
    assert (repo.path / "data/deep/x").exists()


def test_a_project_in_a_subfolder_of_a_linked_worktree(repo):
    files = {"agent.py": AGENT, "prompt.txt": GOOD, "test_it.py": EVAL, "pytest.ini": ""}
    repo.commit({f"services/bot/{name}": text for name, text in files.items()})
    linked = repo.project.path / "linked"
    repo.git("worktree", "add", linked)
    (linked / "services/bot/prompt.txt").write_text(BAD)
    run = repo.run(cwd=linked / "services/bot")
    assert is_blocked(run)
    assert against(run)["changed"] == ["services/bot/prompt.txt"]


def test_a_submodule_is_at_its_old_commit_without_any_fetching(repo):
    library = repo.project.path / "library"
    library.mkdir()
    git(library, "init")
    (library / "prompt.txt").write_text(GOOD)
    git(library, "add", "-A")
    git(library, "commit", "-m", "good")
    repo.git("submodule", "add", library, "prompts")
    repo.start({"agent.py": AGENT.replace("prompt.txt", "prompts/prompt.txt")})
    library.rename(library.with_name("out-of-reach"))
    repo.write({"prompts/prompt.txt": BAD})
    git(repo.path / "prompts", "commit", "-am", "bad")
    repo.commit()
    run = repo.run()
    assert is_blocked(run)
    assert against(run)["changed"] == ["prompts/prompt.txt"]


def test_a_shallow_clone_serves_as_far_as_it_goes(repo):
    repo.start()
    repo.commit({"prompt.txt": BAD})
    clone = repo.project.path / "clone"
    repo.git("clone", "--depth=1", "--no-single-branch", repo.path.as_uri(), clone)
    assert is_blocked(repo.run("--against origin/main", cwd=clone))
    git(clone, "commit", "--allow-empty", "-m", "more")
    run = repo.run("--against origin/main", cwd=clone)
    assert (run.code, "--unshallow" in run.output) == (4, True)


@pytest.mark.skipif(sys.platform == "win32", reason="kills by signal")
def test_after_a_kill_the_repository_is_untouched_and_the_run_resumes(repo, tmp_path):
    (slow := tmp_path / "slow").touch()
    pause = f"import os, time\nif os.path.exists({str(slow)!r}): time.sleep(0.05)"
    repo.start({"agent.py": AGENT.replace("return", f"exec({pause!r}); return")})
    repo.write({"prompt.txt": BAD})
    before = contents(repo.path / ".git")
    process = forked.Process("pytest", "--against=main", "--seeds=2", cwd=repo.path)
    saved = repo.path / "convergence-results/trials.jsonl"
    wait_until(lambda: saved.exists() and saved.read_text().count("\n") > 3)
    process.send_signal(signal.SIGKILL)
    process.wait()
    slow.unlink()
    assert contents(repo.path / ".git") == before
    run = repo.run("--against main --resume")
    assert is_blocked(run)
    assert run.report["trials"]["reused"] > 3


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--against mian", "Did you mean `main`?"),
        ("--against=", "needs a branch"),
        ("--against main --arms a,b", "Name one in --arms"),
        ("--against main --pdb", "pdb"),
        (f"--against main {XDIST} --tx popen//id=x --dist load", "Use --jobs"),
    ],
)
def test_a_mistake_gets_its_cure(repo, options, cure):
    repo.start()
    run = repo.project.run(f"shop {options}")
    assert (run.code, cure in run.output) == (4, True)


def test_outside_a_repository_or_in_another_user_s_it_says_which(repo, monkeypatch):
    repo.project.eval("pass")
    assert "git init" in repo.project.run("test_eval.py --against main").output
    repo.start()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert "safe.directory" in repo.project.run("shop --against main").output


def test_saved_trials_of_one_arm_do_not_serve_another(repo):
    by_name = EVAL.replace("agent.answers(n)", "n < {'small': 3, 'large': 12}[trial.arm]")
    repo.start({"evals/test_it.py": by_name, "convergence.yaml": "arms: {small: , large: }"})
    repo.run("--against main --arms small --convergence-out saved")
    run = repo.run("--against main --arms large --baseline saved")
    assert pass_rates(run) == [1, 1] and not any(trial.get("reused") for trial in run.trials)
    assert "`--arms`" in repo.run("--against main --arms small --resume").output
