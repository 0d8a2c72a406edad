"""What every HTML page shares: one offline file, with its styles and script inside it."""

from __future__ import annotations

import hashlib
from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from pytest_convergence.report.cells import Badge
from pytest_convergence.report.escape import html_text, terminal_line
from pytest_convergence.text import quoted

TEMPLATES = Path(__file__).with_name("templates")


def render_page(template: Path, /, scripts: Sequence[str] = (), **context: object) -> str:
    """Fill a template that extends base.html, giving it a `title`.

    The .css file of the template's name goes into the page, and so do the `scripts` beside it. In
    a template, the filter `sentence` shows a sentence or a badge, and `table` a `DisplayTable`,
    with `links` for the cells that have an address.
    """
    styles = _joined([TEMPLATES / "base.css", template.with_suffix(".css")])
    script = _joined(map(template.with_name, scripts))
    return (
        _environment(template.parent)
        .get_template(template.name)
        .render(
            styles=Markup(styles),
            script=Markup(script),
            script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **context,
        )
    )


@cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # folding constants costs more than one rendering gains by it
    )
    environment.filters.update(sentence=_sentence, quoted=quoted, line=terminal_line)
    environment.filters["table"] = lambda table, links=None: Markup(
        environment.get_template("table.html").render(table=table, links=links or {})
    )
    return environment


def _sentence(text: str) -> Markup:
    if isinstance(text, Badge):
        return Markup(f'<span class="badge {text.tone}">{html_text(text)}</span>')
    return Markup(html_text(text))


def _joined(files: Iterable[Path]) -> str:
    return "".join(file.read_text("utf-8") for file in files)
