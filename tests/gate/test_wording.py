"""The sentences of findings that few runs have."""

import pytest
from msgspec.structs import replace

from pytest_convergence.model.result import Finding
from pytest_convergence.report.wording.fresh_seeds import CONFIRMATION, MARGIN
from pytest_convergence.report.wording.integrity import NOTES, PROBLEMS
from pytest_convergence.report.wording.result import explain
from pytest_convergence.report.wording.rules import RULES
from tests.schedule.runs import drive, suite


@pytest.fixture(scope="module")
def result():
    """A run with a baseline and a confirmed break, which some sentences refer to."""
    return drive(
        suite(20), lambda key: key[:2] != ("3", "candidate"), baseline=True, gate="no-regression"
    ).result


def test_every_kind_of_finding_has_a_sentence(result):
    figures = {"observed": 0.2, "control": 0.5, "threshold": 0.1, "level": 0.05, "count": 1}
    found = Finding(
        kind="", arm="candidate", subject="own", tasks=("3",), detail="It is so.", **figures
    )
    for kind in {*PROBLEMS, *NOTES, *RULES, *CONFIRMATION, *MARGIN}:
        wording = explain(replace(found, kind=kind), result)
        assert wording.why.endswith("."), kind
        assert "None" not in wording.in_full + wording.title, kind
