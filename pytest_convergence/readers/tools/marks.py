"""From another tool's scores to passes and misses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import FIELDS
from pytest_convergence.model.trials import BUILT_IN_FLAGS
from pytest_convergence.readers.parsing.files import Place
from pytest_convergence.readers.source import Source


class Marked(NamedTuple):
    """A trial that has a mark from each of several scorers, and no verdict yet."""

    place: Place
    row: dict[str, Any]
    marks: Mapping[str, float]  # without those that are missing or NaN


def judge_failure(message: object) -> dict[str, Any]:
    return {"outcome": "void", "judge_failed": True, "message": str(message)}


def own_metrics(scores: Mapping[str, Any]) -> dict[str, Any]:
    """A tool's named scores, but for those whose name means something else to us."""
    return {k: v for k, v in scores.items() if k not in FIELDS and k not in BUILT_IN_FLAGS}


def pick_scorer(source: Source, samples: Sequence[Marked], cure: str, usual: str = "") -> str:
    scorers = dict.fromkeys(name for sample in samples for name in sample.marks)
    if not scorers:
        also = f" Besides, {source.cut}." if source.cut else ""
        raise InputError(f"{source.path} has no scores. {cure}{also}")
    settings = source.settings
    primary = [name for name in scorers if name == settings.primary and name in settings.metrics]
    preferred = source.choices.scorers or primary or [name for name in scorers if name == usual]
    return source.pick(scorers, preferred, "scorer")


def add_marked(source: Source, samples: Sequence[Marked], scorer: str) -> None:
    """Add the samples, judged by this scorer. Others that the settings name become metrics."""
    settings = source.settings
    scorers = {name for sample in samples for name in sample.marks}
    own = [name for name in settings.metrics if name in scorers and name not in FIELDS]
    # `score` is always better when higher, so any other kind of mark keeps its own name.
    as_score = not (scorer in own and scorer == settings.primary)
    if as_score and settings.rule(scorer).better == "lower":
        raise lower_is_better(source, scorer)
    source.scoring = "alone" if as_score else None
    for _, row, marks in samples:
        row |= {name: marks.get(name) for name in own}
        if row.setdefault("outcome", "passed") == "passed" and scorer not in marks:
            row |= judge_failure("The scorer gave no score.")
        if row["outcome"] == "passed" and as_score:
            row["score"] = marks[scorer]
    source.add((place, row) for place, row, _ in samples)


def lower_is_better(source: Source, scorer: str) -> InputError:
    return InputError(
        f"In {source.path}, a lower {scorer} is better. To gate on it, put `primary: {scorer}` "
        f"and `metrics: {{{scorer}: {{better: lower}}}}` in the settings."
    )
