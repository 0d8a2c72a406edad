"""The history as one offline HTML page, with its plots as SVG."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from pytest_convergence.history.entries import Reading
from pytest_convergence.history.view import EvalHistory
from pytest_convergence.report.cells import level, metric_name
from pytest_convergence.report.pages import render_page
from pytest_convergence.text import number, quoted

_X_LABELS = 8


class Mark(NamedTuple):
    run: int
    value: float
    kind: str  # its class in history.css
    label: str = ""
    report: str | None = None  # the address of the run's page


class Plot(NamedTuple):
    """Marks by run. A line joins the `joined` ones, but never across a change of the eval.

    Places are in percent of the plot's size, so that it fits any screen.
    """

    title: str
    runs: Sequence[int]
    breaks: Sequence[int]  # runs whose eval differs from that of the run before
    marks: Sequence[Mark]
    joined: Sequence[Mark]
    ticks: Mapping[float, str]
    threshold: float | None = None

    def x(self, run: int, shift: float = 0) -> float:
        return round(100 * (self.runs.index(run) + 0.5 + shift) / len(self.runs), 2)

    def y(self, value: float) -> float:
        low, high = min(self.ticks), max(self.ticks)
        return round(100 * (high - value) / (high - low), 2)

    @property
    def labelled_runs(self) -> Sequence[int]:
        return self.runs[:: -math.ceil(len(self.runs) / _X_LABELS)]

    @property
    def lines(self) -> list[str]:
        stretches = groupby(self.joined, lambda m: sum(start <= m.run for start in self.breaks))
        return [
            " ".join(f"{self.x(mark.run)},{self.y(mark.value)}" for mark in marks)
            for _, marks in stretches
        ]


def render_history(histories: Sequence[EvalHistory], page: Path, folders: Sequence[Path]) -> str:
    """The content for `page`, with links to the reports that the results `folders` still hold."""
    reports = {
        quoted(file.parent.name): _address(file, page)
        for folder in folders
        for file in folder.glob("runs/*/report.html")
    }
    sections = [
        (each, _scores(each, reports), [_signal(each, *signal) for signal in each.signals.items()])
        for each in histories
    ]
    template = Path(__file__).with_name("templates") / "history.html"
    return render_page(template, title="Eval history", sections=sections, reports=reports)


def _address(file: Path, page: Path) -> str:
    """Relative where it can be, so that the links survive a move of the results folder."""
    file, home = file.resolve(), page.resolve().parent
    if file.anchor != home.anchor:
        return file.as_uri()
    return quote(Path(os.path.relpath(file, home)).as_posix())


def _scores(history: EvalHistory, reports: Mapping[str, str]) -> Plot | None:
    latest = history.latest
    shown = partial(level, latest.primary, rate=latest.rate)
    controls, candidates = [], []
    for run, entry in history.recent.items():
        if not entry.has_scores or entry.primary != latest.primary or entry.subset > latest.subset:
            continue
        for name, arm in {entry.control: entry.control_arm, **entry.trusted}.items():
            if arm.score is None:
                continue
            crowned = run in history.crowning and name == entry.promoted
            kind = "champion" if crowned else "looked" if arm.heldout else "other"
            label = f"run {run}, {name}: {shown(arm.score)}"
            mark = Mark(run, arm.score, kind, label, reports.get(quoted(entry.run)))
            if name == entry.control:
                controls.append(mark._replace(kind="control"))
            else:
                candidates.append(mark)
    marks = [*controls, *sorted(candidates, key=lambda mark: mark.kind, reverse=True)]
    if not marks:
        return None
    title = metric_name(latest.primary) + (" on the visible tasks" if history.looks else "")
    ticks = _ticks([mark.value for mark in marks], shown)
    return Plot(title, list(history.recent), _breaks(history), marks, controls, ticks)


def _signal(history: EvalHistory, name: str, readings: Mapping[int, Reading]) -> Plot:
    threshold = readings[max(readings)].threshold
    marks = [
        Mark(run, r.value, "fired" if r.fired else "control", f"run {run}: {number(r.value)}")
        for run, r in readings.items()
    ]
    ticks = _ticks([0, threshold or 0, *(mark.value for mark in marks)], number)
    return Plot(name, list(history.recent), _breaks(history), marks, marks, ticks, threshold)


def _breaks(history: EvalHistory) -> list[int]:
    whole = [(run, e) for run, e in history.recent.items() if e.subset <= history.latest.subset]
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
