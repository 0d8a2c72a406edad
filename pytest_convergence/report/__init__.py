"""A finished result, shown: in the terminal, as markdown, as a page and as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_convergence.model.result import Result
    from pytest_convergence.store.folder import RunFolder


def write_reports(result: Result, folder: RunFolder) -> None:
    """Write report.json, report.md and report.html into the run's folder."""
    # Imported here, so that using an escaper does not load every renderer.
    from pytest_convergence.report.formats import FORMATS, render
    from pytest_convergence.store.files import write_whole

    for name, content in zip(FORMATS, render(FORMATS, result, folder), strict=True):
        write_whole(folder.path / f"report.{name}", content)
