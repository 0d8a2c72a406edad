import csv
import json

import pytest

from pytest_convergence.cli.main import main


@pytest.fixture(autouse=True)
def in_empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pilot(tmp_path):
    """Save rows as a table, and give its name."""

    def save(rows):
        with (tmp_path / "pilot.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}))
            writer.writeheader()
            writer.writerows(rows)
        return "pilot.csv"

    return save


@pytest.fixture
def shown(capsys):
    """What the command prints for these arguments."""

    def run(arguments):
        assert main(["plan", *arguments.split()]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def plan(shown):
    return lambda arguments: json.loads(shown(f"{arguments} --json"))
