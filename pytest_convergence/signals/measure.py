"""Measure the signals of each arm, or of a log. Without NumPy, so `supervise` starts quickly."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, median

from pytest_convergence.model.result import Signal
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Trial, as_is, tool_name
from pytest_convergence.signals.kinds import FEWEST_VALUES, SIGNALS, reading, unknown
from pytest_convergence.signals.similarity import content_similarity

_CHARS_PER_SEARCH = 1_800


def score_range(scores: Iterable[float], settings: Settings) -> tuple[float, float] | None:
    """The declared range, else the smallest of 0-1, 0-10 and 0-100 that holds the scores."""
    declared = settings.declared_range("score")
    values = list(scores)
    if declared or not values or min(values) < 0:
        return declared
    highest = max(values)
    return next(((0.0, top) for top in (1.0, 10.0, 100.0) if highest <= top), None)


def measure_signals(
    arms: Mapping[str, Sequence[Trial]],
    settings: Settings,
    *,
    load: Loader = as_is,
    label: Callable[[str], str] = str,
    in_log_order: bool = False,
) -> dict[str, dict[str, Signal]]:
    """The signals of each arm, without those that the settings switch off.

    The score range, and whether anything searched, are judged over all arms: an arm that stopped
    searching, or that always scores 1, must fire rather than become unknown.
    """
    arms = {name: [t for t in trials if t.outcome != "void"] for name, trials in arms.items()}
    scores = {t.score for trials in arms.values() for t in trials if t.score is not None}
    bounds = score_range(scores, settings)
    rounds = {name: _search_rounds(trials, settings) for name, trials in arms.items()}
    searched = any(map(any, rounds.values()))

    def measure(signal: str, arm: str) -> Signal:
        if signal == "score_variance":
            return _score_variance(arms[arm], settings, bounds, pass_marks=scores <= {0, 1})
        if signal == "output_size_cv":
            return _output_size(arms[arm], settings)
        if signal == "search_utilization":
            return _search_utilization(rounds[arm] if searched else [], settings)
        return content_similarity(
            arms[arm], settings, load=load, label=label, in_log_order=in_log_order
        )

    wanted = [signal for signal in SIGNALS if settings.signals.get(signal) is not False]
    return {arm: {signal: measure(signal, arm) for signal in wanted} for arm in arms}


def _score_variance(
    trials: Sequence[Trial],
    settings: Settings,
    bounds: tuple[float, float] | None,
    *,
    pass_marks: bool,
) -> Signal:
    name = "score_variance"
    scores = [trial.score for trial in trials if trial.score is not None]
    width = bounds[1] - bounds[0] if bounds else 10
    if len(scores) < FEWEST_VALUES:
        return unknown(name, settings, len(scores), scale=width)
    if pass_marks and width == 1:
        why = "The scores are only ever 0 or 1: pass marks, not a judge's scale."
        return unknown(name, settings, len(scores), why, width)
    if not bounds:
        why = "The scores fit none of 0-1, 0-10 and 0-100. Set `score_range`."
        return unknown(name, settings, len(scores), why, width)
    gains = [trial.scores[-1] - trial.scores[0] for trial in trials if len(trial.scores) > 1]
    return reading(
        name,
        settings,
        _deviation(scores),
        len(scores),
        {"mean": fmean(scores), "revision_gain": fmean(gains) if gains else None},
        scale=width,
    )


def _output_size(trials: Sequence[Trial], settings: Settings) -> Signal:
    name = "output_size_cv"
    sizes = [
        trial.output_bytes
        for trial in trials
        if trial.output_bytes is not None and not _is_short(trial, settings)
    ]
    if len(sizes) < FEWEST_VALUES:
        return unknown(name, settings, len(sizes))
    mean = fmean(sizes)
    value = _deviation(sizes) / mean if mean else 0.0
    details = {"mean_bytes": mean, "median_bytes": median(sizes)}
    return reading(name, settings, value, len(sizes), {**details})


def _search_utilization(rounds: Sequence[float], settings: Settings) -> Signal:
    name = "search_utilization"
    if len(rounds) < FEWEST_VALUES:
        return unknown(name, settings, len(rounds))
    used = [min(1.0, count / settings.max_search_rounds) for count in rounds]
    return reading(name, settings, fmean(used), len(used), {"least": min(used), "most": max(used)})


def _search_rounds(trials: Sequence[Trial], settings: Settings) -> list[float]:
    return [
        rounds
        for trial in trials
        if (rounds := _rounds_of(trial)) is not None
        and not trial.orchestrated
        and not _is_short(trial, settings)
    ]


def _rounds_of(trial: Trial) -> float | None:
    if trial.search_rounds is not None:
        return trial.search_rounds
    if trial.tool_calls is None and trial.total_search_chars is None:
        return None
    searches = sum(tool_name(call) == "web_search" for call in trial.tool_calls or ())
    if searches or not trial.total_search_chars:
        return searches
    return max(1, trial.total_search_chars // _CHARS_PER_SEARCH)


def _is_short(trial: Trial, settings: Settings) -> bool:
    kind = trial.task_type
    return kind is not None and any(
        kind.lower().startswith(short.lower()) for short in settings.short_task_types
    )


def _deviation(values: Sequence[float]) -> float:
    """The sample standard deviation: exactly 0 for equal values, and the same in any order."""
    if min(values) == max(values):
        return 0.0
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)
