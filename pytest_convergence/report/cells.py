"""Tables before they have a format, and the figures in them.

A cell is a sentence: our words, with foreign text between backticks. Each format escapes it.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Literal, NamedTuple

from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.result import Estimate
from pytest_convergence.text import dollars, number, percent, points, quoted

Tone = Literal["good", "bad", "warn", "neutral"]

_METRIC_NAMES = {
    "passed": "pass rate",
    "cost_usd": "cost",
    "latency_ms": "latency",
    "search_rounds": "search rounds",
    "f1": "F1",
}
# In capitals they are the words of a command that fails on a warning.
_WORDS: dict[Tone, tuple[str, ...]] = {
    "good": ("better", "fixed", "passed", "ok", "OK"),
    "bad": ("worse", "regressed", "failed", "not-verified", "WARN"),
    "warn": ("warn",),
}


class Badge(str):
    """A word that each format also gives a colour or a symbol."""

    @property
    def tone(self) -> Tone:
        word = self.partition(" ")[0]
        return next((tone for tone, words in _WORDS.items() if word in words), "neutral")


class DisplayTable(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]  # for each column
    caption: str = ""

    def with_columns(self, kept: Sequence[int]) -> DisplayTable:
        return self._replace(
            headers=[self.headers[index] for index in kept],
            rows=[[row[index] for index in kept] for row in self.rows],
            numeric=[self.numeric[index] for index in kept],
        )


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: range) -> DisplayTable:
    """A table without its empty columns."""
    columns = range(len(headers))
    full = DisplayTable(headers, list(rows), [index in numeric for index in columns])
    return full.with_columns([index for index in columns if any(row[index] for row in full.rows)])


def without_constants(full: DisplayTable, *, keep: Container[str]) -> DisplayTable:
    """The table with each column that is the same on every row said once, in its caption."""
    kept, same = [], []
    for index, header in enumerate(full.headers):
        if len(full.rows) < 2 or header in keep or len({row[index] for row in full.rows}) > 1:
            kept.append(index)
        else:
            same.append(f"{header}: {full.rows[0][index]}")
    caption = f"The same on every row ({'; '.join(same)})." if same else ""
    return full.with_columns(kept)._replace(caption=caption)


def metric_name(name: str) -> str:
    is_a_word = built_in(name).better and not built_in(name).flag
    return _METRIC_NAMES.get(name) or (name if is_a_word else quoted(name))


def level(name: str, value: float | None, *, rate: bool = False) -> str:
    if value is None:
        return ""
    if rate:
        return percent(value)
    if name == "cost_usd":
        return dollars(value)
    return f"{number(value)} ms" if name == "latency_ms" else number(value)


def change(name: str, delta: float | None, *, rate: bool = False) -> str:
    if delta is None:
        return ""
    if rate:
        return points(delta, signed=True)
    return _signed(name, delta) + (" ms" if name == "latency_ms" else "")


def _interval(name: str, estimate: Estimate) -> str:
    if estimate.ci is None:
        return ""
    if estimate.rate:
        return " to ".join(percent(bound, signed=True)[:-1] for bound in estimate.ci)
    return " to ".join(_signed(name, bound) for bound in estimate.ci)


def relative(before: float | None, after: float | None) -> str:
    """The change in whole percent, or nothing where there is no base to take it from."""
    if not before or after is None:
        return ""
    share = round(100 * (after - before) / abs(before), 0)
    return f"{share:+,.0f}%" if share else "0%"


def before_after(name: str, before: float | None, after: float | None) -> str:
    """'$0.01 → $0.025 (+150%)', or one figure where they read alike."""
    levels = dict.fromkeys(level(name, value) for value in (before, after))
    share = relative(before, after) if len(levels) > 1 else ""
    return " → ".join(levels) + (share and f" ({share})")


def _finding(estimate: Estimate) -> Badge:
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
        change(name, estimate.delta, rate=estimate.rate),
        _interval(name, estimate),
        _finding(estimate),
    ]


def _signed(name: str, value: float) -> str:
    if name == "cost_usd" and value:
        return ("+" if value > 0 else "-") + dollars(abs(value))
    return number(value, signed=True)
