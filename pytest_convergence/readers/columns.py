"""What each column of a results table may hold, and how its texts become values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import BUILT_IN_FLAGS
from pytest_convergence.readers import cells
from pytest_convergence.readers.files import parse_json
from pytest_convergence.readers.table import trimmed
from pytest_convergence.text import quoted

_MARKERS = {"critical", "heldout", "confirmation", "reused", "orchestrated"}
_NAMES = {"task", "cluster", "task_type", "model", "judge", "fingerprint", "behaviour"}
_AMOUNTS = {"score", "cost_usd", "tokens", "latency_ms", "search_rounds", "total_search_chars"}
_COUNTS = {"seed", "retries", "output_bytes"}
_OUTCOMES = {
    **dict.fromkeys(("errored", "error", "timeout", "crash", "crashed"), "errored"),
    **dict.fromkeys(("void", "skip", "skipped"), "void"),
}
_MOST_REMEMBERED = 100_000
_TEXTS_THAT_SETTLE = 50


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

    def of_texts(self, texts: Sequence[str]) -> list[Any]:
        """The values of a table's cells."""
        if self._decimal == "." and (self.field in _AMOUNTS or self.numbers > _TEXTS_THAT_SETTLE):
            # Measurements seldom repeat, and are nearly always written as a program writes them.
            with suppress(ValueError):
                numbers = list(map(float, texts))
                if math.isfinite(sum(numbers)):
                    return numbers
        if self.field == "task" and "".join(texts).isascii():
            return [text.strip() or None for text in texts]
        return list(map(self.__getitem__, texts))

    def of_json(self, values: list[Any]) -> list[Any]:
        """The values of JSON, which have their types already, unless they are stored as text."""
        kinds = set(map(type, values))
        if self.field == "output":
            return values
        if kinds == {str}:
            return self.of_texts(values)
        if self.field in _NAMES or self.field == "arm":
            return list(map(cells.as_name, values))
        if self.field == "passed" and float in kinds:
            return list(map(cells.as_flag, values))
        self.numbers += len(values) if kinds & {int, float, bool} else 0
        return [self[v] if type(v) is str else v for v in values] if str in kinds else values

    def _converter(self) -> Callable[[str], Any]:
        groups: list[tuple[Iterable[str], Callable[[str], Any]]] = [
            (_NAMES, cells.as_name),
            (_MARKERS, lambda text: bool(cells.as_flag(text))),
            (BUILT_IN_FLAGS, cells.as_flag),
            (_AMOUNTS, self._number),
            (_COUNTS, self._count),
            (["arm"], self._label),
            (["slice"], lambda text: tuple(filter(None, map(self._label, _listed(text))))),
            (["passed"], lambda text: _OUTCOMES.get(text.strip().lower()) or cells.as_flag(text)),
            (["outcome"], _outcome),
            (["scores"], self._scores),
            (["tool_calls"], lambda text: _listed(text) if text.strip() else None),
            (["output", "message"], trimmed),
            (["metrics"], lambda text: None),
        ]
        return next((convert for fields, convert in groups if self.field in fields), self._own)

    def _number(self, text: str) -> float | None:
        return cells.as_number(text, self._decimal)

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
        if self.texts > _TEXTS_THAT_SETTLE:
            return None
        try:
            value = self._number(text)
        except InputError as no_number:
            try:
                value = cells.as_flag(text)
            except InputError:
                if self._required or cells.is_number(text):
                    raise no_number from None
                self.texts += 1
                self.first_text = self.first_text or text
                return None
        self.numbers += value is not None
        return value


def _outcome(text: str) -> str | None:
    if cells.is_blank(text):
        return None
    return _OUTCOMES.get(text.strip().lower()) or ("passed" if cells.as_flag(text) else "missed")


def _listed(text: str) -> list[Any]:
    """A cell that holds several values: as JSON, or separated by `;` or `|`."""
    if text.lstrip().startswith("["):
        with suppress(ValueError):
            return list(parse_json(text))
    return cells.as_names(text)
