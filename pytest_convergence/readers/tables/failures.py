"""Columns such as `error`, which say that a row is no answer at all."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_convergence.model.values import as_text
from pytest_convergence.readers.parsing.cells import as_flag, is_flag, is_number
from pytest_convergence.readers.tables.columns import title_key

_ERROR_TITLE = re.compile(
    r"((?P<judge>judge|grader|scorer|eval(uator|uation)?|verifier)|info|result|response|metadata)?"
    r"\.?(has|is|infra|api|run|task|agent|system)?"
    r"(err(or(ed|s)?)?|exception|traceback|timedout|crashed)(message|msg|type|info|code|reason)?"
)
STATUS_TITLES = ("status", "exitstatus", "terminationreason", "failuremode")
_ERROR_STATUS = re.compile(r"(?!assert)\w*error(ed)?|timeout|timedout|crash(ed)?")
# Under `error`, "ok" denies one and "failed" reports one, the reverse of what they say of a pass.
_WORDS_OF_STATUS = ("ok", "success", "pass", "passed", "fail", "failed", "failure")
_MISS = re.compile(r"\s*assert", re.IGNORECASE)


def tells_failures(name: str) -> bool:
    return title_key(name) in STATUS_TITLES or bool(_ERROR_TITLE.fullmatch(title_key(name)))


def nested_errors(columns: Mapping[str, Sequence[Any]]) -> list[str]:
    """Paths such as `info.error`. Under another key, an error may be the task's subject."""
    paths = {
        f"{title}.{key}"
        for title, cells in columns.items()
        if tells_failures(f"{title}.error")
        for key in set().union(*(cell for cell in cells if type(cell) is dict))
    }
    return sorted(path for path in paths if _ERROR_TITLE.fullmatch(title_key(path)))


def is_measurement(cells: Sequence[Any]) -> bool:
    """`error` may also be a distance from the right answer. A status code or a 1 is none."""
    numbers = [c for c in cells if not is_flag(c) and is_number(str(c))]
    return not all(re.fullmatch(r"[45]\d\d(\.0)?", str(number).strip()) for number in numbers)


def mark_failures(name: str, cells: Sequence[Any], values: dict[str, list[Any]]) -> int:
    """Make each row that has an error errored, or unmeasured if it is the judge's. How many."""
    named = _ERROR_TITLE.fullmatch(title_key(name))
    blank = [None] * len(cells)
    marks = values.get("passed") or [score == 1 for score in values.get("score", blank)]
    stated = values.get("outcome", blank)
    failed = [
        index
        for index, cell in enumerate(cells)
        if cell
        and (_is_error(cell) if named else _ERROR_STATUS.fullmatch(title_key(str(cell))))
        # A row that passed got over its error.
        and not marks[index]
        and stated[index] in (None, "missed")
    ]
    ending: dict[str, Any] = {"outcome": "errored", "transient": True}
    if named and named["judge"]:
        ending = {"judge_failed": True}
    for index in failed:
        for field, value in (ending | {"message": as_text(cells[index])}).items():
            if field not in values:
                values[field] = list(blank)
            values[field][index] = value
    return len(failed)


def _is_error(cell: Any) -> bool:
    if is_flag(cell):
        return bool(as_flag(cell)) != (str(cell).strip().lower() in _WORDS_OF_STATUS)
    return str(cell).strip() not in ("[]", "{}") and not _MISS.match(str(cell))
