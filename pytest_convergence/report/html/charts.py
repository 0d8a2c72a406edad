"""Where the marks of each chart go, in percent of its size, so that it fits any screen."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_convergence.model.result import Estimate, Result, Signal
from pytest_convergence.report import cells
from pytest_convergence.report.cells import metric_name
from pytest_convergence.report.details.tables import Measure
from pytest_convergence.report.wording.phrases import sentence_case
from pytest_convergence.text import counted, percent, quoted

_PRICES = ("cost_usd", "tokens", "latency_ms")  # the first that was recorded stands for cost


class Whisker(NamedTuple):
    label: str
    cells: Sequence[str]  # both arms, the change, its interval and the finding
    marks: str  # CSS variables: the estimate, and the ends of its interval


class Axis(NamedTuple):
    """Rows that share a scale, with zero in its middle."""

    low: str
    high: str
    rows: list[Whisker]


class Point(NamedTuple):
    arm: str
    x: float
    y: float
    figures: str


class Scatter(NamedTuple):
    title: str
    x_ticks: list[str]
    y_ticks: list[str]
    points: list[Point]
    even: tuple[float, float] | None  # the far end of the line of the control's price per success


def forest(measures: Sequence[Measure], primary: str) -> list[Axis]:
    """Rates share an axis in points, and amounts one in percent of the control.

    The primary metric keeps its own units, as does an amount whose control is zero.
    """
    groups: dict[tuple[str, str], list[tuple[Measure, float]]] = {}
    for measure in measures:
        estimate, base = measure.estimate, abs(measure.estimate.control or 0)
        if estimate.rate:
            groups.setdefault(("points", ""), []).append((measure, 1))
        elif base and measure.metric != primary:
            groups.setdefault(("percent", ""), []).append((measure, base))
        else:
            groups.setdefault(("own", measure.metric), []).append((measure, 1))

    axes = []
    for (kind, metric), members in groups.items():
        reach = _round_up(abs(v) / base for m, base in members for v in _extent(m.estimate))
        low, high = (
            percent(end, signed=True)
            if kind == "percent"
            else cells.change(metric, end, rate=kind == "points")
            for end in (-reach, reach)
        )
        axes.append(Axis(low, high, [_whisker(measure, reach * base) for measure, base in members]))
    return axes


def gauge(signal: Signal, control: Signal | None) -> str:
    """CSS variables: both values, and the ends of the zone in which the signal fires."""
    value, threshold = signal.value, signal.threshold
    if value is None or threshold is None:
        return ""
    before = value if control is None or control.value is None else control.value
    bottom = min(0, value, before, threshold)
    top = _round_up([value, before, threshold, 1.5 * threshold])
    low, high = (bottom, threshold) if signal.fires == "below" else (threshold, top)
    return _marks(bottom, top, at=value, before=before, low=low, high=high)


def scatter(result: Result) -> Scatter | None:
    """Each arm's price per trial against its primary metric."""
    primary = result.primary
    measured = {name: arm.metrics for name, arm in result.arms.items() if primary in arm.metrics}
    shown = {name for each in result.comparisons for name in each.metrics} - {primary}
    prices = (p for p in _PRICES if p in shown and any(m.get(p) for m in measured.values()))
    price = next(prices, None)
    if price is None:
        return None
    estimate = result.comparisons[0].metrics.get(primary)
    rate = bool(estimate and estimate.rate)
    means = {name: (m[price], m[primary]) for name, m in measured.items() if price in m}
    right = _round_up(1.1 * x for x, _ in means.values())
    top = 1 if rate else _round_up(y for _, y in means.values())
    lowest = min(y for _, y in means.values())
    bottom = -_round_up([-lowest]) if lowest < 0 else 0

    split = any(comparison.heldout for comparison in result.comparisons)
    placed = [
        Point(
            quoted(name),
            _share(x, 0, right),
            _share(y, bottom, top),
            f"{cells.level(primary, y, rate=rate)} at {cells.level(price, x)}"
            + f", on {counted(result.arms[name].tasks, 'task')}" * split,
        )
        for name, (x, y) in means.items()
    ]
    first = placed[0]
    even = None
    if primary == "passed" and result.comparisons[0].control in means and first.x and first.y:
        stretch = 100 / max(first.x, first.y)
        even = round(first.x * stretch, 2), round(first.y * stretch, 2)
    return Scatter(
        f"{sentence_case(metric_name(primary))} against {metric_name(price)} per trial",
        [cells.level(price, x) for x in (0, right / 2, right)],
        [cells.level(primary, y, rate=rate) for y in (top, (top + bottom) / 2, bottom)],
        placed,
        even,
    )


def _extent(estimate: Estimate) -> tuple[float, float]:
    return estimate.ci or (estimate.delta or 0, estimate.delta or 0)


def _whisker(measure: Measure, reach: float) -> Whisker:
    label, metric, estimate = measure
    low, high = _extent(estimate)
    marks = ""
    if estimate.delta is not None:
        marks = _marks(-reach, reach, at=estimate.delta, low=low, high=high)
    return Whisker(label, cells.estimate_cells(metric, estimate), marks)


def _marks(start: float, end: float, **values: float) -> str:
    return ";".join(f"--{name}:{_share(value, start, end)}%" for name, value in values.items())


def _share(value: float, start: float, end: float) -> float:
    return round(min(100, max(0, 100 * (value - start) / (end - start or 1))), 2)


def _round_up(values: Iterable[float]) -> float:
    """A round number to end an axis at, no smaller than any of the values."""
    largest = max(values, default=0)
    if not 1e-100 < largest < 1e100:
        return 1
    unit: float = 10.0 ** math.floor(math.log10(largest))
    return next(
        step * unit for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15) if step * unit >= largest
    )
