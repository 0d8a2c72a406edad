import json
import shutil

import pytest

from tests.support import ROOT


@pytest.fixture
def run_example(pytester):
    """Run a copy of an example from the folder above it. Gives pytest's result and the report."""

    def run(name, *options):
        ignored = shutil.ignore_patterns("convergence-results", "__pycache__", ".*")
        folder = shutil.copytree(ROOT / "examples" / name, pytester.path / name, ignore=ignored)
        result = pytester.runpytest(name, "-p", "no:randomly", *options)
        report = folder / "convergence-results" / "report.json"
        return result, json.loads(report.read_bytes()) if report.exists() else None

    return run
