"""What the looks showed. Only here do held-out figures appear, and only for the user."""

from __future__ import annotations

import os
from collections.abc import Iterator

from pytest_convergence.loop.evals.suite import Suite
from pytest_convergence.report.cells import metric_name
from pytest_convergence.report.console import table_lines
from pytest_convergence.report.details.tables import Measure, estimate_table
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.store.folder import read_result


def look_lines(suite: Suite, *, color: bool) -> Iterator[str]:
    """The latest look, and the one that certified the branch, whose report becomes the loop's."""
    state, primary = suite.state, suite.primary
    shown = {look.run: look for look in (state.certified, *state.looks[-1:]) if look and look.run}
    for name, look in shown.items():
        comparison = read_result(suite.saved(name).path).comparisons[0]
        split = comparison.heldout
        sides = [
            Measure("visible", primary, split.visible if split else comparison.metrics[primary])
        ]
        if split and split.heldout:
            sides.append(Measure("held-out", primary, split.heldout))
        yield f"Round {look.round}, {'certified' if look.certified else 'not certified'}:"
        table = estimate_table(metric_name(primary), sides, comparison, tasks=True)
        yield from table_lines(table, color=color)
    if shown:
        suite.saved(next(iter(shown))).show_as_newest()
        report = suite.workspace.folder.path / "report.html"
        yield terminal_line(f"Report: {os.path.relpath(report)}")
