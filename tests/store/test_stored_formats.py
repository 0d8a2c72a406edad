"""A run that release 0.1.0 saved. Never regenerate it: a later format gets a sample of its own."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from pytest_convergence.cli.main import main
from pytest_convergence.store.folder import RunFolder, read_result

SAMPLE = Path(__file__).with_name("format_1")


def holds(opened, stored):
    """Whether everything that was stored is still there. Later releases may add keys."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def test_the_run_opens_whole():
    folder = RunFolder.open(SAMPLE)
    opened = {"format": 1, "run": folder.run, "settings": folder.settings, "tasks": folder.tasks}
    assert holds(as_json(opened), json.loads((SAMPLE / "run.json").read_bytes()))
    trials = [as_json(folder.journal.load(trial)) for trial in folder.journal.trials]
    stored = list(map(json.loads, (SAMPLE / "trials.jsonl").read_bytes().splitlines()))
    assert holds([trial | trial["metrics"] for trial in trials], stored)
    assert {trial["outcome"] for trial in stored} == {"passed", "missed", "errored", "void"}


def test_the_report_opens_whole():
    assert holds(read_result(SAMPLE).to_dict(), json.loads((SAMPLE / "report.json").read_bytes()))


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(SAMPLE, tmp_path / "saved")


@pytest.mark.parametrize("command", ["report", "compare"])
def test_it_is_drawn_and_gated_again(saved, command, capsys):
    assert main([command, str(saved)]) == 1
    assert "größe" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["run.json", "report.json"])
def test_a_newer_format_is_refused(saved, name, capsys):
    (saved / name).write_text(json.dumps(json.loads((saved / name).read_bytes()) | {"format": 3}))
    assert main(["report", str(saved)]) == 2
    assert "Upgrade pytest-convergence" in capsys.readouterr().err
