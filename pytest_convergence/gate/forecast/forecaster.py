"""What the rules share when they forecast one candidate: the plan's size, and the model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate.account import served_once
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.forecast.model import NO_FORECAST, Forecast, forecast
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import Metric
from pytest_convergence.model.trials import Task
from pytest_convergence.stats import Floats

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
    rivals: int  # other candidates that may yet be found better, easing Holm's level

    @cached_property
    def primary(self) -> Forecast:
        return self.changes(self.contrast.pairs, self.contrast.primary)

    def changes(
        self, pairs: Pairs, metric: Metric, size: Size | None = None, whole: Forecast | None = None
    ) -> Forecast:
        """The sum of the metric's gains."""
        changes = metric.sign * (metric.values[pairs.candidate] - metric.values[pairs.control])
        return self.total(pairs, changes, metric, size, whole, self._changed_share)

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
        if metric.whole:
            return NO_FORECAST  # it is no sum over trials
        table, size = pairs.table, size or self.population.whole
        values = np.nan_to_num(values)
        units, unit = np.unique(table.unit[pairs.task], return_inverse=True)
        sampled = ~np.isin(units, table.unit[table.critical])
        if table.clustered:
            width = table.settings.seeds + 1
            cells, cell = np.unique(unit * width + table.seed[pairs.control], return_inverse=True)
            values, unit = np.bincount(cell, values).astype(float), cells // width
        strayed = float(np.abs(values - values.mean()).max()) if len(values) else 0.0
        surprise = max(strayed, 1.0) if metric.binary else strayed or metric.span
        return forecast(
            values,
            unit,
            sampled,
            units=size.units,
            seeds=table.settings.seeds,
            surprise=surprise,
            varying=varying,
            whole=whole,
        )

    @cached_property
    def _changed_share(self) -> float:
        """The share of pairs with calls of their own. The others have no noise."""
        pairs = self.contrast.pairs
        return max(_LEAST_CHANGED, 1 - served_once(pairs).sum() / max(len(pairs), 1))


def unit_of(task: Task) -> tuple[bool, str]:
    return bool(task.cluster), task.cluster or task.name
