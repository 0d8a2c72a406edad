"""The few figures about a suite from which every prediction follows, and their fit to a run."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pytest_convergence.gate import levels
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.model.settings import Settings
from pytest_convergence.stats.variance import VarianceComponents, split_variance


@dataclass(frozen=True, kw_only=True)
class SuiteModel:
    """A run of `tasks` by `seeds`. Gains are in the primary metric, and positive is better."""

    settings: Settings
    tasks: int
    seeds: int
    arms: int = 2
    compared: bool = False  # a pilot showed how a candidate differs
    heldout: float = 0  # the share of the tasks
    cluster_size: float = 1

    primary: str = "passed"
    binary: bool = True  # the primary metric is only ever 0 or 1
    seeds_are_units: bool = True  # of the suite test; pass^k has one value for a task
    scale: float = 1  # what a hundred points are
    largest_fall: float
    largest_gain: float
    control: VarianceComponents  # of the control's own values
    # Of a paired difference. If binary, the part between tasks is a mean square, gain included:
    # arms that differ on a share of the tasks do so whichever way the balance falls.
    difference: VarianceComponents
    variance_error: float = 0  # the standard error of that variance, at the pilot's seeds
    fix_size: float = 1  # how far a task moves when the candidate fixes it
    typical_move: float = 1  # of the tasks that differed in the pilot
    resolution: float = 1  # the smallest difference that a pair can show

    pass_rate: float
    flakiness: float  # the variance of `passed` between the seeds of one task

    def sized(self, *, tasks: int | None = None, seeds: int | None = None) -> SuiteModel:
        return replace(self, tasks=tasks or self.tasks, seeds=seeds or self.seeds)

    @property
    def trials(self) -> int:
        return self.tasks * self.seeds * self.arms

    @property
    def rate(self) -> bool:
        """Whether changes are shown in points."""
        return self.binary or not self.seeds_are_units

    @property
    def repeats(self) -> int:
        """The suite test's units in each task."""
        return self.seeds if self.seeds_are_units else 1

    def units(self, share: float = 1) -> int:
        """The tasks in this share of the suite, a cluster counting as one."""
        return max(1, round(share * self.tasks / self.cluster_size))


def fit_suite(pairs: Pairs) -> SuiteModel | None:
    """From a control and a candidate, or a lone arm paired with itself.

    Held-out tasks are counted, and not looked at. None: under two visible tasks were measured.
    """
    table, visible = pairs.table, pairs.visible()
    primary, compared = table.primary_metric, len(table.rows) > 1
    measured, passed = visible.measured(primary), visible.measured(table.metrics["passed"])
    if len(measured.task_differences) < 2:
        return None
    low, high = primary.bounds or ((0, 1) if primary.binary else (-math.inf, math.inf))
    mean = float(measured.by_task[1].mean())
    largest_fall, largest_gain = (mean - low, high - mean)[:: primary.sign]
    sums, sizes = measured.by_unit
    cluster_size = float(sizes.mean())
    control = split_variance(measured.control, measured.pairs.task)

    difference, error = VarianceComponents(0, 2 * control.between_seeds / cluster_size), 0.0
    if compared:
        difference, error = _fit_difference(measured)
    fix_size = size_of_fix(largest_gain, control.between_seeds) / cluster_size
    if measured.task_test.p_value <= 2 * levels.PROMOTION and measured.delta:
        # A real change was seen, and it may have moved many tasks a little each.
        fix_size = min(fix_size, difference.between_tasks / abs(measured.delta))
    # The one size of move that has the differences' second and fourth moments.
    squares = (sums / cluster_size) ** 2
    moved = len(measured.pairs) > len(measured.task_differences) and squares.any()
    values = np.unique(np.round(np.concatenate([measured.control, measured.candidate]), 9))
    return SuiteModel(
        settings=table.settings,
        tasks=len(table.tasks),
        seeds=int(np.bincount(passed.pairs.task).max()),
        arms=max(2, len(table.rows)),
        compared=compared,
        heldout=float(table.heldout.mean()),
        cluster_size=cluster_size,
        primary=primary.name,
        binary=primary.binary,
        seeds_are_units=not primary.k,
        scale=measured.scale or 1,
        largest_fall=largest_fall,
        largest_gain=largest_gain,
        control=control,
        difference=difference,
        variance_error=error,
        fix_size=fix_size,
        typical_move=math.sqrt(float(squares @ squares / squares.sum())) if moved else 1,
        resolution=(float(np.diff(values).min()) if len(values) > 1 else 1) / cluster_size,
        pass_rate=float(passed.by_task[1].mean()),
        flakiness=split_variance(passed.control, passed.pairs.task).between_seeds,
    )


def size_of_fix(largest_gain: float, flakiness: float) -> float:
    """How far a fixed task moves: less than all the way, where it sometimes passed before."""
    return max(0.0, 1 - flakiness / largest_gain) if largest_gain > 0 else 1.0


def _fit_difference(measured: Measured) -> tuple[VarianceComponents, float]:
    """The variance of one unit's paired difference, and its standard error."""
    pairs, (sums, sizes) = measured.pairs, measured.by_unit
    size, binary = float(sizes.mean()), measured.metric.binary
    units = np.zeros(pairs.cells.max() + 1, dtype=np.intp)
    units[pairs.cells] = pairs.units
    by_cell = np.bincount(pairs.cells, measured.candidate - measured.control) / size
    fit = split_variance(by_cell, units)

    squares = (sums / size - (0 if binary else measured.delta)) ** 2
    # Half a pseudo-task, as for the interval: arms that always agreed may yet differ.
    unseen = binary * 0.5 / len(sums) / size**4
    error = math.sqrt((float(squares.var()) + unseen) / len(sums))
    if binary:
        noise = fit.between_seeds * float(np.mean(1 / np.bincount(units)))
        fit = VarianceComponents(max(0.0, float(squares.mean()) - noise), fit.between_seeds)
    return fit, error
