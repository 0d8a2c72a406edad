"""Columns such as `error`, which say that a row is no answer at all."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_convergence.model.values import as_text
from pytest_convergence.readers.parsing.cells import as_flag, is_flag, is_number
from pytest_convergence.readers.tables.columns import Column
from pytest_convergence.readers.tables.table import Table, option, title_key
from pytest_convergence.text import counted, quoted

_ERROR_TITLE = re.compile(
    r"((?P<judge>judge|grader|scorer|eval(uator|uation)?|verifier)|info|result|response|metadata)?"
    r"\.?(has|is|infra|api|run|task|agent|system)?"
    r"(err(or(ed|s)?)?|exception|traceback|timedout|crashed)(message|msg|type|info|code|reason)?"
)
_STATUS_TITLES = ("status", "exitstatus", "terminationreason", "failuremode")
_ERROR_STATUS = re.compile(r"(?!assert)\w*error(ed)?|timeout|timedout|crash(ed)?")
# Under `error`, "ok" denies one and "failed" reports one, the reverse of what they say of a pass.
_WORDS_OF_STATUS = ("ok", "success", "pass", "passed", "fail", "failed", "failure")
_MISS = re.compile(r"\s*assert", re.IGNORECASE)


def tells_failures(name: str) -> bool:
    return title_key(name) in _STATUS_TITLES or bool(_ERROR_TITLE.fullmatch(title_key(name)))


def nested_errors(columns: Mapping[str, Sequence[Any]]) -> list[str]:
    """Paths such as `info.error`. Under another key, an error may be the task's subject."""
    paths = {
        f"{title}.{key}"
        for title, cells in columns.items()
        if tells_failures(f"{title}.error")
        for key in set().union(*(cell for cell in cells if type(cell) is dict))
    }
    return sorted(path for path in paths if _ERROR_TITLE.fullmatch(title_key(path)))


def take_columns(table: Table) -> list[Column]:
    """Remove the columns that tell of failures, unless they are metrics, and return them."""
    settings = table.source.settings
    return [
        table.columns.pop(title)
        for title, column in list(table.columns.items())
        if tells_failures(column.field)
        and column.field not in (*settings.metrics, settings.primary)
        and not _is_measurement(column)
    ]


def mark(column: Column, values: dict[str, list[Any]], notes: list[str]) -> bool:
    """Make each row that has an error errored, or unmeasured if it is the judge's.

    Returns whether the column is of use: a status may never say that anything failed.
    """
    named = _ERROR_TITLE.fullmatch(title_key(column.field))
    blank = [None] * len(column.values)
    marks = values.get("passed") or [score == 1 for score in values.get("score", blank)]
    stated = values.get("outcome", blank)
    failed = {
        row: cell
        for row, cell in enumerate(column.values)
        # A row that passed got over its error.
        if cell
        and not marks[row]
        and stated[row] in (None, "missed")
        and (_is_error(cell) if named else _ERROR_STATUS.fullmatch(title_key(str(cell))))
    }
    by_judge = named and named["judge"]
    ending = {"judge_failed": True} if by_judge else {"outcome": "errored", "transient": True}
    for row, cell in failed.items():
        for field, value in (ending | {"message": as_text(cell)}).items():
            if field not in values:
                values[field] = list(blank)
            values[field][row] = value
    if failed:
        notes.append(
            f"{counted(len(failed), 'row')} failed to run, as {quoted(column.title)} says. If it "
            f"only explains wrong answers, give {option('message', column.title)}."
        )
    return bool(named or failed)


def _is_measurement(column: Column) -> bool:
    """`error` may also be a distance from the right answer. A status code or a 1 is none."""
    texts = [text.strip() for text in set(map(str, column.values)) if not is_flag(text)]
    codes = all(re.fullmatch(r"[45]\d\d(\.0)?", text) for text in texts)
    return not codes and all(map(is_number, texts))


def _is_error(cell: Any) -> bool:
    if is_flag(cell):
        return bool(as_flag(cell)) != (str(cell).strip().lower() in _WORDS_OF_STATUS)
    return str(cell).strip() not in ("[]", "{}") and not _MISS.match(str(cell))
