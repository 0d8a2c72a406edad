"""The three files that a result is written as."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from pytest_convergence.model.result import Result
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.markdown import render_markdown

if TYPE_CHECKING:
    from pytest_convergence.store.folder import RunFolder

FORMATS = ("json", "md", "html")


def render(
    name: str, result: Result, folder: RunFolder | None, *, max_bytes: int | None = None
) -> bytes:
    """The report in one of FORMATS. Without the run's folder, the page has no outputs."""
    if name == "json":
        return inert_json(msgspec.json.encode(result)) + b"\n"
    if name == "md":
        return render_markdown(result, max_bytes=max_bytes).encode()
    from pytest_convergence.report.html.page import render_html

    return render_html(result, folder.journal if folder else None)
