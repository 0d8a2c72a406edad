"""The words that the sentences of many findings share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pytest_convergence.model.result import Comparison, Finding, Result
from pytest_convergence.text import counted, listed, number, p_value, percent, points, quoted

NOT_VERIFIED = "Not verified"
RUN_AGAIN = "Fix the cause and run again."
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
        return joined(self.why, self.technical, self.next_step)


class Phrases:
    """A finding's names and figures, ready to stand in a sentence."""

    def __init__(self, found: Finding, result: Result) -> None:
        self.found, self.result, self.run = found, result, result.run
        self.arm, self.control = quoted(found.arm), quoted(result.run.arms[0])
        self.subject, self.metric = quoted(found.subject), metric_name(found.subject)
        self.from_to = f"from {self.value(found.control)} to {self.value(found.observed)}"
        self.delta = (found.observed or 0) - (found.control or 0)
        self.threshold = self.change(found.threshold)
        self.p = p_value(found.p_value or 0)
        self.cause = f" Most often: {quoted(found.detail, 200)}." if found.detail else ""

    @property
    def comparison(self) -> Comparison:
        return next(each for each in self.result.comparisons if each.candidate == self.found.arm)

    def value(self, value: float | None) -> str:
        return value_text(value, self.found.rate)

    def change(self, change: float | None, *, signed: bool = False) -> str:
        return change_text(change, self.found.rate, signed=signed)

    def count(self, noun: str) -> str:
        return counted(self.found.count, noun)

    def count_of_total(self, noun: str) -> str:
        return f"{self.found.count:,} of {counted(self.found.total, noun)}"

    def tasks(self, most: int = 5) -> str:
        """A finding keeps only the first of very many tasks, and `count` has their number."""
        shown = self.found.tasks[:most]
        more = self.found.count - len(shown)
        return listed(shown, most) + (f" and {more:,} more" if more > 0 else "")


WordingByKind = Mapping[str, Callable[[Phrases], Wording]]


def unverified(why: str, next_step: str = "", technical: str = "") -> Wording:
    return Wording(why, NOT_VERIFIED, next_step, technical)


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def metric_name(name: str) -> str:
    return _PLAIN_NAMES.get(name) or quoted(name)


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def value_text(value: float | None, rate: bool) -> str:
    return percent(value or 0) if rate else number(value or 0)


def change_text(value: float | None, rate: bool, *, signed: bool = False) -> str:
    return points(value or 0, signed=signed) if rate else number(value or 0, signed=signed)
