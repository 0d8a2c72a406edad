"""From paired values to the figures that a report shows."""

from __future__ import annotations

import math

import numpy as np

from pytest_convergence.gate import levels
from pytest_convergence.gate.pairs import Measured, MeasuredClasses, Pairs
from pytest_convergence.gate.table import EVEN, Metric
from pytest_convergence.model.result import Change, Estimate
from pytest_convergence.stats.classification import bootstrap_interval
from pytest_convergence.stats.intervals import DRAWS, Shape, paired_interval
from pytest_convergence.stats.rates import noise_floor
from pytest_convergence.stats.signflip import SignFlip

TIE = 0.05  # of the scale
_SLICE_DRAWS = 2_000
_TWO_SIDED = 2 * levels.PROMOTION


def estimate(measured: Measured, metric: Metric, *, draws: int = DRAWS) -> Estimate:
    settings = measured.pairs.table.settings
    better, gating = settings.direction(metric.name), settings.gates_on(metric.name)
    tasks, control, candidate = measured.by_task
    if not len(tasks):
        return Estimate(
            control=None, candidate=None, better=better, rate=metric.rate, gating=gating
        )
    base, delta = float(control.mean()), measured.delta
    if isinstance(measured, MeasuredClasses):
        interval = bootstrap_interval(measured.before, measured.after, measured.pairs.units)
    elif metric.name == "preference" and measured.pairs.table.prefers:
        # A win or a loss moves it by a half, as a fix or a break moves a rate by one.
        sums, sizes = measured.by_unit
        ends = paired_interval(sums / EVEN, sizes, shape="rate", draws=draws)
        interval = ends and (ends[0] * EVEN, ends[1] * EVEN)
    else:
        shape: Shape = (
            "rate" if metric.binary or metric.k else "score" if metric.bounds else "amount"
        )
        interval = paired_interval(*measured.by_unit, shape=shape, span=metric.span, draws=draws)
    return Estimate(
        control=base,
        candidate=float(candidate.mean()),
        delta=delta,
        relative=delta / abs(base) if base else None,
        ci=interval and agreeing_with_test(interval, delta, measured.task_test),
        p_value=measured.task_test.p_value,
        suite_p_value=measured.suite_test.p_value,
        tasks=len(tasks),
        change=_change(measured, metric.sign),
        better=better,
        rate=metric.rate,
        gating=gating,
    )


def slice_estimate(measured: Measured, metric: Metric) -> Estimate:
    """A run may have hundreds of slices, and no gate reads their intervals."""
    return estimate(measured, metric, draws=_SLICE_DRAWS)


def every_seed_estimate(pairs: Pairs) -> Estimate | None:
    """pass^k: the share of tasks that passed on every seed."""
    passed = pairs.table.metrics["passed"]
    measured = pairs.measured(passed)
    tasks, control, candidate = measured.by_task
    if len(tasks) == len(measured.pairs):
        return None
    first_of_each = measured.pairs.where(np.searchsorted(measured.pairs.task, tasks))
    return estimate(first_of_each.between(1.0 * (control == 1), 1.0 * (candidate == 1)), passed)


def scale(measured: Measured, metric: Metric) -> float:
    """What a hundred points are: the metric's range, or the control's mean where it has none."""
    if metric.bounds or not len(measured.pairs):
        return metric.span
    # Of the sizes: rewards of both signs can cancel, and any noise would then be a huge change.
    return float(np.abs(measured.by_task[1]).mean()) or metric.span


def floor_of(measured: Measured, metric: Metric) -> float:
    """The noise floor: the standard error of the control's mean."""
    control, units = measured.by_task[1], len(measured.by_unit[0])
    if metric.rate:
        return noise_floor(float(control.mean()), units)
    return float(control.std(ddof=1)) / math.sqrt(units) if len(control) > 1 else 0.0


def agreeing_with_test(
    interval: tuple[float, float], delta: float, test: SignFlip
) -> tuple[float, float]:
    """Where the interval and the exact test disagree about zero, the test wins."""
    low, high = min(interval[0], delta), max(interval[1], delta)
    if test.p_value > _TWO_SIDED:
        return min(low, 0.0), max(high, 0.0)
    return (max(low, 0.0), high) if delta > 0 else (low, min(high, 0.0))


def _change(measured: Measured, sign: int) -> Change:
    """As for the verdict: harm is judged on this suite, and anything else as a promotion is."""
    if not measured.suite_test.deciding:
        return "same"
    if sign and measured.suite_test.toward(-sign) <= levels.REGRESSION:
        return "worse"
    test = measured.promotion_test
    if test.p_value > _TWO_SIDED:
        return "unclear"
    if sign:
        return "better" if test.sign == sign else "worse"
    return "higher" if test.sign > 0 else "lower"
