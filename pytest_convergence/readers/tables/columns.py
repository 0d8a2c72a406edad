"""What each column of a results table may hold, and how its cells become values."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from zlib import crc32

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import FIELDS, OPTIONAL_FIELDS
from pytest_convergence.readers.parsing import cells
from pytest_convergence.readers.parsing.delimited import trimmed
from pytest_convergence.readers.parsing.files import parse_json
from pytest_convergence.text import quoted

MARK = "\0mark"  # the field of an arm's own column, which holds passes or scores
_NAMES = {"task", "arm", "cluster", "task_type", "model", "judge", "fingerprint", "behaviour"}
TEXTS = {"output", "message", "input", "reason", "url"}
OUTCOMES = {
    **dict.fromkeys(("errored", "error", "timeout", "crash", "crashed"), "errored"),
    **dict.fromkeys(("void", "skip", "skipped"), "void"),
}
_FLAGS = {"critical", "heldout", "confirmation", "reused", "orchestrated", "transient"}
_AMOUNTS = {"score", "cost_usd", "tokens", "latency_ms", "search_rounds", "total_search_chars"}
_FLOATS, _NUMBERS = list[float | None], list[int | float | None]
_LONG = 100  # characters


class Column:
    def __init__(self, title: str, field: str, decimal: str | None = ".") -> None:
        self.title, self.decimal = title, decimal
        self.field = field  # one of a trial's, the name of a metric, or blank if it is left out
        self.values: list[Any] = []
        # Most texts repeat, so each is worked out once.
        self._convert = lru_cache(maxsize=50_000)(partial(_value, field, decimal, {}))

    def converted(self, given: Sequence[Any]) -> Sequence[Any]:
        """The cells' values. Those of JSON have their types already, unless they are text."""
        is_metric = self.field not in FIELDS
        if (is_metric or self.field in _AMOUNTS) and (numbers := self._plain_numbers(given)):
            return numbers
        kinds = set(map(type, given))
        if kinds == {str} and self.field == "task" and "".join(given).isascii():
            return list(map(sys.intern, map(str.strip, given)))  # too many to remember
        if kinds == {str}:
            return list(map(self._convert, given))
        if self.field in _NAMES:
            return list(map(cells.as_name, given))
        if (self.field == "passed" and float in kinds) or (is_metric and kinds & {dict, list}):
            return list(map(self._convert, map(str, given)))
        return [self._convert(c) if type(c) is str else c for c in given] if str in kinds else given

    def compacted(self, given: Sequence[Any]) -> Sequence[Any]:
        """The cells in little memory, for a column whose meaning shows only once all are read."""
        if numbers := self._plain_numbers(given):
            return numbers
        kinds = set(map(type, given))
        if kinds == {str}:
            return list(map({cell: _shortened(cell) for cell in set(given)}.__getitem__, given))
        return list(map(_shortened, given)) if kinds & {str, dict, list} else given

    def _plain_numbers(self, given: Sequence[Any]) -> list[Any] | None:
        """Measurements seldom repeat, but are nearly always written as a program writes them."""
        # In a column of the user's own, a whole number may be an id, which must stay exact.
        kind = _FLOATS if self.field in _AMOUNTS else _NUMBERS
        if self.decimal == ".":
            given = [None if cell == "" else cell for cell in given] if "" in given else given
            with suppress(msgspec.ValidationError, UnicodeError, OverflowError):
                numbers: list[Any] = msgspec.convert(given, kind, strict=False)
                return numbers if math.isfinite(sum(filter(None, numbers))) else None
        return None


def take_outcomes(marks: Sequence[Any], stated: Sequence[Any] | None) -> tuple[list[Any], ...]:
    """The marks and the outcomes. `error` or `skipped` among the marks says how a trial ended."""
    pairs = zip(marks, stated or [None] * len(marks), strict=True)
    outcomes = [mark if type(mark) is str else outcome for mark, outcome in pairs]
    return [None if type(mark) is str else mark for mark in marks], outcomes


def _shortened(cell: Any) -> Any:
    """A long cell is no metric, so a checksum will do: it still tells a repeat from a copy."""
    if type(cell) in (dict, list):
        with suppress(ValueError, TypeError):
            return f"… {crc32(msgspec.json.encode(cell))}"  # several times quicker than `str`
        cell = str(cell)
    if type(cell) is str and len(cell) > _LONG:
        return f"{cell[:40]}… {crc32(cell.encode(errors='replace'))}"
    return None if cell == "" else cell


def _value(field: str, decimal: str | None, spellings: dict[str, str], text: str) -> Any:
    """What the text means under this field. A field that is not ours is a metric."""

    def label(value: Any) -> str | None:
        """`Control` and `control` are one arm, spelled as it first was."""
        name = cells.as_name(value)
        return name and spellings.setdefault(name.casefold(), name)

    word = text.strip().lower()
    if field in _NAMES:
        return label(text) if field == "arm" else cells.as_name(text)
    if field in _AMOUNTS:
        return cells.as_number(text, decimal)
    if field in _FLAGS or field == "judge_failed":
        return bool(cells.as_flag(text))
    if field in OPTIONAL_FIELDS or field == "metrics":
        return _json_or_text(text)
    if field in ("passed", "outcome", MARK) and word in OUTCOMES:
        return OUTCOMES[word]
    match field:
        case "passed":
            return cells.as_flag(text)
        case "outcome":
            return {True: "passed", False: "missed", None: None}[cells.as_flag(text)]
        case "seed" | "retries" | "output_bytes":
            return _whole_number(text, decimal)
        case "expected" | "predicted":
            return cells.BOOLEANS.get(word, trimmed(text))
        case "slice":
            return tuple(filter(None, map(label, _listed(text))))
        case "scores":
            scores = _listed(text)
            return [cells.as_number(s, decimal) if type(s) is str else s for s in scores] or None
        case "tool_calls":
            return _listed(text) if word else None
    if not cells.is_value(text):
        raise InputError(f"expected a number, or true or false, not {quoted(text)}")
    return cells.as_number(text, decimal) if cells.is_number(text) else cells.as_flag(text)


def _whole_number(text: str, decimal: str | None) -> int | None:
    with suppress(ValueError):
        return int(text)  # exact, however long
    number = cells.as_number(text, decimal)
    if number is not None and not number.is_integer():
        raise InputError(f"expected a whole number, not {quoted(text)}")
    return None if number is None else int(number)


def _json_or_text(text: str) -> Any:
    with suppress(ValueError):
        return parse_json(text)
    return text


def _listed(text: str) -> list[Any]:
    """A cell that holds several values: as JSON, or separated by `;` or `|`."""
    values = _json_or_text(text) if text.lstrip().startswith("[") else text
    return values if isinstance(values, list) else cells.as_names(text)
