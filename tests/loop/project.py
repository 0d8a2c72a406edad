"""A small git project for a loop to work on, and ways to look at what the loop did."""

import json
import shlex
import subprocess
import sys
import time

import yaml

from tests.loop.quick_eval import QUICK_EVAL

PYTHON = shlex.quote(sys.executable)
PYTEST = f"{PYTHON} -m pytest -q"
TASKS = [{"id": f"q{n:02}", "n": n, "slice": "odd" if n % 2 else "even"} for n in range(60)]
for task in TASKS[::3]:
    task.update(id=f"unseen{task['n']:02}", heldout=True)

# The system answers every task below LEVEL, so raising it is a real gain on both sides.
SYSTEM = """\
LEVEL = 15


def answer(task, seed):
    return {"passed": task["n"] < LEVEL}
"""
PYTEST_EVAL = """\
import pytest
import system


@pytest.mark.convergence(tasks="tasks.json")
def test_answer(task, seed):
    assert system.answer(task, seed)["passed"], f"no answer to {task['id']}"
"""


class Project:
    def __init__(self, path):
        self.path = path
        self.outside = path.parent  # for the notes that test commands leave
        self.folder = path / "convergence-results" / "loop" / "loop"
        path.mkdir()
        self.git("init", "-q", "-b", "main", "--template=")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "maintenance.auto=false", *arguments]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(content)

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change the project")

    def with_rubric(self, files=(), **config):
        """By default the work is done once notes.txt holds both `alpha` and `beta`."""
        rubric = {word: f"grep -q {word} notes.txt" for word in ("alpha", "beta")}
        config = {"goal": "Finish the notes.", "paths": ["notes.txt"], "rubric": rubric, **config}
        text = yaml.safe_dump(config, sort_keys=False)
        self.commit({"notes.txt": "start\n", "loop.yaml": text, **dict(files)})

    def with_eval(self, files=(), **config):
        config = {"goal": "Answer more.", "paths": ["system.py"], "eval": QUICK_EVAL, **config}
        own = {"system.py": SYSTEM, "tasks.json": json.dumps(TASKS), "test_system.py": PYTEST_EVAL}
        text = yaml.safe_dump(config, sort_keys=False)
        self.commit({**own, "convergence.yaml": "seeds: 1\n", "loop.yaml": text, **dict(files)})

    @property
    def state(self):
        return json.loads((self.folder / "state.json").read_text())

    @property
    def rounds(self):
        return [json.loads(line) for line in (self.folder / "log.jsonl").read_text().splitlines()]

    @property
    def outcomes(self):
        return [each["outcome"] for each in self.rounds]

    @property
    def looks(self):
        return [(each["round"], each["certified"]) for each in self.state["looks"]]

    @property
    def history(self):
        lines = (self.path / "convergence-results" / "history.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    @property
    def evals(self):
        """What each run of the stand-in eval was asked for."""
        return [
            json.loads(line) for line in (self.outside / "evals.jsonl").read_text().splitlines()
        ]

    @property
    def branches(self):
        return self.git("branch", "--list", "convergence/*", "--format=%(refname:short)").split()

    def kept(self, name):
        return self.git("show", f"{self.state['branch']}:{name}")

    def unconfirmed(self, name):
        return self.git("show", f"convergence/loop-unconfirmed:{name}")

    def brief(self, number, role="improve"):
        return (self.folder / "rounds" / f"{number:03}" / f"{role}.brief.md").read_text()

    def checkout(self):
        """All that the user would notice a change in."""
        files = {
            path: path.read_bytes()
            for path in self.path.rglob("*")
            if path.is_file() and not {".git", "convergence-results"} & set(path.parts)
        }
        index = (self.path / ".git" / "index").read_bytes()
        status = self.git("--no-optional-locks", "status", "--porcelain", "--branch")
        return files, index, status, self.git("rev-parse", "HEAD"), self.git("worktree", "list")


def by_round(*commands):
    """A command that runs the first of these in round 1, and so on. The last one repeats."""
    *firsts, last = commands
    cases = "".join(f"{number}) {command};; " for number, command in enumerate(firsts, 1))
    return f'case "$CONVERGENCE_ROUND" in {cases}*) {last};; esac'


def add(words):
    return f'echo "{words}" >> notes.txt'


def set_level(level):
    return f"echo LEVEL = {level} >> system.py"


def says(**answer):
    return f"echo {shlex.quote(json.dumps(answer))}"


def running(pid):
    """Whether a process is alive. One that only waits to be reaped is not."""
    found = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return found.stdout.strip()[:1] not in ("", "Z")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
