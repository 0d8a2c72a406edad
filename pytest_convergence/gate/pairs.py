"""Match a candidate's trials with the control's, and test the differences."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_convergence.gate.table import Metric, TrialTable, grouped_means
from pytest_convergence.stats import Flags, Floats, Ints
from pytest_convergence.stats.classification import Predictions, swap_test
from pytest_convergence.stats.signflip import SignFlip, sign_flip


@dataclass(frozen=True)
class Pairs:
    """The table's rows that share a task and a seed, void ones included, in order of task."""

    table: TrialTable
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
        return cls(table, left[in_left], right[in_right])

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

    def where(self, chosen: Flags | Ints) -> Pairs:
        return Pairs(self.table, self.control[chosen], self.candidate[chosen])

    def of_tasks(self, tasks: Ints) -> Pairs:
        """The pairs of these tasks, in time proportional to their number."""
        starts = np.searchsorted(self.task, tasks)
        counts = np.searchsorted(self.task, tasks, side="right") - starts
        offsets = np.repeat(starts - (np.cumsum(counts) - counts), counts)
        return self.where(offsets + np.arange(len(offsets)))

    def visible(self) -> Pairs:
        return self.where(~self.table.heldout[self.task])

    def heldout(self) -> Pairs:
        return self.where(self.table.heldout[self.task])

    def measured(self, metric: Metric) -> Measured:
        if not metric.whole:
            return self.between(
                _at(metric.values, self.control), _at(metric.values, self.candidate)
            )
        pairs = self.where(metric.known(self.candidate, self.task))
        pairs = pairs.where(metric.known(pairs.control, pairs.task))
        sides = pairs.control, pairs.candidate
        if not metric.classes or not len(pairs):
            return MeasuredByTask(pairs, *(metric.of(rows, pairs.task) for rows in sides))
        before, after = (
            metric.classes.predictions(metric.name, rows, pairs.task, metric.values[rows])
            for rows in sides
        )
        return MeasuredClasses(pairs, before.pseudo_values(), after.pseudo_values(), before, after)

    def between(self, control: Floats, candidate: Floats) -> Measured:
        """These values, one for each pair, without the pairs in which either is unknown."""
        known = ~(np.isnan(control) | np.isnan(candidate))
        if known.all():
            return Measured(self, control, candidate)
        return Measured(self.where(known), control[known], candidate[known])


@dataclass(frozen=True)
class Measured:
    """One value in each arm, for each pair."""

    pairs: Pairs
    control: Floats
    candidate: Floats

    @cached_property
    def by_task(self) -> tuple[Ints, Floats, Floats]:
        """The tasks, and each one's mean in the control and in the candidate."""
        tasks, control = grouped_means(self.pairs.task, self.control)
        return tasks, control, grouped_means(self.pairs.task, self.candidate)[1]

    @property
    def own_by_task(self) -> tuple[Ints, Floats, Floats]:
        """As `by_task`, in figures that mean something for one task."""
        return self.by_task

    @cached_property
    def task_differences(self) -> Floats:
        return _difference(*self.own_by_task[1:])

    @cached_property
    def delta(self) -> float:
        return float(_difference(*(np.mean(side, keepdims=True) for side in self.by_task[1:]))[0])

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
        if len(self.control) == len(self.task_differences) and not table.clustered:
            return self.task_test
        if not table.clustered:
            return sign_flip(_difference(self.control, self.candidate))
        return sign_flip(_summed(self.pairs.cells, self.control, self.candidate))

    @property
    def promotion_test(self) -> SignFlip:
        return self.suite_test if self.pairs.table.settings.scope == "suite" else self.task_test


class MeasuredByTask(Measured):
    """Every pair holds its task's value, so the seeds are no further evidence."""

    @cached_property
    def suite_test(self) -> SignFlip:
        return self.task_test


@dataclass(frozen=True)
class MeasuredClasses(Measured):
    """Precision, recall or F1. The values are pseudo-values, and the tests swap real answers."""

    before: Predictions
    after: Predictions

    @cached_property
    def own_by_task(self) -> tuple[Ints, Floats, Floats]:
        """The share of right answers, since a task has no F1 of its own."""
        correct = self.pairs.table.metrics[self.before.measure].values
        return self.pairs.between(
            correct[self.pairs.control], correct[self.pairs.candidate]
        ).by_task

    @cached_property
    def by_unit(self) -> tuple[Floats, Floats]:
        return Measured(self.pairs, self.control, self.candidate).by_unit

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
    every = np.union1d(left_seeds, right_seeds)
    if len(every) == len(left_seeds) + len(right_seeds):
        return left_rank, right_rank
    return np.searchsorted(every, table.seed[left]), np.searchsorted(every, table.seed[right])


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
