"""Results with one row for each trial, from a table, from JSON or from the user's own reader.

Rows are taken in batches and converted a column at a time, which is several times quicker.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import FIELDS, batches, trials_from_columns
from pytest_convergence.model.trials import BUILT_IN_FLAGS
from pytest_convergence.readers.cells import column_key
from pytest_convergence.readers.columns import Column
from pytest_convergence.readers.files import Located, Place, where
from pytest_convergence.readers.source import Choices, Source
from pytest_convergence.readers.table import MAX_COLUMNS, DelimitedFile
from pytest_convergence.text import encodable, listed, quoted, suggestion

# Beside a score, one of these would pass for a metric that gates nothing, and hide every miss.
_PASS_MARKS = {"pass", "success", "correct", "iscorrect", "resolved", "solved"}


def read_table(source: Source, choices: Choices) -> None:
    table = DelimitedFile(
        source.path, ["task", "arm", "seed", "passed", "score", *choices.columns.values()]
    )
    reader = _Reader(source, choices)
    columns = [
        reader.column(title, own_name, table.decimal)
        for title, own_name in zip(table.names, table.columns, strict=True)
    ]
    reader.check_header(table.header_line)
    for batch in batches(table.rows()):
        lines, rows = zip(*batch, strict=True)
        reader.add(lines, zip(columns, zip(*rows, strict=True), strict=True), Column.of_texts)
    reader.drop_text_columns()


def read_records(source: Source, records: Iterable[Located], choices: Choices) -> None:
    reader = _Reader(source, choices)
    for batch in batches(records):
        places, rows = zip(*batch, strict=True)
        if new := set().union(*rows) - reader.columns.keys():
            for title in filter(new.__contains__, dict.fromkeys(chain.from_iterable(rows))):
                reader.column(title, encodable(title), ".")
        reader.check_header(places[0])
        columns = ((c, list(map(dict.get, rows, repeat(t)))) for t, c in reader.columns.items())
        reader.add(places, columns, Column.of_json)
    reader.drop_text_columns()


class _Reader:
    """Adds a file's rows to its source, under our names for the columns."""

    def __init__(self, source: Source, choices: Choices) -> None:
        self.source = source
        self.columns: dict[str, Column] = {}
        settings = source.settings
        self._required = {*settings.metrics, *choices.columns, settings.primary or "passed"}
        ours = {_key(name): name for name in (*self._required, *BUILT_IN_FLAGS, *FIELDS)}
        # A column that bears our name for a field gives way to the one chosen for it.
        self._fields = ours | {_key(field): "" for field in choices.columns}
        self._fields |= {_key(title): ours[_key(field)] for field, title in choices.columns.items()}
        self._chosen = list(choices.columns.values())

    def column(self, title: str, own_name: str, decimal: str | None) -> Column:
        field = self._fields.get(_key(title), own_name)
        for other in self.columns.values() if field else ():
            if other.field == field:
                raise InputError(
                    f"{self.source.path}: {quoted(other.title)} and {quoted(title)} both give "
                    f"{quoted(field)}. Keep one spelling."
                )
        if len(self.columns) > MAX_COLUMNS:
            raise InputError(f"{self.source.path} has over {MAX_COLUMNS:,} fields. Remove some.")
        self.columns[title] = Column(title, field, decimal, required=field in self._required)
        return self.columns[title]

    def check_header(self, place: Place) -> None:
        if self.source.trials:
            return
        here, titles = where(self.source.path, place), [title for title in self.columns if title]
        for title in self._chosen:
            if _key(title) not in map(_key, titles):
                hint = suggestion(title, titles)
                raise InputError(f"{here}: there is no column {quoted(title)}. {hint}")
        fields = {column.field for column in self.columns.values()}
        marks = {"passed", "outcome", "score", "scores", self.source.settings.primary}
        in_doubt = not fields & {"passed", "outcome"} and any(
            _key(field) in _PASS_MARKS for field in fields - self._required
        )
        judged = fields & marks and not in_doubt
        for needed, present in (("task", "task" in fields), ("passed", judged)):
            if not present:
                raise InputError(
                    f"{here}: there is no column `{needed}`. Say which one it is with "
                    f"--column {needed}=NAME: {listed(titles, 30)}."
                )

    def add(
        self,
        places: Sequence[Place],
        columns: Iterable[tuple[Column, Any]],
        convert: Callable[[Column, Any], list[Any]],
    ) -> None:
        values: dict[str, list[Any]] = {"arm": [self.source.arm] * len(places)}
        for column, cells in columns:
            if column.field:
                values[column.field] = self._converted(column, cells, places, convert)
        for field in ("task", "arm"):
            if not all(values[field]):
                raise InputError(
                    f"{where(self.source.path, places[values[field].index(None)])}: `{field}` has "
                    "no value. Fill it in, or remove the row if it is no trial."
                )
        if str in set(map(type, values.get("passed", ()))):
            _move_outcomes(values)
        with suppress(InputError):
            self.source.trials += trials_from_columns(values, primary=self.source.settings.primary)
            self.source.places += places
            return
        for place, row in zip(places, zip(*values.values(), strict=True), strict=True):
            self.source.add(place, dict(zip(values, row, strict=True)))

    def drop_text_columns(self) -> None:
        mixed = [column for column in self.columns.values() if column.texts and column.numbers]
        for column in mixed:
            if column.numbers >= column.texts:
                self.source.notes.append(
                    f"The column {quoted(column.title)} is left out, since not all of it is "
                    f"numbers: it holds {quoted(column.first_text, 40)}."
                )
        dropped = {column.field for column in mixed}
        for trial in self.source.trials if dropped else ():
            kept = {name: v for name, v in (trial.metrics or {}).items() if name not in dropped}
            trial.metrics = kept or None

    def _converted(
        self,
        column: Column,
        cells: Sequence[Any],
        places: Sequence[Place],
        convert: Callable[[Column, Any], list[Any]],
    ) -> list[Any]:
        try:
            return convert(column, cells)
        except InputError as error:
            if len(cells) == 1:
                here = where(self.source.path, places[0])
                raise InputError(f"{here}: {quoted(column.title)}: {error}.") from None
            for cell, place in zip(cells, places, strict=True):
                self._converted(column, [cell], [place], convert)
            raise


def _move_outcomes(values: dict[str, list[Any]]) -> None:
    """`error` or `skipped` under `passed` says how the trial ended."""
    marks = values["passed"]
    outcomes = values.get("outcome") or [None if mark is None else "passed" for mark in marks]
    values["outcome"] = [m if type(m) is str else o for m, o in zip(marks, outcomes, strict=True)]
    values["passed"] = [type(mark) is not str and mark for mark in marks]


def _key(title: str) -> str:
    """`Cost (USD)`, `costUsd` and `cost_usd` are one column."""
    return re.sub(r"[_()\[\]]", "", column_key(title))
