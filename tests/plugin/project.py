"""A user's project in a temporary folder, and real runs of pytest in it."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests import forked, warm_pytest

XDIST = "-p xdist.plugin"
# The three ways to run trials, for tests of what must hold in each.
WAYS = {"serial": "", "jobs": "--jobs 3", "xdist": f"{XDIST} -n 1"}
# The same, where it matters that trials run at once. A worker of xdist is slow to start.
AT_ONCE = WAYS | {"xdist": f"{XDIST} -n 2"}


class Run:
    def __init__(self, outcome, out):
        self.code = outcome.ret
        self.output = f"{outcome.stdout}\n{outcome.stderr}"
        self.outcome = outcome
        self.trials = read_trials(out)
        self.report = read_report(out)

    @property
    def counts(self):
        return self.outcome.parseoutcomes()

    @property
    def comparison(self):
        return self.report["comparisons"][0]

    @property
    def verdict(self):
        return self.report["verdict"]

    @property
    def failures(self):
        """The reasons of the failed gates, as one text."""
        return "\n".join(gate["reason"] for gate in self.report["gates"] if not gate["passed"])

    def endings(self, arm=None):
        """The set of outcomes, each with its message."""
        chosen = (t for t in self.trials if arm in (None, t["arm"]))
        return {(trial["outcome"], trial.get("message")) for trial in chosen}


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self.out = self.path / "convergence-results"

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text), encoding="utf-8")
        return file

    def eval(self, body, *, tasks=8, fixtures="", head="", kind="def", name="test_eval.py"):
        """An eval over the tasks 0, 1, ..., whose body sees `n`, `arm`, `seed` and `trial`."""
        return self.write(
            name,
            "import os, time\nimport pytest\n"
            f"{textwrap.dedent(head)}\n"
            "@pytest.mark.convergence\n"
            f"@pytest.mark.parametrize('n', range({tasks}))\n"
            f"{kind} test_it(n, arm, seed, trial, {fixtures}):\n"
            + textwrap.indent(textwrap.dedent(body).strip(), "    ")
            + "\n",
        )

    def run(self, arguments="--arms a,b", *, process=False, out=""):
        """Run pytest: in this process, unless asked otherwise or it starts workers."""
        words = shlex.split(arguments)
        out = self.path / out if out else self.out
        if process or {"--jobs", "-n", "--overlap"} & set(words):
            return Run(run_pytest(*words), out)
        return Run(self.pytester.runpytest_inprocess(*words, no_reraise_ctrlc=True), out)

    def start(self, arguments, stdout=None, **variables):
        env = os.environ | {"PYTHONPATH": self.path} | variables
        if stdout is None:
            return forked.Process("pytest", *shlex.split(arguments), env=env)
        command = [sys.executable, "-m", "pytest", *shlex.split(arguments)]
        return subprocess.Popen(command, env=env, stdout=stdout)

    def report(self):
        return read_report(self.out)

    def log(self, name="calls.log"):
        file = self.path / name
        return file.read_text().splitlines() if file.exists() else []


def run_pytest(*arguments):
    """`runpytest_subprocess`, in a forked process."""
    path = os.pathsep.join([str(Path.cwd()), os.environ.get("PYTHONPATH", "")])
    done = warm_pytest.run(*arguments, env=os.environ | {"PYTHONPATH": path})
    print(done.stdout, done.stderr)
    lines = done.stdout.splitlines(), done.stderr.splitlines()
    return pytest.RunResult(done.returncode, *lines, duration=0)


# For the head of an eval: `log(...)` appends a line that `Project.log` reads.
LOG = """
def log(*words):
    with open("calls.log", "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")
"""


# For the head of an eval in a process of its own: code that is stuck is given up sooner.
IMPATIENT = """
from pytest_convergence.plugin.execute import awaiting, timeouts
timeouts.GRACE_SECONDS, awaiting.CANCEL_SECONDS = 0.3, 0.1
"""


def read_report(out):
    file = out / "report.json"
    return json.loads(file.read_text("utf-8")) if file.exists() else None


def read_trials(out):
    file = out / "trials.jsonl"
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines]


def statistics(report):
    """The part of a report that depends on the trials alone."""
    return {key: report[key] for key in ("passed", "verdict", "comparisons", "signals", "gates")}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
