"""Measure the signals of each arm, or of a log. Without NumPy, so `supervise` starts quickly."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, pairwise
from statistics import fmean, median

from pytest_convergence.model.result import Signal
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Trial, as_is, is_heldout, tool_name
from pytest_convergence.signals.kinds import FEWEST_VALUES, SIGNALS
from pytest_convergence.signals.reading import Measurement, Parts, Unmeasured, read_signal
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
    """The signals of each arm, the control first, without those that the settings switch off.

    The score range, and whether anything searched, are judged over all arms: an arm that stopped
    searching, or that always scores 1, must fire rather than become unknown.
    """
    arms = {name: [t for t in trials if t.outcome != "void"] for name, trials in arms.items()}
    scores = {
        name: [t.score for t in trials if t.score is not None] for name, trials in arms.items()
    }
    all_scores = list(chain(*scores.values()))
    bounds = score_range(all_scores, settings)
    detailed = {name: _with_details(trials) for name, trials in arms.items()}
    rounds = {name: _search_rounds(trials, settings) for name, trials in detailed.items()}
    searched = any(count for found in rounds.values() for _, count in found)

    @cache
    def pinned() -> set[str]:
        return {trial.task for trials in arms.values() for trial in trials if trial.heldout}

    def visible(trial: Trial) -> bool:
        held = trial.task in pinned()
        return not is_heldout(
            trial.task, cluster=trial.cluster, pinned=held, holdout=settings.holdout
        )

    def measure(signal: str, arm: str) -> Measurement | Unmeasured:
        if signal == "score_variance":
            return _score_variance(arms[arm], detailed[arm], scores[arm], bounds, all_scores)
        if signal == "output_size_cv":
            return _output_size(detailed[arm], settings, visible)
        if signal == "search_utilization":
            return _search_utilization(rounds[arm] if searched else [], settings)
        return content_similarity(
            detailed[arm],
            settings,
            load=load,
            label=label,
            visible=visible,
            in_log_order=in_log_order,
        )

    signals: dict[str, dict[str, Signal]] = {arm: {} for arm in arms}
    for name in SIGNALS:
        if settings.signals.get(name) is False:
            continue
        control = None
        for arm in arms:
            found = measure(name, arm)
            signals[arm][name] = read_signal(
                name, found, control, settings, in_log_order=in_log_order
            )
            control = control or found
    return signals


def _with_details(trials: Sequence[Trial]) -> list[Trial]:
    """Those with more for a signal than one score. The rows of a large table seldom have any."""
    return [
        trial
        for trial in trials
        if trial.scores
        or trial.output_bytes is not None
        or trial.search_rounds is not None
        or trial.tool_calls is not None
        or trial.total_search_chars is not None
    ]


def _score_variance(
    trials: Sequence[Trial],
    detailed: Sequence[Trial],
    scores: Sequence[float],
    bounds: tuple[float, float] | None,
    all_scores: Sequence[float],
) -> Measurement | Unmeasured:
    width = bounds[1] - bounds[0] if bounds else 10
    if len(scores) < FEWEST_VALUES:
        return Unmeasured(len(scores), scale=width)
    if width == 1 and all(score in (0, 1) for score in all_scores):
        why = "The scores are only ever 0 or 1: pass marks, not a judge's scale."
        return Unmeasured(len(scores), why, width)
    if not bounds:
        why = "The scores fit none of 0-1, 0-10 and 0-100. Set `score_range`."
        return Unmeasured(len(scores), why, width)
    gains = [trial.scores[-1] - trial.scores[0] for trial in detailed if len(trial.scores) > 1]

    def parts() -> Parts:
        middle = median(scores)
        steps = (high - low for low, high in pairwise(sorted(set(all_scores))))
        tasks = [trial.task for trial in trials if trial.score is not None]
        return Parts(tasks, [abs(score - middle) for score in scores], min([width / 10, *steps]))

    return Measurement(
        value=_deviation(scores),
        n=len(scores),
        parts=parts,
        scale=width,
        details={"mean": fmean(scores), "revision_gain": fmean(gains) if gains else None},
    )


def _output_size(
    trials: Sequence[Trial], settings: Settings, visible: Callable[[Trial], bool]
) -> Measurement | Unmeasured:
    trials = [t for t in trials if t.output_bytes is not None and not _is_short(t, settings)]
    sizes = [trial.output_bytes or 0 for trial in trials]
    if len(sizes) < FEWEST_VALUES:
        return Unmeasured(len(sizes))
    mean, middle = fmean(sizes), median(sizes)

    def parts() -> Parts:
        health = [abs(size - middle) / (mean or 1) for size in sizes]
        order = sorted(range(len(sizes)), key=health.__getitem__)
        typical = filter(visible, map(trials.__getitem__, order))
        first = next(typical, None)
        second = first and next((trial for trial in typical if trial.task != first.task), None)
        examples = (
            ((first.task, first.seed), (second.task, second.seed)) if first and second else ()
        )
        return Parts([trial.task for trial in trials], health, 1 / (mean or 1), examples)

    return Measurement(
        value=_deviation(sizes) / (mean or 1),
        n=len(sizes),
        parts=parts,
        details={"mean_bytes": mean, "median_bytes": middle},
    )


def _search_utilization(
    rounds: Sequence[tuple[str, float]], settings: Settings
) -> Measurement | Unmeasured:
    if len(rounds) < FEWEST_VALUES:
        return Unmeasured(len(rounds))
    used = [min(1.0, count / settings.max_search_rounds) for _, count in rounds]
    return Measurement(
        value=fmean(used),
        n=len(used),
        parts=lambda: Parts([task for task, _ in rounds], used),
        details={"least": min(used), "most": max(used)},
    )


def _search_rounds(trials: Sequence[Trial], settings: Settings) -> list[tuple[str, float]]:
    return [
        (trial.task, rounds)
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
    if all(value == values[0] for value in values):
        return 0.0
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)
