"""Names, numbers and yes or no, as people and spreadsheets write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.text import encodable, quoted

_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
# A spreadsheet saves its booleans in the language that it runs in.
_TRUE = "true wahr vrai verdadero verdadeiro vero waar prawda истина"
_FALSE = "false falsch faux falso onwaar fałsz ложь"
BOOLEANS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_YES = "t yes y 1 1.0 1,0 ✓ ✔ ✅ pass passed ok correct success"
_NO = "f no n 0 0.0 0,0 ✗ ✘ ❌ fail failed miss missed incorrect failure"
_FLAGS = BOOLEANS | dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)

_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?\$?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)"
        rf"([{mark}]\d*)?(e[-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """What spellings of one column have in common: `Cost USD` and `cost-usd` give `cost_usd`."""
    return re.sub(r"[\s_-]+", "_", _folded(name))


def as_name(value: Any) -> str | None:
    """The name of a task, an arm or a slice. One name typed on two systems stays one name."""
    if value is None or value != value:
        return None
    if isinstance(value, list | dict):
        raise InputError(f"expected a name, not a {type(value).__name__}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", encodable(str(value))).strip() or None


def as_names(value: Any) -> list[str]:
    """A list of names, or text that separates them by `;` or `|`."""
    if not isinstance(value, list | tuple):
        value = re.split("[;|]", value) if isinstance(value, str) else [value]
    return [name for name in map(as_name, value) if name]


def is_blank(value: Any) -> bool:
    return _folded(value) in _BLANKS if isinstance(value, str) else value is None or value != value


def as_flag(value: Any) -> bool | None:
    if is_blank(value):
        return None
    flag = _FLAGS.get(_folded(str(value)))
    if flag is None:
        raise InputError(f"expected true or false, not {quoted(value)}")
    return flag


def as_number(text: str, decimal: str | None = ".") -> float | None:
    """The number in a cell. `decimal` is the file's decimal mark, where that is known."""
    if is_blank(text):
        return None
    readings = _readings(text)
    if not readings:
        raise InputError(f"expected a number or an empty cell, not {quoted(text)}")
    if decimal in readings:
        return readings[decimal]
    if len(set(readings.values())) > 1:
        raise InputError(
            f"{quoted(text)} may be {readings['.']:g} or {readings[',']:g}; "
            "write numbers with a decimal point and no thousands separator"
        )
    return readings.popitem()[1]


def is_number(text: str) -> bool:
    return bool(_readings(text))


def is_flag(value: Any) -> bool:
    """Whether `as_flag` takes it."""
    return is_blank(value) or _folded(str(value)) in _FLAGS


def is_value(text: str) -> bool:
    return is_flag(text) or is_number(text)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that a column proves to be decimal. `0,5` proves one, and `1,500` does not."""
    marks: set[str] = set()
    for cell in cells:
        readings = _readings(cell)
        if len(readings) == 1:
            marks.update(readings)
        elif not readings and not is_blank(cell):
            return set()
    return marks


def _readings(text: str) -> dict[str, float]:
    text = _folded(text).replace("\u2212", "-")
    power = "e-2" if text.endswith("%") and "e" not in text else ""
    text = text.removesuffix("%" if power else "$").rstrip()
    return {
        mark: float(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", ".") + power)
        for mark, spelling in _SPELLINGS.items()
        if len(text) < 400 and spelling.fullmatch(text)
    }


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()
