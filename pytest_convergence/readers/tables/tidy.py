"""Trials from a table with one row for each, and what to advise where a column is lacking."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import FIELDS, OPTIONAL_FIELDS, trials_from_columns
from pytest_convergence.readers.parsing.cells import is_blank, is_flag, is_value
from pytest_convergence.readers.parsing.files import at_path, leaves
from pytest_convergence.readers.tables import failures, layouts, repeats
from pytest_convergence.readers.tables.columns import OUTCOMES, take_outcomes
from pytest_convergence.readers.tables.table import Table, title_key
from pytest_convergence.text import listed, quoted

OWN_READER = "Export one row for each trial as CSV, or add a `pytest_convergence_read` hook."
# Beside a score, one of these would pass for a metric that gates nothing, and hide every miss.
_PASS_MARKS = {"pass", "success", "correct", "iscorrect", "resolved", "isresolved", "solved"}
_ROWS_FOR_ADVICE = 50
_MOST_LISTED = 30


def read(table: Table) -> None:
    """Give the table's source its trials, and a note on each column that is left out."""
    source = table.source
    if not table.places:
        return
    for title in source.choices.columns.values():
        table.need(title, list(_flat_sample(table)))
    if not table.of_field("task"):
        raise table.refusal(f"there is no column `task`. {_advice_on_tasks(table)}")
    in_order, votes = list(table.columns), False
    if not _has_marks(table):
        votes = layouts.unfold_winners(table)
        if not votes and not layouts.unfold_arms(table):
            raise table.refusal(f"there is no column `passed`. {_advice_on_marks(table)}")
    if not table.of_field("arm"):
        table.put("arm", [source.arm] * len(table.places))
    for column in table.columns.values():
        if column.field in ("task", "arm") and not all(column.values):
            raise table.refusal(
                f"`{column.field}` has no value. Fill it in, or remove the row if it is no trial.",
                row=list(map(bool, column.values)).index(False),
            )
    repeats.number(table, votes=votes)

    errors = failures.take_columns(table)
    values, unread = _values(table)
    if str in set(map(type, values.get("passed", ()))):
        values["passed"], values["outcome"] = take_outcomes(values["passed"], values.get("outcome"))
    unread += [each.title for each in errors if not failures.mark(each, values, source.notes)]
    source.take(trials_from_columns(values, primary=source.settings.primary), table.places)

    for field in OPTIONAL_FIELDS:
        if (given := table.of_field(field)) and not any(getattr(t, field) for t in source.trials):
            unread.append(given.title)
    # A mapping that --column reaches into is read, if only in part.
    reached = {title.partition(".")[0] for title in source.choices.columns.values()}
    if titles := [title for title in in_order if title in unread and title not in reached]:
        source.notes.append(f"Columns that are left out: {listed(titles, 20)}.")


def _has_marks(table: Table) -> bool:
    fields = {column.field for column in table.columns.values()}
    return bool(fields & {"passed", "outcome"}) or (
        bool(fields & {"score", "scores", table.source.settings.primary})
        and not any(title_key(field) in _PASS_MARKS for field in fields - table.required)
    )


def _values(table: Table) -> tuple[dict[str, list[Any]], list[str]]:
    """The values of each field and metric, and the titles of the columns that give neither."""
    values, unread = {}, []
    for column in table.columns.values():
        if column.field and (first := table.of_field(column.field)) and first is not column:
            raise InputError(
                f"{table.source.path}: {quoted(first.title)} and {quoted(column.title)} both give "
                f"{quoted(column.field)}. Keep one spelling."
            )
        try:
            if not column.field:
                unread.append(column.title)
            elif column.field in FIELDS:
                values[column.field] = column.values
            else:
                values[column.field] = table.read_as(column, column.field)
        except InputError:
            text = next((cell for cell in column.values if not is_value(str(cell))), None)
            if text is None or column.field in table.required:
                raise
            if _is_mostly_numbers(column.values[:1000]):
                table.source.notes.append(
                    f"The column {quoted(column.title)} is left out, since not all of it is "
                    f"numbers: it holds {quoted(text, 40)}."
                )
            else:
                unread.append(column.title)
        column.values = []  # to make room for the trials
    return values, unread


def _is_mostly_numbers(cells: Sequence[Any]) -> bool:
    texts = {str(cell) for cell in cells if not is_blank(cell)}
    return 2 * sum(map(is_value, texts)) >= len(texts) > 0


def _flat_sample(table: Table) -> dict[str, Sequence[Any]]:
    """The first cells of each column, and of each dotted path into one that holds mappings."""
    flat: dict[str, Sequence[Any]] = {}
    for title, column in table.sample.items():
        cells = column[:_ROWS_FOR_ADVICE]
        paths = dict.fromkeys(p for cell in cells if type(cell) is dict for p, _ in leaves(cell))
        nested = {f"{title}.{path}": [at_path(cell, path) for cell in cells] for path in paths}
        flat.update(nested or [(title, cells)])
    return flat


def _advice_on_tasks(table: Table) -> str:
    titles = [
        title
        for title, cells in _flat_sample(table).items()
        if all(type(cell) in (str, int) and cell != "" for cell in cells)
        and any(cells)  # `trial` is often 0 throughout
    ]
    advice = f"Say which one it is with --column task=NAME: {listed(titles, _MOST_LISTED)}."
    return advice if titles else OWN_READER


def _advice_on_marks(table: Table) -> str:
    """Only options that would work on this file."""
    taken = [title for title, c in table.columns.items() if c.field in FIELDS - {"score"}]
    judged = {
        title: [cell for cell in cells if str(cell).strip().lower() not in OUTCOMES]
        for title, cells in _flat_sample(table).items()
        if not (title in taken or repeats.is_id(title) or all(map(is_blank, cells)))
    }
    flags = [title for title, cells in judged.items() if all(map(is_flag, cells))]
    marks = [title for title, cells in judged.items() if all(is_value(str(c)) for c in cells)]
    ways = []
    if flags:
        ways.append(f"Say which it is with --column passed=NAME: {listed(flags, _MOST_LISTED)}.")
    if scores := [title for title in marks if title not in flags]:
        ways.append(f"For a score, give --column score=NAME: {listed(scores, _MOST_LISTED)}.")
    if sum(title in table.columns for title in marks) > 1 and not table.of_field("arm"):
        ways.append("If each arm has a column, name those with --arms, the control first.")
    return " ".join(ways) or OWN_READER
