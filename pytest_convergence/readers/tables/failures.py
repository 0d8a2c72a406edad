"""Columns such as `error`, which say that a row is no answer at all."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pytest_convergence.model.values import as_text
from pytest_convergence.readers.parsing.cells import as_flag, is_flag, is_number
from pytest_convergence.readers.tables.columns import OUTCOMES, title_key

_TITLE = re.compile(
    r"(?P<judge>judge|grader|scorer|eval(uator|uation)?|verifier)?"
    r"(has|is|infra|api|run|task|agent|system)?"
    r"(err(or(ed|s)?)?|exception|traceback|timedout|crashed)(message|msg|type|info|code|reason)?"
)
# Under `error`, "ok" denies one and "failed" reports one, the reverse of what they say of a pass.
_WORDS_OF_STATUS = ("ok", "success", "pass", "passed", "fail", "failed", "failure")
_MISS = re.compile(r"\s*assert", re.IGNORECASE)


def tells_failures(title: str) -> bool:
    return title_key(title) == "status" or bool(_TITLE.fullmatch(title_key(title)))


def is_measurement(cells: Sequence[Any]) -> bool:
    """`error` may also be a distance from the right answer. A status code or a 1 is none."""
    numbers = [c for c in cells if not is_flag(c) and is_number(str(c))]
    return not all(re.fullmatch(r"[45]\d\d(\.0)?", str(number).strip()) for number in numbers)


def mark_failures(title: str, cells: Sequence[Any], values: dict[str, list[Any]]) -> int:
    """Make each row that has an error errored, or unmeasured if it is the judge's. How many."""
    named = _TITLE.fullmatch(title_key(title))
    blank = [None] * len(cells)
    marks, stated = values.get("passed", blank), values.get("outcome", blank)
    failed = [
        index
        for index, cell in enumerate(cells)
        if cell
        and (_is_error(cell) if named else OUTCOMES.get(str(cell).strip().lower()) == "errored")
        # A row that passed got over its error.
        and not marks[index]
        and stated[index] in (None, "missed")
    ]
    field, value = ("judge_failed", True) if named and named["judge"] else ("outcome", "errored")
    for index in failed:
        for name, content in ((field, value), ("message", as_text(cells[index]))):
            if name not in values:
                values[name] = list(blank)
            values[name][index] = content
    return len(failed)


def _is_error(cell: Any) -> bool:
    if is_flag(cell):
        return bool(as_flag(cell)) != (str(cell).strip().lower() in _WORDS_OF_STATUS)
    return str(cell).strip() not in ("[]", "{}") and not _MISS.match(str(cell))
