"""The one reader of CSV and TSV: for results, task files and ledgers alike."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.cells import as_number, column_key, decimal_marks, is_number
from pytest_convergence.readers.parsing.files import MAX_LINE_CHARS, lines_of, where
from pytest_convergence.text import listed, quoted

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
MAX_COLUMNS = 2_000
_SEPARATORS = ",;\t|"
_FENCE = ["```"]  # left by copying from a chat or a README
_TOTALS = ("total", "totals", "grand_total")
_LINES_BEFORE_HEADER = 30
_ROWS_FOR_DECIMAL_MARK = 2_000


class DelimitedFile:
    """A table as a spreadsheet or a person saves it.

    The header is the line that holds the most of the `expected` column names, and the separator is
    the one that makes it do so. Lines above it are a title. Iterating gives each row's line number
    and its cells by `columns`; it raises `InputError` where a row does not fit the header.
    """

    def __init__(
        self, path: Path, expected: Collection[str], lines: Sequence[str] | None = None
    ) -> None:
        """`lines` take the place of the file's own."""
        self.path = path
        self._lines = partial(lines_of, path) if lines is None else lines.__iter__
        self.header_line, self.separator, header = _find_header(path, self._lines(), expected)
        self._header = header
        self.names = [name.strip() for name in header]  # as written; blank where unnamed
        self.columns = [column_key(name) for name in header]
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{path} has over {MAX_COLUMNS:,} columns. Remove the unused ones.")
        for name, count in Counter(filter(None, self.columns)).items():
            if count > 1:
                raise InputError(
                    f"{where(path, self.header_line)}: two columns are called {quoted(name)}. "
                    "Rename one."
                )

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        for line, cells in self.rows():
            yield line, {c: trimmed(v) for c, v in zip(self.columns, cells, strict=True) if c}

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line and its cells as they stand, one for each column."""
        # The default limit is below the size of a long answer, and is the whole process's.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
        lines = islice(self._lines(), self.header_line, None)
        reader = csv.reader(
            map(_quote_stray, lines) if self.separator == "\t" else lines,
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        width = len(self.columns)
        line = first = self.header_line + 1
        last = (line, [""])
        ignored, piped = (_FENCE, self._header if width > 1 else None), self.separator == "|"
        try:
            for cells in reader:
                filled = (cells and cells[0].strip()) or "".join(cells).strip()
                # Joining two files with `cat` repeats the header.
                if filled and cells not in ignored and not (piped and _is_rule(cells)):
                    last = line, cells if len(cells) == width else self._fitted(cells, line)
                    yield last
                line = first + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{where(self.path, line)}: this row cannot be read ({error}). A cell that starts "
                'with " must end with one, and each " inside it must be doubled.'
            ) from None
        if column_key(last[1][0]) in _TOTALS:
            raise InputError(
                f"{where(self.path, last[0])}: this looks like a row of totals. Remove it, or if "
                "it is data, move it up."
            )

    def number(self, cell: str) -> float | None:
        """The number in a cell, read with this table's decimal mark; None for a blank or NaN."""
        return as_number(cell, self.decimal)

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, which settles what `1,500` and `1.500` mean. None: it is in doubt."""
        rows = [cells for _, cells in islice(self.rows(), _ROWS_FOR_DECIMAL_MARK)]
        columns = [set(column) for column in zip(*rows, strict=True)]
        if not any(is_number(cell) for column in columns for cell in column if "," in cell):
            return "."
        marks = set().union(*map(decimal_marks, columns))
        if not marks and self.separator == ";":
            return ","  # spreadsheets separate by semicolons only where the comma is taken
        return marks.pop() if len(marks) == 1 else None

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        width = len(self.columns)
        if any(map(str.strip, cells[width:])):
            raise InputError(
                f"{where(self.path, line)}: this row has {len(cells)} cells, and the header has "
                f"{width}. Put quotes around a cell that holds {self.separator!r}."
            )
        return cells[:width] + [""] * (width - len(cells))


def trimmed(cell: str) -> str:
    """Spaces around a value are an accident. Around several lines, such as code, they count."""
    return cell if "\n" in cell else cell.strip()


def _is_rule(cells: list[str]) -> bool:
    """Whether this is the line under the header of a markdown table."""
    return not "".join(cells).strip("-: ")


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]
    found: int  # of the expected names
    named: int


def _find_header(
    path: Path, lines: Iterator[str], expected: Collection[str]
) -> tuple[int, str, list[str]]:
    wanted = {column_key(name) for name in expected}
    candidates = []
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                cells = next(
                    csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
                )
                found = len(wanted.intersection(map(column_key, cells)))
                named = sum(bool(cell.strip()) for cell in cells)
                if named and cells != _FENCE:
                    candidates.append(_Header(number, separator, cells, found, named))
    if not candidates:
        raise InputError(f"{path} is empty. It needs a header with {listed(list(expected))}.")
    if any(each.found for each in candidates):
        return max(candidates, key=lambda each: (each.found, -each.line, each.named))[:3]
    # With no name to go by, the header is the first line that is split as most lines are.
    shapes = Counter((each.separator, len(each.cells)) for each in candidates if each.named > 1)
    usual = [shape for shape, count in shapes.most_common(1) if 2 * count > len(candidates) / 4]
    fitting = (e for e in candidates if e.named > 1 and (e.separator, len(e.cells)) in usual)
    return next(fitting, candidates[0])[:3]


def _quote_stray(line: str) -> str:
    """Programs write TSV without quoting, so a cell such as `"wide" MLP` means what it says."""
    if '"' not in line:
        return line
    body = line.rstrip("\r\n")
    cells = [
        '"' + cell.replace('"', '""') + '"'
        if cell.startswith('"') and '"' in cell[1:].replace('""', "").rstrip()[:-1]
        else cell
        for cell in body.split("\t")
    ]
    return "\t".join(cells) + line[len(body) :]
