"""What the rules share when they forecast one candidate: the plan's size, and the model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.forecast.model import NO_FORECAST, Forecast, forecast
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import Metric
from pytest_convergence.model.trials import Task
from pytest_convergence.stats import Floats, Ints

# Shared answers may still be handled differently, so some surprise is always allowed for.
_LEAST_CHANGED = 0.1


class Size(NamedTuple):
    tasks: int
    units: int

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> Size:
        return cls(len(tasks), len(set(map(unit_of, tasks))))


class Population:
    """How large each part of the full comparison is."""

    def __init__(self, tasks: Sequence[Task], holdout: float) -> None:
        sides: dict[bool, list[Task]] = {False: [], True: []}
        slices: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            sides[task.is_hidden(holdout)].append(task)
            for name in task.slice:
                slices[name].append(task)
        self.whole = Size.of(tasks)
        self.visible, self.heldout = Size.of(sides[False]), Size.of(sides[True])
        self.slices = {name: Size.of(members) for name, members in slices.items()}


@dataclass(frozen=True, kw_only=True)
class Forecaster:
    contrast: Contrast
    population: Population
    trials_per_arm: int  # in the whole plan
    done: float  # the share of the plan that has run, critical tasks aside
    shared_pairs: int  # in which one set of model calls served both arms
    skipped: Sequence[tuple[str, int]]  # seeds left out so far, as their tasks shared every call
    switches: float  # how many pairs of those tasks are expected to differ after all, in the plan
    rivals: int  # other candidates that may yet be found better, easing Holm's level

    @cached_property
    def primary(self) -> Forecast:
        return self.changes(self.contrast.pairs, self.contrast.primary)

    def changes(
        self, pairs: Pairs, metric: Metric, size: Size | None = None, whole: Forecast | None = None
    ) -> Forecast:
        """The sum of the metric's gains."""
        changes = metric.sign * (metric.values[pairs.candidate] - metric.values[pairs.control])
        task, seed = self._skipped_cells
        # Shared calls say nothing of a metric that moved in spite of them, such as latency.
        if not len(task) or np.nan_to_num(changes[np.isin(pairs.task, task)]).any():
            return self.total(pairs, changes, metric, size, whole, self._changed_share)
        own = np.isin(task, pairs.task)
        cells = np.append(pairs.task, task[own]), np.append(_seeds(pairs), seed[own])
        changes = np.append(changes, np.zeros(own.sum()))
        tied = self._sum(cells, changes, metric, size, whole, self._changed_share)
        # The skipped pairs count as ties, but a few may have differed, and all in one direction.
        # To have seen no such switch does not show that there is none, so one is added.
        switches = (self.switches + 1) * own.mean()
        return tied.widened(switches * _surprise(changes, metric) / pairs.table.settings.seeds)

    def total(
        self,
        pairs: Pairs,
        values: Floats,
        metric: Metric,
        size: Size | None = None,
        whole: Forecast | None = None,
        varying: float = 1,
    ) -> Forecast:
        """`values` has one for each pair. An unknown one adds nothing, as in the gate's sums."""
        task, seed = pairs.task, _seeds(pairs)
        if self.skipped:
            # Only the tasks that differ had later seeds, and they are no sample of the rest.
            fair = (seed == 1) | pairs.table.critical[task]
            task, seed, values = task[fair], seed[fair], values[fair]
        return self._sum((task, seed), values, metric, size, whole, varying)

    def _sum(
        self,
        cells: tuple[Ints, Ints],
        values: Floats,
        metric: Metric,
        size: Size | None,
        whole: Forecast | None,
        varying: float,
    ) -> Forecast:
        if metric.whole:
            return NO_FORECAST  # it is no sum over trials
        table, size = self.contrast.table, size or self.population.whole
        (task, seed), values = cells, np.nan_to_num(values)
        units, unit = np.unique(table.unit[task], return_inverse=True)
        sampled = ~np.isin(units, table.unit[table.critical])
        if table.clustered:
            width = table.settings.seeds + 1
            joined, cell = np.unique(unit * width + seed, return_inverse=True)
            values, unit = np.bincount(cell, values).astype(float), joined // width
        return forecast(
            values,
            unit,
            sampled,
            units=size.units,
            seeds=table.settings.seeds,
            surprise=_surprise(values, metric),
            varying=varying,
            whole=whole,
        )

    @cached_property
    def _changed_share(self) -> float:
        """The share of pairs with calls of their own. The others have no noise."""
        ran = len(self.contrast.pairs)
        return max(_LEAST_CHANGED, (ran - self.shared_pairs) / max(ran + len(self.skipped), 1))

    @cached_property
    def _skipped_cells(self) -> tuple[Ints, Ints]:
        index = self.contrast.table.task_index
        cells = [(index[name], seed) for name, seed in self.skipped]
        task, seed = np.array(cells, dtype=np.intp).reshape(-1, 2).T
        return task, seed


def _seeds(pairs: Pairs) -> Ints:
    return pairs.table.seed[pairs.control]


def _surprise(values: Floats, metric: Metric) -> float:
    """How far one unseen value may lie from the rest."""
    values = np.nan_to_num(values)
    furthest = float(np.abs(values - values.mean()).max()) if len(values) else 0.0
    return max(furthest, 1.0) if metric.binary else furthest or metric.span


def unit_of(task: Task) -> tuple[bool, str]:
    """Its cluster, or else the task itself. The two may have the same name."""
    return bool(task.cluster), task.cluster or task.name
