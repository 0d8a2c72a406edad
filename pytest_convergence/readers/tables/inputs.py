"""Batches of rows from text tables, workbooks, Parquet and JSON."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import batches
from pytest_convergence.model.values import plain
from pytest_convergence.readers.parsing.delimited import MAX_COLUMNS, DelimitedFile
from pytest_convergence.readers.parsing.files import Located
from pytest_convergence.readers.parsing.nested import at_path
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tables.columns import Batch
from pytest_convergence.readers.tables.tidy import TidyReader
from pytest_convergence.text import listed, quoted

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_USUAL_TITLES = ("task", "arm", "seed", "passed", "score", "winner")


def read_table(source: Source, lines: Callable[[], Iterator[str]] | None = None) -> None:
    table = DelimitedFile(source.path, [*_USUAL_TITLES, *source.choices.columns.values()], lines)

    def batched() -> Iterator[Batch]:
        for batch in batches(table.rows()):
            places, rows = zip(*batch, strict=True)
            columns = zip(table.names, zip(*rows, strict=True), strict=True)
            yield Batch(places, {title: cells for title, cells in columns if title})

    TidyReader(source, batched, table.decimal, header=table.header_line).read()


def read_records(source: Source, records: Callable[[], Iterable[Located]]) -> None:
    """`records` is called again where the rows must be looked at twice."""
    named = [*source.choices.columns.values(), *source.settings.metrics]

    def batched() -> Iterator[Batch]:
        titles: dict[str, None] = {}
        for batch in batches(records()):
            places, rows = zip(*batch, strict=True)
            if set().union(*rows) - titles.keys():
                titles |= dict.fromkeys(chain.from_iterable(rows))
            if len(titles) > MAX_COLUMNS:
                raise InputError(f"{source.path} has over {MAX_COLUMNS:,} fields. Remove some.")
            cells: dict[str, Any] = {t: list(map(dict.get, rows, repeat(t))) for t in titles}
            for path in (name for name in named if "." in name and name not in titles):
                values = [at_path(row, path) for row in rows]
                if source.trials or values.count(None) < len(values):
                    cells[path] = values
            yield Batch(places, cells)

    TidyReader(source, batched, ".").read()


def read_workbook(source: Source) -> None:
    """A sheet is read as the CSV that it would be saved as, so that both give one result."""
    from pytest_convergence.readers.parsing.archive import check_unpacked_size

    check_unpacked_size(source.path)
    with _through_extra(source.path):
        from python_calamine import CalamineWorkbook

        with CalamineWorkbook.from_path(source.path) as book:
            sheets = {
                n: book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names
            }
        filled = [name for name, sheet in sheets.items() if sheet.start] or list(sheets)[:1]
        wanted = source.choices.rows or (filled[0] if len(filled) == 1 else None)
        if wanted not in filled:
            problem = f"no sheet {quoted(wanted)}" if wanted else "several sheets"
            raise InputError(
                f"{source.path} has {problem}. Pick one with --rows: {listed(filled, 40)}."
            )
        lines = list(map(_csv_line, sheets[wanted].to_python(skip_empty_area=False)))
    read_table(source, lambda: iter(lines))


def read_parquet(source: Source) -> None:
    def records() -> Iterator[Located]:
        with _through_extra(source.path):
            from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

            with ParquetFile(source.path) as file:
                rows = chain.from_iterable(part.to_pylist() for part in file.iter_batches(1000))
                for number, row in enumerate(rows, 1):
                    row.pop("__index_level_0__", None)  # pandas' row numbers
                    yield f"row {number}", plain(row)

    read_records(source, records)


def _csv_line(cells: list[Any]) -> str:
    line = io.StringIO()
    whole = (int(cell) if type(cell) is float and cell.is_integer() else cell for cell in cells)
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(whole)
    return line.getvalue()


@contextmanager
def _through_extra(path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(
            f"To read {path}, run `pip install 'pytest-convergence[tables]'`, or save it as CSV."
        ) from None
    except InputError:
        raise
    except Exception as error:  # the two libraries' errors have no common class
        raise InputError(f"{path} cannot be read ({error}). Save it again, or as CSV.") from None
