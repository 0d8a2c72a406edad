"""From what was measured in an arm to a signal that fires, does not, or cannot tell.

A value past its threshold fires only where a healthy pipeline would seldom give it. Tasks are
counted for that, not trials, since the seeds of a task tend to agree.
"""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise
from statistics import fmean, median

from msgspec.structs import replace

from pytest_convergence.model.result import Signal
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.signals.kinds import LONG_OUTPUT, SIGNALS, rule_for
from pytest_convergence.text import counted, number

DIFFERENCE_LEVEL = 0.02  # one-sided, for an arm against the control
ENOUGH_TASKS = 20
_CHANCE = 0.005  # of firing on a healthy pipeline, for each of four signals
_HEALTHY_SPREAD = 1.7  # as a multiple of the threshold
_HEALTHY_DISTANCE = 0.15  # of a mean from its threshold
_PRIOR_VALUES = 3  # the weight of the shrinkage prior on the deviation around a mean
_STANDARD_ERRORS = 2.8
_ENOUGH_SCORES = 20
_ENOUGH_OUTLIERS = 6  # for their absence to reach DIFFERENCE_LEVEL
_TOTALLY_ALIKE = 0.95


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A mean of shares, or a spread where it has a `resolution`. It may have no `value`."""

    value: float | None = None
    trials: Sequence[Trial] = ()
    values: Sequence[float] = ()  # one for each trial; in a mean, more is further from collapse
    resolution: float | None = None  # the coarsest that the values' scale can be
    unit: float = 1  # what a spread was divided by
    usual_deviation: float = 0.28  # of healthy values around a mean
    scale: float = 1  # of the default threshold
    why: str = ""  # it is unknown, or fires although its value is within the threshold
    details: dict[str, float | str | None] = field(default_factory=dict)
    examples: tuple[tuple[str, int], ...] = ()
    alike: Iterable[Trial] = ()  # examples that are worth looking for only past the threshold

    @cached_property
    def health(self) -> Sequence[float]:
        """What each trial adds to the signal. More is further from collapse."""
        if self.resolution is None:
            return self.values
        middle = median(self.values)
        return array("d", (abs(value - middle) / self.unit for value in self.values))


def read_signal(
    name: str, found: Measurement, control: Measurement, settings: Settings, *, in_log_order: bool
) -> Signal:
    kind, rule = SIGNALS[name], rule_for(name, settings)
    threshold = kind.threshold * found.scale if rule.threshold is None else rule.threshold
    signal = Signal(
        status="unknown",
        value=found.value,
        threshold=threshold,
        n=len(found.trials),
        fires=kind.fires,
        details=dict(found.details),
        examples=found.examples,
    )
    if found.value is None:
        return replace(signal, diagnosis=found.why or kind.needs)
    if not is_past(signal) and not found.why:
        return replace(signal, status="ok")

    if len(alike := tuple((trial.task, trial.seed) for trial in islice(found.alike, 2))) == 2:
        signal = replace(signal, examples=alike)
    if (worse := _p_worse(found, control)) is not None:
        signal.details["worse_p_value"] = worse
    tasks = signal.n if in_log_order else len({trial.task for trial in found.trials})
    signal.details["tasks"] = tasks
    if is_total_collapse(name, signal):
        fires = True
    elif found.resolution is None:
        fires = _mean_is_clear(signal, found, tasks)
    else:
        # A log is watched for an early warning, and blocks no change.
        doubtful = not in_log_order and _may_lack_outliers(name, signal, control, tasks)
        fires = not doubtful and _spread_is_clear(signal, found, control, tasks)
    value = number(round(found.value, 4))
    if fires or found.why or (worse is not None and worse <= _CHANCE):
        diagnosis = kind.diagnosis.format(value) if is_past(signal) else found.why
        advice = rule.interventions or kind.interventions
        return replace(signal, status="warn", diagnosis=diagnosis, interventions=advice)
    few = counted(tasks, "run" if in_log_order else "task")
    why = f"It is {value}, which chance can give on {few}. It takes more of them to tell."
    return replace(signal, diagnosis=why)


def is_past(signal: Signal, value: float | None = None) -> bool:
    """Whether the signal's value, or another, lies on the firing side of its threshold."""
    value = signal.value if value is None else value
    if value is None or signal.threshold is None:
        return False
    return value < signal.threshold if signal.fires == "below" else value > signal.threshold


def is_total_collapse(name: str, signal: Signal) -> bool:
    """One score or one long text for everything."""
    if name == "score_variance":
        return signal.value == 0 and signal.n >= _ENOUGH_SCORES
    long = (detail(signal, "median_length") or 0) >= LONG_OUTPUT
    return name == "content_similarity" and long and (signal.value or 0) > _TOTALLY_ALIKE


def detail(signal: Signal | None, key: str) -> float | None:
    value = signal.details.get(key) if signal else None
    return None if isinstance(value, str) else value


def _mean_is_clear(signal: Signal, found: Measurement, tasks: int) -> bool:
    """Whether the mean lies too many standard errors from a healthy one."""
    mean = fmean(found.values)
    squares = tasks * fmean((value - mean) ** 2 for value in found.values)
    squares += _PRIOR_VALUES * found.usual_deviation**2
    error = math.sqrt(squares / (tasks - 1 + _PRIOR_VALUES) / tasks)
    distance = abs((signal.value or 0) - (signal.threshold or 0)) + _HEALTHY_DISTANCE
    return distance >= _STANDARD_ERRORS * error


def _spread_is_clear(signal: Signal, found: Measurement, control: Measurement, tasks: int) -> bool:
    """The chi-squared test of the variance against a healthy one."""
    if not 1 < tasks < ENOUGH_TASKS:
        return tasks > 1
    # Rounding to a coarse scale hides this much variance, and makes ties common.
    steps = (high - low for low, high in pairwise(sorted({*found.values, *control.values})))
    hidden = (min([found.resolution or 0, *steps]) / found.unit) ** 2 / 12
    ratio = max((signal.value or 0) ** 2, hidden) / (_HEALTHY_SPREAD * (signal.threshold or 0)) ** 2
    return ratio < 1 and chi_squared_cdf((tasks - 1) * ratio, tasks - 1) <= _CHANCE


def chi_squared_cdf(x: float, freedom: int) -> float:
    """By its power series, for x up to 20. Importing SciPy takes longer than a small run."""
    powers = (freedom / 2 + term for term in range(50))
    return sum((x / 2) ** power / math.gamma(power + 1) for power in powers) * math.exp(-x / 2)


def _may_lack_outliers(name: str, signal: Signal, control: Measurement, tasks: int) -> bool:
    """A healthy spread may rest on rare outliers, and by chance a run may have none of them."""
    few = name == "score_variance" and signal.n < _ENOUGH_SCORES
    if (worse := detail(signal, "worse_p_value")) is None:
        return few
    healthy, threshold = not is_past(signal, control.value), signal.threshold or 0
    outliers = sum(distance > threshold for distance in control.health)
    if 0 < outliers < _ENOUGH_OUTLIERS and median(control.health) < threshold / 3:
        return healthy or few
    return (few or (healthy and tasks < ENOUGH_TASKS)) and worse > DIFFERENCE_LEVEL


def _p_worse(found: Measurement, control: Measurement) -> float | None:
    """The sign-flip test of this arm against the control, one-sided. None: no task is in both."""
    if control.value is None:
        return None
    import numpy as np  # `supervise` does without it

    from pytest_convergence.stats.signflip import sign_flip

    own, before = np.asarray(found.health), np.asarray(control.health)
    if [trial.task for trial in found.trials] != [trial.task for trial in control.trials]:
        ours, theirs = _by_task(found), _by_task(control)
        pairs = [pair for task in ours for pair in zip(ours[task], theirs[task], strict=False)]
        own, before = np.reshape(pairs, (-1, 2)).T
    return sign_flip(np.round(own - before, 9)).toward(-1) if len(own) else None


def _by_task(found: Measurement) -> dict[str, list[float]]:
    health = defaultdict(list)
    for trial, value in zip(found.trials, found.health, strict=True):
        health[trial.task].append(value)
    return health
