"""The rows of a results file, by column, each under our name for it."""

from __future__ import annotations

import re
import shlex
from array import array
from collections.abc import Mapping, MutableSequence, Sequence
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.metrics import BUILT_IN_FLAGS
from pytest_convergence.model.rows import FIELDS
from pytest_convergence.readers.parsing.cells import column_key
from pytest_convergence.readers.parsing.delimited import trimmed
from pytest_convergence.readers.parsing.files import Place, where
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tables.columns import TEXTS, Column
from pytest_convergence.text import encodable, quoted, suggestion

# Columns that may hold messages of errors, or names of arms, which must stay as they are written.
_VERBATIM = re.compile(r"err|exception|traceback|timedout|crashed|^winner$|^model[ab]$")


def title_key(title: str) -> str:
    """`Cost (USD)`, `costUsd` and `cost_usd` are one column."""
    return re.sub(r"[_()\[\]]", "", column_key(title))


def option(field: str, title: str) -> str:
    """The option that reads a field from this column, as a shell takes it."""
    return quoted(f"--column {shlex.quote(f'{field}={title}')}")


class Table:
    """`header` is the line of a text table's header. JSON has none, and keeps its spelling."""

    def __init__(self, source: Source, decimal: str | None = ".", header: int = 0) -> None:
        self.source, self._decimal, self._header = source, decimal, header
        self.places: MutableSequence[Any] = array("q")  # a fifth of the memory of a list
        self.columns: dict[str, Column] = {}  # by title
        self.sample: Mapping[str, Sequence[Any]] = {}  # the first rows as they stand, for advice
        settings, chosen = source.settings, source.choices.columns
        # Text in one of these is an error, where it only makes another column no metric.
        self.required = {*settings.metrics, *chosen, *BUILT_IN_FLAGS, settings.primary or "passed"}
        ours = {title_key(name): name for name in (*self.required, *FIELDS, "winner")}
        # A column that bears our name for a field gives way to the one chosen for it.
        self._fields = ours | {title_key(field): "" for field in chosen}
        self._fields |= {title_key(title): ours[title_key(f)] for f, title in chosen.items()}
        # A column that is chosen as the seed may hold any text.
        self._typed = FIELDS - {"seed"} if "seed" in chosen else FIELDS

    def extend(self, places: Sequence[Place], cells: Mapping[str, Sequence[Any]]) -> None:
        """Add some rows. The cells of a trial's fields are converted at once, to save memory."""
        self.sample = self.sample or cells
        for title, given in cells.items():
            if title not in self.columns:
                own_name = column_key(title) if self._header else encodable(title)
                field = self._fields.get(title_key(title), own_name)
                self.columns[title] = Column(title, field, self._decimal)
                self.columns[title].values = [None] * len(self.places)
            column = self.columns[title]
            if column.field in TEXTS:
                column.values += map(trimmed, given) if self._header else given
            elif column.field in self._typed:
                column.values += self._converted(column, given, places)
            elif _VERBATIM.search(title_key(column.field)):
                column.values += given
            else:
                column.values += column.compacted(given)
        if isinstance(self.places, array) and str in set(map(type, places)):
            self.places = list(self.places)
        self.places.extend(places)

    def of_field(self, field: str) -> Column | None:
        return next((column for column in self.columns.values() if column.field == field), None)

    def titled(self, name: str) -> Column | None:
        return next((c for t, c in self.columns.items() if title_key(t) == title_key(name)), None)

    def need(self, name: str, titles: Sequence[str]) -> Column:
        """The column of this name. `titles` are those to suggest in its place."""
        if column := self.titled(name):
            return column
        raise self.refusal(f"there is no column {quoted(name)}. {suggestion(name, titles)}")

    def refusal(self, problem: str, row: int | None = None) -> InputError:
        place = (self._header or self.places[0]) if row is None else self.places[row]
        return InputError(f"{where(self.source.path, place)}: {problem}")

    def read_as(self, column: Column, field: str) -> list[Any]:
        """The values of a column that was not converted as it came in."""
        reader = Column(column.title, field, self._decimal)
        return list(self._converted(reader, column.values, self.places))

    def put(self, field: str, values: list[Any]) -> None:
        """Add a column, in the place of any that gives this field."""
        self.columns = {t: column for t, column in self.columns.items() if column.field != field}
        column = self.columns[f"\0{field}"] = Column(field, field)
        column.values = values

    def rearrange(self, rows: Sequence[int]) -> None:
        """Keep these rows, in this order. A row may be given several times."""
        self.places = [self.places[row] for row in rows]
        for column in self.columns.values():
            column.values = [column.values[row] for row in rows]

    def _converted(
        self, column: Column, cells: Sequence[Any], places: Sequence[Place]
    ) -> Sequence[Any]:
        try:
            return column.converted(cells)
        except InputError as error:
            if len(cells) == 1:
                here = where(self.source.path, places[0])
                raise InputError(f"{here}: {quoted(column.title)}: {error}.") from None
            for cell, place in zip(cells, places, strict=True):
                self._converted(column, [cell], [place])
            raise
