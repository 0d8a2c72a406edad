"""From another tool's scores to passes and misses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import FIELDS
from pytest_convergence.readers.files import Place
from pytest_convergence.readers.source import Choices, Source, pick


class Marked(NamedTuple):
    """A trial that has a mark from each of several scorers, and no verdict yet."""

    place: Place
    row: dict[str, Any]
    marks: Mapping[str, float]  # without those that are missing or NaN


def add_marked(source: Source, samples: Sequence[Marked], choices: Choices, cure: str) -> str:
    """Add the samples, judged by the chosen scorer, and return its name.

    Other scorers become metrics where the settings name them.
    """
    settings = source.settings
    scorers = dict.fromkeys(name for sample in samples for name in sample.marks)
    if not scorers:
        also = f" Besides, {source.cut}." if source.cut else ""
        raise InputError(f"{source.path} has no scores. {cure}{also}")
    own = [name for name in scorers if name in settings.metrics and name not in FIELDS]
    preferred = choices.scorers or [name for name in own if name == settings.primary]
    scorer = pick(scorers, preferred, source.path, "scorer")
    # `score` is always better when higher, so any other kind of mark keeps its own name.
    as_score = not (scorer in own and scorer == settings.primary)
    if as_score and settings.rule(scorer).better == "lower":
        raise lower_is_better(source, scorer)
    source.scoring = "alone" if as_score else None
    for place, row, marks in samples:
        row = {"outcome": "passed", **row, **{name: marks.get(name) for name in own}}
        if row["outcome"] == "passed" and scorer not in marks:
            row |= {"outcome": "void", "message": "The scorer gave no score."}
        if row["outcome"] == "passed" and as_score:
            row["score"] = marks[scorer]
        source.add(place, row)
    return scorer


def lower_is_better(source: Source, scorer: str) -> InputError:
    return InputError(
        f"In {source.path}, a lower {scorer} is better. To gate on it, put `primary: {scorer}` "
        f"and `metrics: {{{scorer}: {{better: lower}}}}` in the settings."
    )


def settle_marks(sources: Sequence[Source]) -> None:
    """Decide what the scores mean, for all arms together so that they mean the same in each.

    Marks of 0, a half and 1 are wrong, partly right and right. Any others are a scale with no pass
    mark, so every trial passes and the score is the primary metric. A score that only repeats the
    pass mark is dropped.
    """
    scored = [(s, t) for s in sources if s.scoring for t in s.trials if t.score is not None]
    marks = {trial.score for _, trial in scored}
    for source, trial in scored:
        if source.scoring == "alone" and marks <= {0, 0.5, 1} and trial.score != 1:
            trial.passed, trial.outcome = False, "missed"
    settings = sources[0].settings
    wanted = settings.primary == "score" or "score" in settings.metrics
    if (
        not wanted
        and all(s.scoring for s in sources)
        and all(t.score == t.passed for _, t in scored)
    ):
        for _, trial in scored:
            trial.score = None
