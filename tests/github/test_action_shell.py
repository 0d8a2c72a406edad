"""The action's own shell steps, unchanged, with real environments that pip fills."""

import shutil
import subprocess
import sys

from tests.commits.environments import make_environments_quickly
from tests.github.project import BROKEN, FILES, GOOD
from tests.github.runner import REPOSITORY, Runner

PACKAGE = """
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"

[project]
name = "app"
version = "1"
description = "The system under test"
"""


def test_a_regression_in_an_editable_src_layout_is_blocked(project, github, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_PLUGINS")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # pip reads this as: do not compile
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # and this as: do not isolate
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    # As the workflow from `convergence init` does, take the action out of the package.
    pip = [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, REPOSITORY], check=True)
    [wheel] = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "fetched", "zip")
    action = tmp_path / "fetched/pytest_convergence"
    assert (action / "action.yml").read_text() == (REPOSITORY / "action.yml").read_text()
    make_environments_quickly(tmp_path, monkeypatch, borrow=True)
    runner = Runner(tmp_path)
    install = f'pip install -e "{project.workspace}"'

    project.push(FILES | {"app.py": None, "src/app.py": GOOD, "pyproject.toml": PACKAGE})
    project.propose({"src/app.py": BROKEN})
    blocked = runner.run(action, source=str(wheel), install=install)
    assert (blocked.green, blocked.passed, blocked.verdict) == (False, "false", "worse")
    assert len(github.bodies()) == 1
    uploaded = {path.name for path in runner.artifacts["convergence-default"].iterdir()}
    assert {"report.html", "report.json", "trials.jsonl"} <= uploaded
