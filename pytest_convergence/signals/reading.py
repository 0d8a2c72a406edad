"""From what was measured in an arm to a signal that fires, does not, or cannot tell.

A value past its threshold fires only where a healthy pipeline would seldom give it. Tasks are
counted for that, not trials, since the seeds of a task tend to agree.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from pytest_convergence.model.result import Signal
from pytest_convergence.model.settings import Settings
from pytest_convergence.signals.kinds import LONG_OUTPUT, SIGNALS, rule_for
from pytest_convergence.text import counted, number

DIFFERENCE_LEVEL = 0.02  # one-sided, for an arm against the control
_CHANCE = 0.005  # for each of four signals
_HEALTHY_SPREAD = 1.7  # thresholds
_HEALTHY_DISTANCE = 0.15  # of a mean share from its threshold
_SHARE_PRIOR = 3  # the weight of a shrinkage prior on their deviation, in values
_SHARE_ERRORS = 2.8
ENOUGH_TASKS = 20
_ENOUGH_SCORES = 20
_ENOUGH_OUTLIERS = 6  # for their absence to reach DIFFERENCE_LEVEL
_TOTALLY_ALIKE = 0.95


class Unmeasured(NamedTuple):
    n: int
    why: str = ""
    scale: float = 1


class Parts(NamedTuple):
    """The values that went into a signal."""

    tasks: Sequence[str]
    health: Sequence[float]  # what each value adds; more is further from collapse
    resolution: float | None = None  # of the values, where the signal is their spread and no mean
    examples: tuple[tuple[str, int], ...] = ()
    usual_deviation: float = 0.28  # of healthy values, where the signal is their mean


@dataclass(frozen=True, kw_only=True)
class Measurement:
    value: float
    n: int
    parts: Callable[[], Parts]  # costly on a large run, and needed only past the threshold
    scale: float = 1
    details: dict[str, float | str | None] = field(default_factory=dict)
    examples: tuple[tuple[str, int], ...] = ()
    other_cause: str = ""  # makes it fire although its value is within the threshold


def read_signal(
    name: str,
    found: Measurement | Unmeasured,
    control: Measurement | Unmeasured | None,
    settings: Settings,
    *,
    in_log_order: bool,
) -> Signal:
    kind, rule = SIGNALS[name], rule_for(name, settings)
    threshold = kind.threshold * found.scale if rule.threshold is None else rule.threshold
    signal = Signal(status="unknown", threshold=threshold, fires=kind.fires)
    if isinstance(found, Unmeasured):
        return replace(signal, n=found.n, diagnosis=found.why or kind.needs)
    signal = replace(
        signal,
        value=found.value,
        n=found.n,
        details=found.details,
        examples=found.examples,
    )
    if not is_past(signal) and not found.other_cause:
        return replace(signal, status="ok")

    parts = found.parts()
    signal = replace(signal, examples=found.examples or parts.examples)
    worse = _p_worse(parts, control.parts()) if isinstance(control, Measurement) else None
    if worse is not None:
        signal = replace(signal, details=found.details | {"worse_p_value": worse})
    tasks = signal.n if in_log_order else len(set(parts.tasks))
    signal = replace(signal, details=signal.details | {"tasks": tasks})
    value = number(round(found.value, 4))
    fires = is_total_collapse(name, signal) or _is_beyond_chance(
        found.value, parts, threshold, tasks
    )
    if parts.resolution is not None and not in_log_order:
        fires = fires and not _may_lack_outliers(name, signal, control, worse)
    if fires or found.other_cause or (worse is not None and worse <= _CHANCE):
        diagnosis = kind.diagnosis.format(value) if is_past(signal) else found.other_cause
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
    """One score or one long text for everything, which no pipeline does by chance or by design."""
    if name == "score_variance":
        return signal.value == 0 and signal.n >= _ENOUGH_SCORES
    long = (detail(signal, "median_length") or 0) >= LONG_OUTPUT
    return name == "content_similarity" and long and (signal.value or 0) > _TOTALLY_ALIKE


def detail(signal: Signal | None, key: str) -> float | None:
    value = signal.details.get(key) if signal else None
    return None if isinstance(value, str) else value


def _may_lack_outliers(
    name: str, signal: Signal, control: Measurement | Unmeasured | None, worse: float | None
) -> bool:
    """A healthy spread may rest on rare outliers, and by chance a run may have none of them."""
    few = name == "score_variance" and signal.n < _ENOUGH_SCORES
    if worse is None or not isinstance(control, Measurement):
        return few
    healthy, total = not is_past(signal, control.value), is_total_collapse(name, signal)
    distances, threshold = control.parts().health, signal.threshold or 0
    outliers = sum(distance > (0 if total else threshold) for distance in distances)
    if 0 < outliers < _ENOUGH_OUTLIERS and median(distances) < threshold / 3:
        return healthy or total or few
    few = few or (healthy and not total and (detail(signal, "tasks") or 0) < ENOUGH_TASKS)
    return few and worse > DIFFERENCE_LEVEL


def _is_beyond_chance(value: float, parts: Parts, threshold: float, tasks: int) -> bool:
    if parts.resolution is None:
        mean = math.fsum(parts.health) / len(parts.health)
        scatter = math.fsum((each - mean) ** 2 for each in parts.health) / len(parts.health)
        variance = (tasks * scatter + _SHARE_PRIOR * parts.usual_deviation**2) / (
            tasks - 1 + _SHARE_PRIOR
        )
        distance = abs(value - threshold) + _HEALTHY_DISTANCE
        return distance >= _SHARE_ERRORS * math.sqrt(variance / tasks)
    if not 1 < tasks < ENOUGH_TASKS:
        return tasks > 1
    from scipy.special import chdtr

    # Rounding to a coarse scale hides this much variance, and makes ties common.
    variance = max(value**2, parts.resolution**2 / 12)
    ratio = variance / (_HEALTHY_SPREAD * threshold) ** 2
    return bool(chdtr(tasks - 1, (tasks - 1) * ratio) <= _CHANCE)


def _p_worse(parts: Parts, control: Parts) -> float | None:
    """The sign-flip test of this arm against the control, one-sided. None: no task is in both."""
    from pytest_convergence.stats.signflip import sign_flip  # `supervise` does without NumPy

    own, before = _by_task_and_turn(parts), _by_task_and_turn(control)
    differences = [round(health - before[key], 9) for key, health in own.items() if key in before]
    return sign_flip(differences).toward(-1) if differences else None


def _by_task_and_turn(parts: Parts) -> dict[tuple[str, int], float]:
    turns: Counter[str] = Counter()
    keyed = {}
    for task, health in zip(parts.tasks, parts.health, strict=True):
        turns[task] += 1
        keyed[task, turns[task]] = health
    return keyed
