"""What each column of a results table may hold, and how its cells become values."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import OPTIONAL_FIELDS
from pytest_convergence.model.trials import BUILT_IN_FLAGS
from pytest_convergence.readers.parsing import cells
from pytest_convergence.readers.parsing.delimited import trimmed
from pytest_convergence.readers.parsing.files import Place, parse_json
from pytest_convergence.text import quoted

MARK = "\0mark"  # the field of an arm's own column, which holds passes or scores
_MARKERS = {"critical", "heldout", "confirmation", "reused", "orchestrated", "transient"}
_NAMES = {"task", "cluster", "task_type", "model", "judge", "fingerprint", "behaviour"}
_AMOUNTS = {"score", "cost_usd", "tokens", "latency_ms", "search_rounds", "total_search_chars"}
_COUNTS = {"seed", "retries", "output_bytes"}
_TEXTS = {"output", "message", "input", "reason", "url"}
_LABELS = {"expected", "predicted"}
OUTCOMES = {
    **dict.fromkeys(("errored", "error", "timeout", "crash", "crashed"), "errored"),
    **dict.fromkeys(("void", "skip", "skipped"), "void"),
}
_MOST_REMEMBERED = 100_000
_TEXTS_THAT_SETTLE = 50


class Batch(NamedTuple):
    """Some rows of a file, as they stand in it."""

    places: Sequence[Place]
    cells: dict[str, Sequence[Any]]  # by the column's title; a tuple holds a table's texts


def title_key(title: str) -> str:
    """`Cost (USD)`, `costUsd` and `cost_usd` are one column."""
    return re.sub(r"[_()\[\]]", "", cells.column_key(title))


def option(field: str, title: str) -> str:
    """The option that reads a field from this column, as a shell takes it."""
    return quoted(f"--column {shlex.quote(f'{field}={title}')}")


class Column(dict[str, Any]):
    """Maps a cell's text to its value. Most texts repeat, so each is worked out once.

    A column that is none of our fields is a metric of the user's own, unless it turns out to hold
    text. If it is `required` to be a metric, text in it is an error.
    """

    def __init__(self, title: str, field: str, decimal: str | None, *, required: bool) -> None:
        self.title, self.field, self._decimal, self._required = title, field, decimal, required
        self.numbers = self.texts = 0  # distinct ones, in a column of the user's own
        self.first_text = ""
        self._spellings: dict[str, str] = {}
        self._convert = self._converter()

    def __missing__(self, text: str) -> Any:
        value = self._convert(text)
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        if len(text) < 200:
            self[text] = value
        return value

    def read(self, values: Sequence[Any]) -> list[Any]:
        """The cells' values. Those of JSON have their types already, unless they are text."""
        if type(values) is tuple:
            return self._of_texts(values)
        if self.field in _TEXTS:
            return list(values)
        kinds = set(map(type, values))
        if kinds == {str}:
            return self._of_texts(values)
        if self.field in _NAMES or self.field == "arm":
            return list(map(cells.as_name, values))
        if self.field == "passed" and float in kinds:
            return [self[v] if type(v) is str else cells.as_flag(v) for v in values]
        if self._convert == self._own:
            self.numbers += len(values) if kinds & {int, float, bool} else 0
            self.texts += bool(kinds & {dict, list})
        return [self[v] if type(v) is str else v for v in values] if str in kinds else list(values)

    def _of_texts(self, texts: Sequence[str]) -> list[Any]:
        if self._decimal == "." and (self.field in _AMOUNTS or self.numbers > _TEXTS_THAT_SETTLE):
            # Measurements seldom repeat, and are nearly always written as a program writes them.
            with suppress(ValueError):
                numbers = list(map(float, texts))
                if math.isfinite(sum(numbers)):
                    return numbers
        if self.field == "task" and "".join(texts).isascii():
            return list(map(str.strip, texts))
        return list(map(self.__getitem__, texts))

    def _converter(self) -> Callable[[str], Any]:
        groups: list[tuple[Iterable[str], Callable[[str], Any]]] = [
            (_NAMES, cells.as_name),
            ({*_MARKERS, "judge_failed"}, lambda text: bool(cells.as_flag(text))),
            (BUILT_IN_FLAGS, self._number_or_flag),
            (_AMOUNTS, self._number),
            (_COUNTS, self._count),
            (_TEXTS, trimmed),
            (_LABELS, lambda text: cells.BOOLEANS.get(text.strip().lower(), trimmed(text))),
            (["arm"], self._label),
            (["slice"], lambda text: tuple(filter(None, map(self._label, _listed(text))))),
            (["passed"], lambda text: OUTCOMES.get(text.strip().lower()) or cells.as_flag(text)),
            ([MARK], lambda text: OUTCOMES.get(text.strip().lower()) or self._number_or_flag(text)),
            (["outcome"], _outcome),
            (["scores"], self._scores),
            (["tool_calls"], lambda text: _listed(text) if text.strip() else None),
            ({*OPTIONAL_FIELDS, "metrics"}, _json_or_text),
        ]
        return next((convert for fields, convert in groups if self.field in fields), self._own)

    def _number(self, text: str) -> float | None:
        return cells.as_number(text, self._decimal)

    def _number_or_flag(self, text: str) -> float | bool | None:
        if not cells.is_value(text):
            raise InputError(f"expected a number, or true or false, not {quoted(text)}")
        return self._number(text) if cells.is_number(text) else cells.as_flag(text)

    def _count(self, text: str) -> int | None:
        with suppress(ValueError):
            return int(text)  # exact, however long
        number = self._number(text)
        if number is not None and not number.is_integer():
            raise InputError(f"expected a whole number, not {quoted(text)}")
        return None if number is None else int(number)

    def _scores(self, text: str) -> list[Any] | None:
        return [self._number(s) if isinstance(s, str) else s for s in _listed(text)] or None

    def _label(self, text: Any) -> str | None:
        """`Control` and `control` are one arm, spelled as it first was."""
        name = cells.as_name(text)
        return name and self._spellings.setdefault(name.casefold(), name)

    def _own(self, text: str) -> float | bool | None:
        if self.texts > _TEXTS_THAT_SETTLE and not self._required:
            return None
        if not self._required and not cells.is_value(text):
            self.texts += 1
            self.first_text = self.first_text or text
            return None
        value = self._number_or_flag(text)
        self.numbers += value is not None
        return value


def _outcome(text: str) -> str | None:
    if cells.is_blank(text):
        return None
    return OUTCOMES.get(text.strip().lower()) or ("passed" if cells.as_flag(text) else "missed")


def _json_or_text(text: str) -> Any:
    with suppress(ValueError):
        return parse_json(text)
    return text


def _listed(text: str) -> list[Any]:
    """A cell that holds several values: as JSON, or separated by `;` or `|`."""
    values = _json_or_text(text) if text.lstrip().startswith("[") else text
    return values if isinstance(values, list) else cells.as_names(text)
