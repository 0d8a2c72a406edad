import json

import pytest

EVAL = """
import os
from pathlib import Path

import pytest
import system

@pytest.mark.convergence(tasks="tasks.json")
def test_task(task, arm, seed, trial):
    with Path(os.environ["CALLS"]).open("a") as log:
        print(task["id"], arm, seed, file=log)
    trial.record(cost_usd=0.01, model=system.MODEL)
    assert task["level"] < (system.SKILL if arm != "better" else 99)
"""


class Project:
    """A small eval whose calls can be counted."""

    def __init__(self, pytester, calls):
        self.pytester, self.path, self._calls = pytester, pytester.path, calls
        pytester.makepyfile(test_eval=EVAL)
        pytester.syspathinsert()
        self.set_system(skill=5)
        self.set_tasks({f"t{level}": level for level in range(12)})

    def set_system(self, skill, model="small"):
        self.pytester.makepyfile(system=f"SKILL = {skill}\nMODEL = {model!r}")

    def set_tasks(self, levels):
        entries = [{"id": name, "level": level} for name, level in levels.items()]
        (self.path / "tasks.json").write_text(json.dumps(entries))

    def run(self, *args):
        self._calls.write_text("")
        return self.pytester.runpytest("-q", *args)

    @property
    def calls(self):
        """The (task, arm, seed) of each trial that the last run paid for."""
        return [tuple(line.split()) for line in self._calls.read_text().splitlines()]

    def report(self, out="convergence-results"):
        return json.loads((self.path / out / "report.json").read_bytes())


@pytest.fixture
def project(pytester, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return Project(pytester, tmp_path / "calls")
