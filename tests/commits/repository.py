"""A project in a real git repository, whose system answers as well as its prompt says."""

import os
import shlex
import subprocess
import textwrap
from pathlib import Path
from types import SimpleNamespace

from tests import forked, warm_pytest
from tests.plugin.project import Run

AGENT = """
    from pathlib import Path
    def answers(n):
        return n < int((Path(__file__).parent / "prompt.txt").read_text())
    """
EVAL = """
    import pytest, agent
    @pytest.mark.convergence
    @pytest.mark.parametrize("n", range(12))
    def test_it(n, trial):
        trial.record(model=agent.__file__)
        assert agent.answers(n)
    """
GOOD, BAD = "12", "3"


def git(cwd, *arguments):
    command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, check=True, capture_output=True, text=True
    ).stdout.strip()


class Repository:
    def __init__(self, project):
        self.project, self.path = project, project.path / "shop"
        self.cache = Path(os.environ["XDG_CACHE_HOME"], "pytest-convergence", "commits")
        self.path.mkdir()
        self.git("init", "-b", "main")

    def git(self, *arguments):
        return git(self.path, *arguments)

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text))

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def start(self, more=None):
        """The usual project on main, and a branch from it."""
        files = {"agent.py": AGENT, "prompt.txt": GOOD, "evals/test_it.py": EVAL}
        commit = self.commit(files | {"pytest.ini": "[pytest]\npythonpath = ."} | (more or {}))
        self.git("checkout", "-b", "change")
        return commit

    def run(self, arguments="--against main", *, cwd=None, python=None, fresh=False, **variables):
        """As the `pytest` command would, which does not put its folder on the search path.

        The control is a fresh Python with `fresh`. Given a `python`, both sides are.
        """
        cwd, words = cwd or self.path, ["--seeds=2", *shlex.split(arguments)]
        options = {"cwd": cwd, "env": os.environ | variables}
        if python:
            boot = "import sys; del sys.path[0]; import pytest; sys.exit(pytest.main())"
            command = [python, "-c", boot, *words]
            done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        elif fresh:
            done = forked.run("pytest", *words, **options)
        else:
            done = warm_pytest.run(*words, **options)
        print(done.stdout, done.stderr)
        outcome = SimpleNamespace(ret=done.returncode, stdout=done.stdout, stderr=done.stderr)
        return Run(outcome, cwd / "convergence-results")

    def checkouts(self):
        return sorted(self.cache.glob("*/tree"))


def pass_rates(run):
    """The control's and the candidate's, on the planned seeds."""
    rates = []
    for arm in run.report["run"]["arms"]:
        passed = [t["passed"] for t in run.trials if t["arm"] == arm and t["seed"] <= 2]
        rates.append(sum(passed) / len(passed))
    return rates


def refusal(run):
    assert (run.code, run.report) == (4, None)
    return run.output


def against(run):
    return run.report["run"]["against"]


def is_blocked(run):
    return (run.code, pass_rates(run)) == (1, [1, 0.25])


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
