"""JSON of no tool that we know, which holds its rows somewhere inside."""

from __future__ import annotations

from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.files import records
from pytest_convergence.readers.parsing.nested import at_path
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tables import advice
from pytest_convergence.readers.tables.columns import title_key
from pytest_convergence.readers.tables.inputs import read_records
from pytest_convergence.text import quoted

_USUAL_PLACES = ("trials", "rows", "results", "data")
_PASS_RATES = [
    start + name
    for start in ("", "summary.", "stats.", "metrics.")
    for name in ("accuracy", "pass_rate", "success_rate")
]


def read(source: Source, document: dict[str, Any]) -> None:
    places = [key for key in _USUAL_PLACES if isinstance(document.get(key), list)]
    task = title_key(source.choices.columns.get("task", "task").partition(".")[0])
    if source.choices.rows:
        rows = _rows_at(source, document)
    elif len(places) == 1:
        rows = document[places[0]]
    elif task in map(title_key, document) and not isinstance(document.get("task"), dict):
        rows = [document]
    else:
        raise InputError(f"{source.path} is not a format that I read. {advice.for_rows(document)}")
    read_records(source, lambda: records(source.path, iter([(1, rows)])))
    _check_pass_rate(source, document)


def read_each(source: Source, documents: list[Any]) -> None:
    """Several documents, each with rows of its own under --rows."""
    if len(documents) == 1 and isinstance(documents[0], list):
        documents = documents[0]
    rows = [row for document in documents for row in _rows_at(source, document)]
    read_records(source, lambda: records(source.path, iter([(1, rows)])))


def _rows_at(source: Source, document: Any) -> list[Any]:
    path = source.choices.rows or ""
    rows = at_path(document, path)
    if isinstance(rows, dict) and all(isinstance(row, dict) for row in rows.values()):
        return [{"task": name, **row} for name, row in rows.items()]
    if not isinstance(rows, list):
        raise InputError(
            f"{source.path} has no rows at {quoted(path)}. {advice.for_rows(document)}"
        )
    return rows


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
            source.check_figure(quoted(path), stated / 100 if stated > 1 else stated, *rates)
