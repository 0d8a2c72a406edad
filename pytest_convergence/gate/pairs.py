"""Match a candidate's trials with the control's, and test the differences."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_convergence.gate.table import Metric, TrialTable, grouped_means
from pytest_convergence.stats import Flags, Floats, Ints
from pytest_convergence.stats.classification import Predictions, swap_test
from pytest_convergence.stats.rates import noise_floor
from pytest_convergence.stats.signflip import SignFlip, sign_flip


@dataclass(frozen=True)
class Pairs:
    """The table's rows that share a task and a seed, void ones included, in order of task."""

    table: TrialTable
    arms: tuple[str, str]
    control: Ints
    candidate: Ints

    @classmethod
    def of(cls, table: TrialTable, control: str, candidate: str) -> Pairs:
        left, right = table.rows[control], table.rows[candidate]
        left_seeds, right_seeds = comparable_seeds(table, left, right)
        width = max(left_seeds.max(initial=0), right_seeds.max(initial=0)) + 1
        _, in_left, in_right = np.intersect1d(
            table.task[left] * width + left_seeds,
            table.task[right] * width + right_seeds,
            assume_unique=True,
            return_indices=True,
        )
        return cls(table, (control, candidate), left[in_left], right[in_right])

    def __len__(self) -> int:
        return len(self.control)

    @cached_property
    def task(self) -> Ints:
        return self.table.task[self.control]

    @cached_property
    def units(self) -> Ints:
        """Each pair's task or cluster, numbered from 0."""
        return np.unique(self.table.unit[self.task], return_inverse=True)[1]

    @cached_property
    def cells(self) -> Ints:
        """Each pair's unit and seed as one number, from 0."""
        seeds, seed = np.unique(self.table.seed[self.control], return_inverse=True)
        return np.unique(self.units * len(seeds) + seed, return_inverse=True)[1]

    def either(self, rows: Flags) -> Flags:
        """For each pair, whether either of its rows is marked."""
        return rows[self.control] | rows[self.candidate]

    def where(self, chosen: Flags | Ints) -> Pairs:
        return Pairs(self.table, self.arms, self.control[chosen], self.candidate[chosen])

    def of_tasks(self, tasks: Ints) -> Pairs:
        """The pairs of these tasks, in time proportional to their number."""
        starts = np.searchsorted(self.task, tasks)
        counts = np.searchsorted(self.task, tasks, side="right") - starts
        offsets = np.repeat(starts - (np.cumsum(counts) - counts), counts)
        return self.where(offsets + np.arange(len(offsets)))

    def visible(self) -> Pairs:
        return self.where(~self.table.heldout[self.task]) if self.table.heldout.any() else self

    def heldout(self) -> Pairs:
        return self.where(self.table.heldout[self.task])

    @property
    def primary(self) -> Measured:
        return self.measured(self.table.primary_metric)

    def measured(self, metric: Metric) -> Measured:
        values = metric.values
        if not metric.whole:
            return self.between(_at(values, self.control), _at(values, self.candidate), metric)
        pairs = self.where(metric.known(self.candidate, self.task))
        pairs = pairs.where(metric.known(pairs.control, pairs.task))
        sides = pairs.control, pairs.candidate
        if not metric.classes or not len(pairs):
            return Measured(pairs, metric, *(metric.of(rows, pairs.task) for rows in sides))
        before, after = (
            metric.classes.predictions(metric.name, rows, pairs.task, values[rows])
            for rows in sides
        )
        return MeasuredClasses(
            pairs, metric, before.pseudo_values(), after.pseudo_values(), before, after
        )

    def between(self, control: Floats, candidate: Floats, metric: Metric) -> Measured:
        """These values, one for each pair, without the pairs in which either is unknown."""
        known = ~(np.isnan(control) | np.isnan(candidate))
        if known.all():
            return Measured(self, metric, control, candidate)
        return Measured(self.where(known), metric, control[known], candidate[known])


@dataclass(frozen=True)
class Measured:
    """A metric's value in each arm, for each pair."""

    pairs: Pairs
    metric: Metric
    control: Floats
    candidate: Floats

    @cached_property
    def by_task(self) -> tuple[Ints, Floats, Floats]:
        """The tasks, and each one's mean in the control and in the candidate."""
        tasks, control = grouped_means(self.pairs.task, self.control)
        return tasks, control, grouped_means(self.pairs.task, self.candidate)[1]

    @cached_property
    def task_differences(self) -> Floats:
        return _difference(*self.by_task[1:])

    @cached_property
    def delta(self) -> float:
        return float(_difference(*(np.mean(side, keepdims=True) for side in self.by_task[1:]))[0])

    @property
    def gain(self) -> float:
        return self.metric.sign * self.delta

    @property
    def scale(self) -> float:
        """What a hundred points are: the metric's range, or else the control's mean."""
        if self.metric.bounds or not len(self.pairs):
            return self.metric.span
        # Of the sizes: rewards of both signs can cancel, and any noise would then be a huge change.
        return float(np.abs(self.by_task[1]).mean()) or self.metric.span

    @property
    def noise_floor(self) -> float:
        """The standard error of the control's mean."""
        control, units = self.by_task[1], len(self.by_unit[0])
        if self.metric.rate:
            return noise_floor(float(control.mean()), units)
        return float(control.std(ddof=1)) / math.sqrt(units) if len(control) > 1 else 0.0

    @cached_property
    def by_unit(self) -> tuple[Floats, Floats]:
        """For each task or cluster, the summed differences of its tasks, and their count."""
        table = self.pairs.table
        if not table.clustered:
            return self.task_differences, np.broadcast_to(1.0, len(self.task_differences))
        units = table.unit[self.by_task[0]]
        sizes = np.unique(units, return_counts=True)[1].astype(float)
        return _summed(units, *self.by_task[1:]), sizes

    @cached_property
    def task_test(self) -> SignFlip:
        """Is the candidate different on tasks like these?"""
        return sign_flip(self.by_unit[0])

    @cached_property
    def suite_test(self) -> SignFlip:
        """Did this very suite change, beyond rerun noise?"""
        table = self.pairs.table
        # Under pass^k every pair holds its task's value, so the seeds are no further evidence.
        if self.metric.k or (len(self.control) == len(self.by_task[0]) and not table.clustered):
            return self.task_test
        if not table.clustered:
            return sign_flip(_difference(self.control, self.candidate))
        return sign_flip(_summed(self.pairs.cells, self.control, self.candidate))

    @property
    def promotion_test(self) -> SignFlip:
        return self.suite_test if self.pairs.table.settings.scope == "suite" else self.task_test

    @property
    def p_better(self) -> float:
        return self.promotion_test.toward(self.metric.sign)

    @property
    def p_worse(self) -> float:
        return self.suite_test.toward(-self.metric.sign)


@dataclass(frozen=True)
class MeasuredClasses(Measured):
    """Precision, recall or F1. The values are pseudo-values, and the tests swap real answers."""

    before: Predictions
    after: Predictions

    @cached_property
    def task_differences(self) -> Floats:
        """In the share of right answers, since a task has no F1 of its own."""
        pairs, right = self.pairs, self.metric.values
        return pairs.between(
            right[pairs.control], right[pairs.candidate], self.metric
        ).task_differences

    @cached_property
    def by_unit(self) -> tuple[Floats, Floats]:
        return Measured(self.pairs, self.metric, self.control, self.candidate).by_unit

    @cached_property
    def task_test(self) -> SignFlip:
        return swap_test(self.before, self.after, self.pairs.units)

    @cached_property
    def suite_test(self) -> SignFlip:
        if self.pairs.cells.max() == self.pairs.units.max():
            return self.task_test
        return swap_test(self.before, self.after, self.pairs.cells)


def comparable_seeds(table: TrialTable, left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Each row's seed as a small number. Arms that share no seed are matched by order instead."""
    (left_seeds, left_rank), (right_seeds, right_rank) = (
        np.unique(table.seed[rows], return_inverse=True) for rows in (left, right)
    )
    every, place = np.unique(np.append(left_seeds, right_seeds), return_inverse=True)
    if len(every) == len(left_seeds) + len(right_seeds):
        return left_rank, right_rank
    return place[left_rank], place[len(left_seeds) + right_rank]


def _at(values: Floats, rows: Ints) -> Floats:
    """The values of these rows, without a copy where the rows follow one another."""
    if len(rows) and (np.diff(rows) == 1).all():
        return values[rows[0] : rows[-1] + 1]
    return values[rows]


def _summed(units: Ints, control: Floats, candidate: Floats) -> Floats:
    index = np.unique(units, return_inverse=True)[1]
    sums = (np.bincount(index, side).astype(float) for side in (control, candidate))
    return _difference(*sums)


def _difference(control: Floats, candidate: Floats) -> Floats:
    """Candidate minus control. Rounding error is not a difference: the test would count it."""
    difference = candidate - control
    difference[np.abs(difference) <= 1e-12 * np.maximum(np.abs(control), np.abs(candidate))] = 0
    return difference
