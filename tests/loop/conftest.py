import sys
import tempfile
from typing import NamedTuple

import pytest

from pytest_convergence.cli.main import main
from tests.loop import quick_eval
from tests.loop.project import Project


class Ran(NamedTuple):
    code: int
    output: str

    @property
    def last(self):
        return self.output.splitlines()[-1]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty repository as the working folder. Trees are made under `scratch`, beside it."""
    made = Project(tmp_path / "project")
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(made.path)
    monkeypatch.setenv("OUTSIDE", str(tmp_path))
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr("pytest_convergence.loop.running.slot.run_command", quick_eval.run_command)
    return made


@pytest.fixture
def loop(capsys):
    def run(*arguments):
        code = main(["loop", *arguments])
        return Ran(code, "".join(capsys.readouterr()))

    return run
