"""A run's trials as columns, in one fixed order, so that no figure depends on how they arrived."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from pytest_convergence.errors import InputError
from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.rows import batches
from pytest_convergence.model.trials import Outcome, Trial, is_heldout
from pytest_convergence.redaction.task_names import TaskNames
from pytest_convergence.stats import Flags, Floats, Ints
from pytest_convergence.text import quoted

_LIMITS = {"arms": 200, "metrics": 200, "slices": 5_000}
_TYPES: dict[str, Any] = {
    "task": np.intp,
    "arm": np.int16,
    "seed": np.int64,
    "outcome": np.int8,
    "slice": np.int32,
    "replayed": bool,
    "retries": bool,
    **dict.fromkeys(FIELD_METRICS, float),
}


class Columns:
    """Rows are trials, sorted by arm, task and seed. Tasks are numbered in order of name."""

    def __init__(self, trials: Sequence[Trial], arms: Sequence[str], holdout: float) -> None:
        _refuse_too_many(arms, "arms")
        tasks: dict[str, int] = defaultdict(count().__next__)
        slices: dict[tuple[str, ...], int] = defaultdict(count().__next__)
        outcomes = _numbered(get_args(Outcome))
        read = _read(trials, task=tasks, slice=slices, arm=_numbered(arms), outcome=outcomes)

        names = np.fromiter(tasks, object, len(tasks))
        by_name = np.argsort(names, kind="stable")
        self.tasks: list[str] = names[by_name].tolist()
        read["task"] = np.argsort(by_name)[read["task"]]
        self.slices = _tasks_by_slice(slices, read.pop("slice"), read["task"])
        self._mark_tasks([t for t in trials if t.critical or t.heldout or t.cluster], holdout)

        order = np.lexsort((read["seed"], read["task"], read["arm"]))
        self.trials: list[Trial] = [trials[row] for row in order.data]
        arm, self.task, self.seed, self.outcome, self.replayed, self.retried = (
            read.pop(name)[order]
            for name in ("arm", "task", "seed", "outcome", "replayed", "retries")
        )
        self._refuse_duplicates(arm)
        starts = np.searchsorted(arm, np.arange(len(arms) + 1))
        self.rows: dict[str, Ints] = dict(
            zip(arms, map(np.arange, starts, starts[1:]), strict=True)
        )

        # Each metric that any trial recorded, with NaN for the others.
        self.recorded: dict[str, Floats] = {
            name: values[order]
            for name in FIELD_METRICS
            if not np.isnan(values := read.pop(name)).all()
        }
        self.booleans: set[str] = set()
        blank: dict[str, bool | float] = {}
        mappings = [trial.metrics or blank for trial in trials]
        _refuse_too_many(own := sorted(set().union(*mappings)), "metrics")
        for name in own:
            given = [metrics.get(name) for metrics in mappings]
            self.recorded[name] = np.array(given, dtype=float)[order]
            if set(map(type, given)) <= {bool, type(None)}:
                self.booleans.add(name)

    @cached_property
    def task_index(self) -> dict[str, int]:
        return _numbered(self.tasks)

    @cached_property
    def names(self) -> TaskNames:
        return TaskNames(self.tasks, {self.tasks[t] for t in np.flatnonzero(self.heldout).tolist()})

    @cached_property
    def unrecorded_requests(self) -> dict[int, tuple[str, ...]]:
        """By row, for the few trials that have any."""
        requests = map(attrgetter("unrecorded_requests"), self.trials)
        return {row: each for row, each in enumerate(requests) if each}

    def label(self, task: int) -> str:
        return self.names.label(self.tasks[task])

    def marked(self, tasks: Ints | list[int]) -> Flags:
        """For each task, whether it is among these."""
        marked = np.zeros(len(self.tasks), dtype=bool)
        marked[tasks] = True
        return marked

    def visible(self, rows: Ints) -> Ints:
        return np.compress(~self.heldout[self.task[rows]], rows)

    def trials_of(self, arm: str) -> list[Trial]:
        rows = self.rows[arm]
        return self.trials[rows[0] : rows[-1] + 1] if len(rows) else []

    def _mark_tasks(self, trials: Sequence[Trial], holdout: float) -> None:
        self.critical = self.marked([self.task_index[t.task] for t in trials if t.critical])
        self.heldout = self.marked([self.task_index[t.task] for t in trials if t.heldout])
        # Sorted, so that a task which rows put in two clusters always lands in the same one.
        clusters = dict(sorted({(t.task, t.cluster) for t in trials if t.cluster}))
        self.clustered = bool(clusters)
        self.unit: Ints = np.arange(len(self.tasks))  # for each task, the first of its cluster
        first: dict[str, int] = {}
        for name, cluster in clusters.items():
            self.unit[self.task_index[name]] = first.setdefault(cluster, self.task_index[name])
        for task, name in enumerate(self.tasks if holdout else ()):
            if is_heldout(name, cluster=clusters.get(name), pinned=False, holdout=holdout):
                self.heldout[task] = True

    def _refuse_duplicates(self, arm: Ints) -> None:
        same = (np.diff(arm) == 0) & (np.diff(self.task) == 0) & (np.diff(self.seed) == 0)
        if same.any():
            task, name, seed = self.trials[int(same.argmax())].key
            raise InputError(
                f"Task {quoted(task)} occurs twice in arm {quoted(name)} with seed {seed}. "
                "Give each repetition its own `seed`, or remove the copy."
            )


def distinct(ordered: Ints) -> Ints:
    """The distinct values of sorted numbers, many times faster than `np.unique`."""
    return np.compress(np.diff(ordered, prepend=-1), ordered)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}


def _read(trials: Sequence[Trial], **codes: Mapping[Any, int]) -> dict[str, NDArray[Any]]:
    """An array for each field, in which names become their `codes` and None becomes NaN."""
    arrays = {name: np.empty(len(trials), kind) for name, kind in _TYPES.items()}
    # Batch by batch, since fetching a trial from memory costs more than reading its fields.
    end = 0
    for batch in batches(trials):
        start, end = end, end + len(batch)
        for name, array in arrays.items():
            values = map(attrgetter(name), batch)
            values = map(codes[name].__getitem__, values) if name in codes else values
            array[start:end] = np.fromiter(values, array.dtype, len(batch))
    return arrays


def _tasks_by_slice(
    combinations: Iterable[tuple[str, ...]], code: Ints, task: Ints
) -> dict[str, Ints]:
    """Rows repeat a few combinations of slices, which `code` numbers."""
    groups = np.split(task[np.argsort(code, kind="stable")], np.cumsum(np.bincount(code)))
    members = defaultdict(list)
    for names, tasks in zip(combinations, groups, strict=False):
        for name in names:
            members[name].append(tasks)
    _refuse_too_many(members, "slices")
    return {name: distinct(np.sort(np.concatenate(members[name]))) for name in sorted(members)}


def _refuse_too_many(found: Sized, what: str) -> None:
    if len(found) > _LIMITS[what]:
        raise InputError(
            f"The run has {len(found):,} {what}, and the limit is {_LIMITS[what]:,}. "
            f"Check that ids were not taken for {what}, or split the run."
        )
