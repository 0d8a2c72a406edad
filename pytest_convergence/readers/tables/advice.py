"""What to tell someone whose file lacks a column: only options that would work on it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pytest_convergence.readers.parsing.cells import is_blank, is_flag, is_value
from pytest_convergence.readers.parsing.files import at_path, leaves
from pytest_convergence.readers.tables.columns import OUTCOMES, Batch
from pytest_convergence.readers.tables.repeats import names_repeats
from pytest_convergence.text import listed

OWN_READER = "Export one row for each trial as CSV, or add a `pytest_convergence_read` hook."
_ROWS_SEEN = 50
_MOST_LISTED = 30


def for_task(batch: Batch) -> str:
    named = {title: set(cells) for title, cells in flat(batch) if all(map(_is_name, cells))}
    titles = [title for title, names in named.items() if names != {0}]  # as `trial` often is
    if not titles:
        return OWN_READER
    return f"Say which one it is with --column task=NAME: {listed(titles, _MOST_LISTED)}."


def for_marks(batch: Batch, taken: Collection[str], *, has_arms: bool) -> str:
    """`taken` are the titles that stand for something else."""
    judged = {
        title: [cell for cell in cells if str(cell).strip().lower() not in OUTCOMES]
        for title, cells in flat(batch)
        if not (title in taken or names_repeats(title) or all(map(is_blank, cells)))
    }
    flags = [t for t, cells in judged.items() if all(map(is_flag, cells))]
    marks = [t for t, cells in judged.items() if all(is_value(str(c)) for c in cells)]
    ways = []
    if flags:
        ways.append(f"Say which it is with --column passed=NAME: {listed(flags, _MOST_LISTED)}.")
    if scores := [title for title in marks if title not in flags]:
        ways.append(f"For a score, give --column score=NAME: {listed(scores, _MOST_LISTED)}.")
    if sum(title in batch.cells for title in marks) > 1 and not has_arms:
        ways.append("If each arm has a column, name those with --arms, the control first.")
    return " ".join(ways) or OWN_READER


def for_rows(document: dict[str, Any]) -> str:
    """For JSON that is no list of rows."""
    paths = [path for path, value in leaves(document) if _is_rows(value)]
    if not paths:
        return OWN_READER
    return (
        f"If a list in it has a row for each trial, name it with --rows: {listed(paths, 20)}. "
        "Then --column FIELD=NAME reads a field from a key, which may be nested: a.b."
    )


def flat(batch: Batch) -> Iterator[tuple[str, Sequence[Any]]]:
    """The first cells of each column, and of each dotted path into one that holds mappings."""
    for title, column in batch.cells.items():
        cells = column[:_ROWS_SEEN]
        paths = dict.fromkeys(
            p for cell in cells if isinstance(cell, dict) for p, _ in leaves(cell)
        )
        if not paths:
            yield title, cells
        for path in paths:
            yield f"{title}.{path}", [at_path(cell, path) for cell in cells]


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _is_name(cell: Any) -> bool:
    return cell not in (None, "") and not isinstance(cell, list | dict | bool | float)
