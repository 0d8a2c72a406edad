"""The sentences of one finding, and the words that many of them share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pytest_convergence.model.result import Finding, Result
from pytest_convergence.text import listed, number, percent, points, quoted

_PLAIN_NAMES = {
    "passed": "the pass rate",
    "score": "the score",
    "cost_usd": "the cost",
    "latency_ms": "the latency",
}


class Wording(NamedTuple):
    """All but `technical` are for a reader who knows no statistics."""

    why: str
    title: str = ""  # of a run that fails for this reason
    next_step: str = ""
    technical: str = ""  # the test, level or setting behind it

    @property
    def in_full(self) -> str:
        return " ".join(filter(None, (self.why, self.technical, self.next_step)))


Worder = Callable[[Finding, Result], Wording]
_WORDERS: dict[str, Worder] = {}


def words(*kinds: str) -> Callable[[Worder], Worder]:
    """Make the function that follows the wording of these kinds of finding."""

    def register(worder: Worder) -> Worder:
        _WORDERS.update(dict.fromkeys(kinds, worder))
        return worder

    return register


def explain(finding: Finding, result: Result) -> Wording:
    return _WORDERS[finding.kind](finding, result)


def metric_name(name: str) -> str:
    return _PLAIN_NAMES.get(name) or quoted(name)


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def value_text(value: float | None, rate: bool) -> str:
    return percent(value or 0) if rate else number(value or 0)


def change_text(value: float | None, rate: bool, *, signed: bool = False) -> str:
    return points(value or 0, signed=signed) if rate else number(value or 0, signed=signed)


def from_to(finding: Finding) -> str:
    before, after = (value_text(x, finding.rate) for x in (finding.control, finding.observed))
    return f"from {before} to {after}"


def change_of(finding: Finding) -> float:
    return (finding.observed or 0) - (finding.control or 0)


def task_list(finding: Finding, most: int = 5) -> str:
    """A finding keeps only the first of very many tasks, and `count` has their number."""
    shown = finding.tasks[:most]
    more = finding.count - len(shown)
    return listed(shown, most) + (f" and {more:,} more" if more > 0 else "")


def cause(finding: Finding) -> str:
    return f" Most often: {quoted(finding.detail, 200)}." if finding.detail else ""
