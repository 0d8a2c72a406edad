"""The three files that a result is written as."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from pytest_convergence.model.result import Result
from pytest_convergence.report.content import Content
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.markdown import markdown_of

if TYPE_CHECKING:
    from pytest_convergence.store.folder import RunFolder

FORMATS = ("json", "md", "html")


def render(
    names: Iterable[str], result: Result, folder: RunFolder | None, *, max_bytes: int | None = None
) -> Iterator[bytes]:
    """The report in each of these FORMATS. Without the run's folder, the page has no outputs."""
    content = Content(result)
    for name in names:
        if name == "json":
            yield inert_json(msgspec.json.encode(result)) + b"\n"
        elif name == "md":
            yield markdown_of(content, max_bytes=max_bytes).encode()
        else:
            from pytest_convergence.report.html.page import render_html

            yield render_html(content, folder.journal if folder else None)
