"""Tables from text, workbooks, Parquet and JSON."""

from __future__ import annotations

import csv
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import batches
from pytest_convergence.model.values import plain
from pytest_convergence.readers.parsing.delimited import MAX_COLUMNS, DelimitedFile
from pytest_convergence.readers.parsing.files import Located, at_path, leaves, records
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tables import tidy
from pytest_convergence.readers.tables.failures import nested_errors
from pytest_convergence.readers.tables.table import Table, title_key
from pytest_convergence.text import listed, quoted

_USUAL_TITLES = ("task", "arm", "seed", "passed", "score", "winner")
_USUAL_PLACES = ("trials", "rows", "results", "data")
_PASS_RATES = [
    start + name
    for start in ("", "summary.", "stats.", "metrics.")
    for name in ("accuracy", "pass_rate", "success_rate")
]


def read_text(source: Source, lines: Sequence[str] | None = None) -> None:
    file = DelimitedFile(source.path, [*_USUAL_TITLES, *source.choices.columns.values()], lines)
    table = Table(source, file.decimal, file.header_line)
    for batch in batches(file.rows()):
        places, rows = zip(*batch, strict=True)
        columns = zip(file.names, zip(*rows, strict=True), strict=True)
        table.extend(places, {title: cells for title, cells in columns if title})
    tidy.read(table)


def read_records(source: Source, located: Iterable[Located]) -> None:
    named = [*source.choices.columns.values(), *source.settings.metrics]
    table = Table(source)
    titles: dict[str, None] = {}
    paths: dict[str, None] = {}
    for batch in batches(located):
        places, rows = zip(*batch, strict=True)
        if set().union(*rows) - titles.keys():
            titles |= dict.fromkeys(chain.from_iterable(rows))
        if len(titles) > MAX_COLUMNS:
            raise InputError(f"{source.path} has over {MAX_COLUMNS:,} fields. Remove some.")
        cells = {title: list(map(dict.get, rows, repeat(title))) for title in titles}
        dotted = [name for name in named if "." in name] + nested_errors(cells)
        paths |= {p: None for p in dotted if any(at_path(row, p) is not None for row in rows)}
        table.extend(places, cells | {path: [at_path(row, path) for row in rows] for path in paths})
    tidy.read(table)


def read_documents(source: Source, documents: list[dict[str, Any]]) -> None:
    """JSON of no tool that we know, which holds its rows somewhere inside."""
    rows = [row for document in documents for row in _rows_in(source, document)]
    read_records(source, records(source.path, [(1, rows)]))
    if len(documents) == 1:
        _check_pass_rate(source, documents[0])


def read_workbook(source: Source) -> None:
    """A sheet is read as the CSV that it would be saved as, so that both give one result."""
    from pytest_convergence.readers.parsing.archive import check_unpacked_size

    check_unpacked_size(source.path)
    with _through_extra(source.path):
        from python_calamine import CalamineWorkbook

        with CalamineWorkbook.from_path(source.path) as book, warnings.catch_warnings():
            # Either default suits us, and older versions refuse the argument that this asks for.
            warnings.filterwarnings("ignore", ".*load_merged_cells")
            sheets = {n: book.get_sheet_by_name(n) for n in book.sheet_names}
        filled = [name for name, sheet in sheets.items() if sheet.start] or list(sheets)[:1]
        wanted = source.choices.rows or (filled[0] if len(filled) == 1 else None)
        if wanted not in filled:
            problem = f"no sheet {quoted(wanted)}" if wanted else "several sheets"
            raise InputError(
                f"{source.path} has {problem}. Pick one with --rows: {listed(filled, 40)}."
            )
        lines = list(map(_csv_line, sheets[wanted].to_python(skip_empty_area=False)))
    read_text(source, lines)


def read_parquet(source: Source) -> None:
    def located() -> Iterator[Located]:
        with _through_extra(source.path):
            from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

            with ParquetFile(source.path) as file:
                rows = chain.from_iterable(part.to_pylist() for part in file.iter_batches(1000))
                for number, row in enumerate(rows, 1):
                    row.pop("__index_level_0__", None)  # pandas' row numbers
                    yield f"row {number}", plain(row)

    read_records(source, located())


def _rows_in(source: Source, document: dict[str, Any]) -> list[Any]:
    path = source.choices.rows
    usual = [key for key in _USUAL_PLACES if isinstance(document.get(key), list)]
    rows = at_path(document, path) if path else document[usual[0]] if len(usual) == 1 else None
    if isinstance(rows, list):
        return rows
    if isinstance(rows, dict) and all(isinstance(row, dict) for row in rows.values()):
        return [{"task": name, **row} for name, row in rows.items()]
    task = title_key(source.choices.columns.get("task", "task").partition(".")[0])
    if not path and task in map(title_key, document) and type(document.get("task")) is not dict:
        return [document]
    problem = f"has no rows at {quoted(path)}" if path else "is not a format that I read"
    lists = [
        path
        for path, value in leaves(document)
        if isinstance(value, list) and set(map(type, value)) == {dict}
    ]
    advice = (
        f"If a list in it has a row for each trial, name it with --rows: {listed(lists, 20)}. "
        "Then --column FIELD=NAME reads a field from a key, which may be nested: a.b."
    )
    raise InputError(f"{source.path} {problem}. {advice if lists else tidy.OWN_READER}")


def _check_pass_rate(source: Source, document: dict[str, Any]) -> None:
    """The rate may leave out the trials that did not run, or be the mean score, or a percentage."""
    trials = source.trials
    if len({trial.arm for trial in trials}) != 1 or len(trials) == 1:
        return
    passed = sum(trial.passed for trial in trials)
    answered = sum(trial.outcome in ("passed", "missed") for trial in trials)
    scores = [trial.score for trial in trials if trial.score is not None]
    rates = [passed / len(trials), passed / (answered or 1)]
    rates += [sum(scores) / len(scores)] if scores else []
    for path in _PASS_RATES:
        if type(stated := at_path(document, path)) in (int, float):
            share = round(stated / 100, 9) if stated > 1 else stated
            source.check_figure(quoted(path), share, *rates)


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
