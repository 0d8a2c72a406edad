"""Tables before they have a format, and the figures in them.

A cell is a sentence: our words, with foreign text between backticks. Each format escapes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pytest_convergence.model.result import Estimate
from pytest_convergence.text import dollars, number, percent, points, quoted

Tone = Literal["good", "bad", "warn", "neutral"]

_METRIC_NAMES = {
    "passed": "pass rate",
    "score": "score",
    "cost_usd": "cost",
    "latency_ms": "latency",
    "tokens": "tokens",
    "search_rounds": "search rounds",
}
_TONES: dict[str, Tone] = {
    "better": "good",
    "fixed": "good",
    "passed": "good",
    "ok": "good",
    "worse": "bad",
    "regressed": "bad",
    "failed": "bad",
    "not-verified": "bad",
    "warn": "warn",
    # In capitals they are the words of a command that fails on a warning.
    "OK": "good",
    "WARN": "bad",
}


class Badge(str):
    """A word that each format also gives a colour or a symbol."""

    @property
    def tone(self) -> Tone:
        return _TONES.get(self.partition(" ")[0], "neutral")


class DisplayTable(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]  # for each column


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: range) -> DisplayTable:
    """A table without its empty columns."""
    rows = list(rows)
    kept = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    return DisplayTable(
        [headers[index] for index in kept],
        [[row[index] for index in kept] for row in rows],
        [index in numeric for index in kept],
    )


def metric_name(name: str) -> str:
    return _METRIC_NAMES.get(name) or quoted(name)


def capital(name: str) -> str:
    return name[:1].upper() + name[1:]


def level(name: str, value: float | None, *, rate: bool = False) -> str:
    if value is None:
        return ""
    if rate:
        return percent(value)
    if name == "cost_usd":
        return dollars(value)
    return f"{number(value)} ms" if name == "latency_ms" else number(value)


def change(name: str, estimate: Estimate) -> str:
    if estimate.delta is None:
        return ""
    if estimate.rate:
        return points(estimate.delta, signed=True)
    return signed_amount(name, estimate.delta) + (" ms" if name == "latency_ms" else "")


def interval(name: str, estimate: Estimate) -> str:
    if estimate.ci is None:
        return ""
    if estimate.rate:
        return " to ".join(percent(bound, signed=True)[:-1] for bound in estimate.ci)
    return " to ".join(signed_amount(name, bound) for bound in estimate.ci)


def relative(before: float | None, after: float | None) -> str:
    """The change in whole percent, or nothing where there is no base to take it from."""
    if not before or after is None:
        return ""
    share = round(100 * (after - before) / abs(before), 0)
    return f"{share:+,.0f}%" if share else "0%"


def finding(estimate: Estimate) -> Badge:
    """The word for a change. Where only the test on this suite found it, the word says so."""
    if estimate.delta is None:
        return Badge("unknown")
    found = estimate.change not in ("same", "unclear")
    on_suite_only = found and estimate.p_value is not None and estimate.p_value > 0.05
    return Badge(f"{estimate.change} on this suite" if on_suite_only else estimate.change)


def estimate_cells(name: str, estimate: Estimate) -> list[str]:
    """Control, candidate, change, interval and finding."""
    return [
        level(name, estimate.control, rate=estimate.rate),
        level(name, estimate.candidate, rate=estimate.rate),
        change(name, estimate),
        interval(name, estimate),
        finding(estimate),
    ]


def signed_amount(name: str, value: float) -> str:
    if name == "cost_usd" and value:
        return ("+" if value > 0 else "-") + dollars(abs(value))
    return number(value, signed=True)
