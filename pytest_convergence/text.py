"""Words and numbers as every message and report writes them."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Sequence

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def encodable(text: str) -> str:
    """The text with each lone surrogate spelled out, so that it can be written as UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clip_middle(text: str, limit: int) -> str:
    """Both ends of a long text. The digest keeps texts apart that differ only in between."""
    if len(text) <= limit:
        return text
    digest = zlib.crc32(text.encode(errors="replace"))
    elision = f"\n[… cut from {len(text):,} characters, digest {digest:08x} …]\n"
    tail = (limit - len(elision)) // 2
    return text[: limit - len(elision) - tail] + elision + text[-tail:]


def one_line(text: str) -> str:
    """The text on one line, without terminal escapes or changes of writing direction."""
    return _CONTROLS.sub("\ufffd", " ".join(encodable(text).split()))


def quoted(value: object, limit: int = 120) -> str:
    """Foreign text inside one of our sentences. Renderers show what backticks enclose literally."""
    return "`" + clip(one_line(str(value)[: 4 * limit]), limit).replace("`", "'") + "`"


def listed(names: Sequence[object], most: int = 5) -> str:
    """'`a`, `b` and 3 more'."""
    shown = ", ".join(quoted(name) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The sentence that follows 'unknown name': the nearest choice, else all of them."""
    from difflib import get_close_matches

    names = list(choices)
    nearest = get_close_matches(name, names, n=1)
    return f"Did you mean {quoted(nearest[0])}?" if nearest else f"Choose from {listed(names, 40)}."


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def number(value: float, *, signed: bool = False) -> str:
    """Three significant digits, but never fewer than the whole part has."""
    if value == 0:
        return "0"
    sign = "+" if signed else ""
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value:{sign}.2e}"
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    text = f"{value:{sign},.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float, *, signed: bool = False) -> str:
    """A share as '37.5%', without a needless '.0'."""
    rounded = round(100 * share, 1) + 0.0
    return f"{rounded:{'+' if signed and rounded else ''},.1f}".removesuffix(".0") + "%"


def points(share: float, *, signed: bool = False) -> str:
    """A difference of two rates, as '25 points'."""
    amount = percent(share, signed=signed)[:-1]
    return f"{amount} {'point' if amount.lstrip('+-') == '1' else 'points'}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if abs(amount) >= 0.1 else f"${number(amount)}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{number(round(seconds, 1) if seconds < 10 else round(seconds))} s"
    if seconds < 7_200:
        return f"{seconds / 60:.0f} min"
    return (
        f"{number(round(seconds / 3_600, 1))} h"
        if seconds < 172_800
        else f"{seconds // 86_400:,.0f} days"
    )


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.2g}"
