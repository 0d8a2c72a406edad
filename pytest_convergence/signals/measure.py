"""Measure the signals of each arm, or of a log. Without NumPy, so `supervise` starts quickly."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from statistics import fmean, median

from pytest_convergence.model.result import Signal
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Trial, as_is, is_heldout, tool_name
from pytest_convergence.signals.kinds import FEWEST_VALUES
from pytest_convergence.signals.reading import Measurement, read_signal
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
    scores = [t.score for t in chain(*arms.values()) if t.score is not None]
    detailed = {name: _with_details(trials) for name, trials in arms.items()}
    rounds = {name: _search_rounds(trials, settings) for name, trials in detailed.items()}
    searched = any(count for _, count in chain(*rounds.values()))

    @cache
    def pinned() -> set[str]:
        return {trial.task for trial in chain(*arms.values()) if trial.heldout}

    def visible(trial: Trial) -> bool:
        held = trial.task in pinned()
        return not is_heldout(
            trial.task, cluster=trial.cluster, pinned=held, holdout=settings.holdout
        )

    bounds, marks = score_range(scores, settings), all(score in (0, 1) for score in scores)
    measures: dict[str, Callable[[str], Measurement]] = {
        "score_variance": lambda arm: _score_variance(arms[arm], bounds, only_0_or_1=marks),
        "output_size_cv": lambda arm: _output_size(detailed[arm], settings, visible),
        "search_utilization": lambda arm: _search_use(rounds[arm] if searched else [], settings),
        "content_similarity": lambda arm: content_similarity(
            detailed[arm],
            settings,
            load=load,
            label=label,
            visible=visible,
            in_log_order=in_log_order,
        ),
    }
    signals: dict[str, dict[str, Signal]] = {arm: {} for arm in arms}
    for name, measure in measures.items():
        control = Measurement()
        for index, arm in enumerate(() if settings.signals.get(name) is False else arms):
            found = measure(arm)
            signals[arm][name] = read_signal(
                name, found, control, settings, in_log_order=in_log_order
            )
            control = control if index else found
    return signals


def _with_details(trials: Sequence[Trial]) -> list[Trial]:
    """Those with an output or a search. The rows of a large table seldom have any."""
    return [
        trial
        for trial in trials
        if trial.output_bytes is not None
        or trial.search_rounds is not None
        or trial.tool_calls is not None
        or trial.total_search_chars is not None
    ]


def _score_variance(
    trials: Sequence[Trial], bounds: tuple[float, float] | None, *, only_0_or_1: bool
) -> Measurement:
    trials = [trial for trial in trials if trial.score is not None]
    width = bounds[1] - bounds[0] if bounds else 10
    if len(trials) < FEWEST_VALUES:
        return Measurement(trials=trials, scale=width)
    if width == 1 and only_0_or_1:
        why = "The scores are only ever 0 or 1: pass marks, not a judge's scale."
        return Measurement(trials=trials, why=why)
    if not bounds:
        why = "The scores fit none of 0-1, 0-10 and 0-100. Set `score_range`."
        return Measurement(trials=trials, scale=width, why=why)
    scores = [trial.score or 0 for trial in trials]
    gains = [t.scores[-1] - t.scores[0] for t in trials if t.scores and len(t.scores) > 1]
    return Measurement(
        value=_deviation(scores),
        trials=trials,
        values=scores,
        resolution=width / 10,
        scale=width,
        details={"mean": fmean(scores), "revision_gain": fmean(gains) if gains else None},
    )


def _output_size(
    trials: Sequence[Trial], settings: Settings, visible: Callable[[Trial], bool]
) -> Measurement:
    trials = [t for t in trials if t.output_bytes is not None and not _is_short(t, settings)]
    if len(trials) < FEWEST_VALUES:
        return Measurement(trials=trials)
    sizes = [trial.output_bytes or 0 for trial in trials]
    mean, middle = fmean(sizes), median(sizes)

    def most_typical() -> Iterator[Trial]:
        last = None
        for trial in sorted(trials, key=lambda trial: abs((trial.output_bytes or 0) - middle)):
            if trial.task != last and visible(trial):
                last = trial.task
                yield trial

    return Measurement(
        value=_deviation(sizes) / (mean or 1),
        trials=trials,
        values=sizes,
        resolution=1,
        unit=mean or 1,
        details={"mean_bytes": mean, "median_bytes": middle},
        alike=most_typical(),
    )


def _search_use(rounds: Sequence[tuple[Trial, float]], settings: Settings) -> Measurement:
    trials = [trial for trial, _ in rounds]
    if len(rounds) < FEWEST_VALUES:
        return Measurement(trials=trials)
    used = [min(1.0, count / settings.max_search_rounds) for _, count in rounds]
    return Measurement(
        value=fmean(used),
        trials=trials,
        values=used,
        details={"least": min(used), "most": max(used)},
    )


def _search_rounds(trials: Sequence[Trial], settings: Settings) -> list[tuple[Trial, float]]:
    return [
        (trial, rounds)
        for trial in trials
        if (rounds := _rounds_of(trial)) is not None
        and not trial.orchestrated
        and not _is_short(trial, settings)
    ]


def _rounds_of(trial: Trial) -> float | None:
    if trial.search_rounds is not None or (trial.tool_calls, trial.total_search_chars) == (
        None,
        None,
    ):
        return trial.search_rounds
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
