"""From paired values to the figures that a report shows."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate import levels
from pytest_convergence.gate.pairs import Measured, MeasuredClasses, Pairs
from pytest_convergence.gate.table import EVEN
from pytest_convergence.model.result import Change, Estimate, Preference
from pytest_convergence.stats.classification import bootstrap_interval
from pytest_convergence.stats.intervals import DRAWS, Shape, paired_interval
from pytest_convergence.stats.signflip import SignFlip

TIE = 0.05  # of the scale
_TWO_SIDED = 2 * levels.PROMOTION


def estimate(measured: Measured, *, draws: int = DRAWS) -> Estimate:
    settings, metric = measured.pairs.table.settings, measured.metric
    better, gating = settings.direction(metric.name), settings.gates_on(metric.name)
    unknown = Estimate(control=None, candidate=None, better=better, rate=metric.rate, gating=gating)
    tasks, control, candidate = measured.by_task
    if not len(tasks):
        return unknown
    base, delta, interval = float(control.mean()), measured.delta, _interval(measured, draws)
    return replace(
        unknown,
        control=base,
        candidate=float(candidate.mean()),
        delta=delta,
        relative=delta / abs(base) if base else None,
        ci=interval and agreeing_with_test(interval, delta, measured.task_test),
        p_value=measured.task_test.p_value,
        suite_p_value=measured.suite_test.p_value,
        tasks=len(tasks),
        change=_change(measured),
    )


def _interval(measured: Measured, draws: int) -> tuple[float, float] | None:
    if isinstance(measured, MeasuredClasses):
        return bootstrap_interval(measured.before, measured.after, measured.pairs.units)
    metric, (sums, sizes) = measured.metric, measured.by_unit
    if metric.name == "preference" and measured.pairs.table.prefers:
        # A win or a loss moves it by a half, as a fix or a break moves a rate by one.
        ends = paired_interval(sums / EVEN, sizes, shape="rate", draws=draws)
        return ends and (ends[0] * EVEN, ends[1] * EVEN)
    shape: Shape = "rate" if metric.binary or metric.k else "score" if metric.bounds else "amount"
    return paired_interval(sums, sizes, shape=shape, span=metric.span, draws=draws)


def agreeing_with_test(
    interval: tuple[float, float], delta: float, test: SignFlip
) -> tuple[float, float]:
    """Where the interval and the exact test disagree about zero, the test wins."""
    low, high = min(interval[0], delta), max(interval[1], delta)
    if test.p_value > _TWO_SIDED:
        return min(low, 0.0), max(high, 0.0)
    return (max(low, 0.0), high) if delta > 0 else (low, min(high, 0.0))


def _change(measured: Measured) -> Change:
    """As for the verdict: harm is judged on this suite, and anything else as a promotion is."""
    sign, test = measured.metric.sign, measured.promotion_test
    if not measured.suite_test.deciding:
        return "same"
    if sign and measured.p_worse <= levels.REGRESSION:
        return "worse"
    if test.p_value > _TWO_SIDED:
        return "unclear"
    if sign:
        return "better" if test.sign == sign else "worse"
    return "higher" if test.sign > 0 else "lower"


def preference_tally(pairs: Pairs) -> Preference | None:
    table = pairs.table
    if not table.prefers:
        return None
    measured = pairs.measured(table.metrics["preference"])
    values, differing, flipped = measured.candidate, 0, 0
    for before, after, value in zip(
        measured.pairs.control, measured.pairs.candidate, values, strict=True
    ):
        control, candidate = table.trials[before], table.trials[after]
        equal = candidate.behaviour is not None and candidate.behaviour == control.behaviour
        differing += bool(not equal or value != EVEN or candidate.preference_flipped)
        flipped += candidate.preference_flipped
    wins, losses, ties = (int(np.sum(np.sign(values - EVEN) == side)) for side in (1, -1, 0))
    return Preference(wins=wins, losses=losses, ties=ties, differing=differing, flipped=flipped)
