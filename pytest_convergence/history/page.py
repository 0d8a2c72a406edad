"""The history as one offline HTML page, with its plots as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from pytest_convergence.history.entries import Reading
from pytest_convergence.history.view import EvalHistory
from pytest_convergence.report.cells import level, metric_name
from pytest_convergence.report.pages import render_page
from pytest_convergence.text import number

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 12, 14, 24
_X_LABELS = 12


class Mark(NamedTuple):
    run: int
    value: float
    kind: str  # its class in history.css
    label: str = ""


class Plot(NamedTuple):
    """Marks by run. A line joins the `joined` ones, but never across a change of the eval."""

    title: str
    width: int
    height: int
    runs: Sequence[int]
    breaks: Sequence[int]  # runs whose eval differs from that of the run before
    marks: Sequence[Mark]
    joined: Sequence[Mark]
    ticks: Mapping[float, str]
    threshold: float | None = None

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """Left, right, top and bottom."""
        return _LEFT, self.width - _RIGHT, _TOP, self.height - _BOTTOM

    def x(self, run: int, shift: float = 0) -> float:
        left, right, _, _ = self.frame
        share = (self.runs.index(run) + 0.5 + shift) / len(self.runs)
        return round(left + share * (right - left), 1)

    def y(self, value: float) -> float:
        _, _, top, bottom = self.frame
        low, high = min(self.ticks), max(self.ticks)
        return round(bottom - (value - low) / (high - low) * (bottom - top), 1)

    @property
    def labelled_runs(self) -> Sequence[int]:
        return self.runs[:: math.ceil(len(self.runs) / _X_LABELS)]

    @property
    def lines(self) -> list[str]:
        stretches = groupby(self.joined, lambda m: sum(start <= m.run for start in self.breaks))
        return [
            " ".join(f"{self.x(mark.run)},{self.y(mark.value)}" for mark in marks)
            for _, marks in stretches
        ]


def render_history(stories: Sequence[EvalHistory]) -> str:
    sections = [
        (story, _scores(story), [_signal(story, *each) for each in story.signals.items()])
        for story in stories
    ]
    template = Path(__file__).with_name("templates") / "history.html"
    return render_page(template, title="Eval history", sections=sections)


def _scores(story: EvalHistory) -> Plot | None:
    latest = story.latest
    shown = partial(level, latest.primary, rate=latest.rate)
    controls, candidates = [], []
    for run, entry in story.recent.items():
        for name, arm in entry.trusted.items():
            if arm.score is None or entry.primary != latest.primary or entry.subset > latest.subset:
                continue
            kind = "champion" if name == entry.champion else "looked" if arm.heldout else "other"
            mark = Mark(run, arm.score, kind, f"run {run}, {name}: {shown(arm.score)}")
            if name == entry.control:
                controls.append(mark._replace(kind="control"))
            else:
                candidates.append(mark)
    marks = [*controls, *sorted(candidates, key=lambda mark: mark.kind, reverse=True)]
    if not marks:
        return None
    title = metric_name(latest.primary) + (" on the visible tasks" if story.looks else "")
    ticks = _ticks([mark.value for mark in marks], shown)
    return Plot(title, 1060, 280, list(story.recent), _breaks(story), marks, controls, ticks)


def _signal(story: EvalHistory, name: str, readings: Mapping[int, Reading]) -> Plot:
    threshold = readings[max(readings)].threshold
    marks = [
        Mark(run, r.value, "fired" if r.fired else "control", f"run {run}: {number(r.value)}")
        for run, r in readings.items()
    ]
    ticks = _ticks([0, threshold or 0, *(mark.value for mark in marks)], number)
    return Plot(name, 520, 170, list(story.recent), _breaks(story), marks, marks, ticks, threshold)


def _breaks(story: EvalHistory) -> list[int]:
    whole = [(run, e) for run, e in story.recent.items() if e.subset <= story.latest.subset]
    return [run for (_, a), (run, b) in pairwise(whole) if a.measure != b.measure]


def _ticks(values: Sequence[float], shown: Callable[[float], str]) -> dict[float, str]:
    """About five round numbers that enclose the values."""
    low, high = min(values), max(values)
    rough = max(high - low, abs(high) / 20, 1e-9) / 4 if low or high else 0.25
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * each for each in (1, 2, 5, 10, 20) if power * each >= rough)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return {step * index: shown(step * index) for index in range(first, last + 1)}
