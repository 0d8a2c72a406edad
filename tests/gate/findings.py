"""Ways to look at what the gate found."""

from pytest_convergence.model.rows import trials_from_rows
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import settings_from
from tests.schedule.runs import gate_passes


def failures(result):
    """The kinds of the findings that fail a gate."""
    return {found.kind for gate in result.gates for found in gate.findings if found.fails}


def finding(result, kind):
    return next(found for gate in result.gates for found in gate.findings if found.kind == kind)


def passes(rows, **settings):
    """`compare(rows, control="a", **settings).passed`, without the figures of a report."""
    run = Run(arms=("a", "b"))
    return gate_passes(list(trials_from_rows(rows)), settings_from(settings, "test"), run)
