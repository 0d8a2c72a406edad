"""A run's trials as columns, in one fixed order, so that no figure depends on how they arrived."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from pytest_convergence.errors import InputError
from pytest_convergence.gate import pass_k
from pytest_convergence.gate.classes import Classes
from pytest_convergence.gate.columns import Columns
from pytest_convergence.gate.labels import labeller
from pytest_convergence.model.metrics import BUILT_IN_FLAGS, FIELD_METRICS
from pytest_convergence.model.settings import Settings, check_limits, check_range
from pytest_convergence.model.trials import Outcome, Trial, is_heldout
from pytest_convergence.redaction.result import HIDDEN_LABEL as HIDDEN_LABEL
from pytest_convergence.signals import score_range
from pytest_convergence.stats import Flags, Floats, Ints
from pytest_convergence.stats.classification import MEASURES
from pytest_convergence.text import quoted

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
PASSED, MISSED, ERRORED, VOID = range(4)
MAX_ARMS = 200
MAX_METRICS = 200
MAX_SLICES = 5_000
MAX_CLASSES = 1_000  # beyond which labels are taken for free text, unless the settings ask for F1
EVEN = 0.5  # the preference for the control, and in a tie


@dataclass(frozen=True)
class Metric:
    name: str
    values: Floats  # by row; NaN where not measured, and in void trials
    sign: int  # 1 where higher is better, -1 where lower is, else 0
    rate: bool  # recorded as a boolean
    binary: bool  # only ever 0 or 1
    bounds: tuple[float, float] | None
    span: float  # of its bounds, or else of its values
    worst: float
    k: int = 0  # of pass^k, whose `values` say which trials passed
    classes: Classes | None = None  # of precision, recall or F1, whose `values` say which are right

    @property
    def whole(self) -> bool:
        """Whether it is a figure of a set of trials, of which `values` are only the basis."""
        return bool(self.k or self.classes)

    def known(self, rows: Ints, tasks: Ints) -> Flags:
        """Which of these rows count. Without a scored class among them, none does."""
        known: Flags = ~np.isnan(self.values[rows])
        return known & self.classes.any_scored(rows[known], tasks[known]) if self.classes else known

    def of(self, rows: Ints, tasks: Ints) -> Floats:
        """A value for each of these known rows, such that the mean over tasks is the metric."""
        values = self.values[rows]
        if self.classes and len(rows):
            return self.classes.predictions(self.name, rows, tasks, values).pseudo_values()
        return pass_k.chances(values, tasks, self.k) if self.k else values


class TrialTable:
    """Rows are trials, sorted by arm, task and seed. Tasks are numbered in order of name."""

    def __init__(self, trials: Sequence[Trial], arms: Sequence[str], settings: Settings) -> None:
        _refuse_over(len(arms), MAX_ARMS, "arms")
        self.settings = settings
        arm_index = {name: index for index, name in enumerate(arms)}

        read = Columns(trials, arm_index, OUTCOMES)
        self.tasks, task = read.numbered_tasks()
        self.slices = _slices(read.slices, read.pop("slice"), task)
        arm, seed = read.pop("arm"), read.pop("seed")
        order = np.lexsort((seed, task, arm))
        arm, self.task, self.seed = arm[order], task[order], seed[order]
        self.trials: list[Trial] = [trials[row] for row in order.data]
        self._refuse_duplicates(arm)
        starts = np.searchsorted(arm, np.arange(len(arms) + 1))
        self.rows: dict[str, Ints] = {
            name: np.arange(starts[index], starts[index + 1]) for name, index in arm_index.items()
        }
        self.outcome, self.replayed, self.retried = (
            read.pop(name)[order] for name in ("outcome", "replayed", "retries")
        )

        self._describe_tasks([t for t in trials if t.critical or t.heldout or t.cluster])
        self._short = labeller(self.tasks)
        columns, booleans = {}, {"passed", *BUILT_IN_FLAGS}
        for name, values, boolean in _metric_columns(trials, read):
            columns[name] = values[order]
            columns[name][self.outcome == VOID] = np.nan
            booleans |= {name} if boolean else set()
        if "latency_ms" in columns and not self.replayed.all():
            columns["latency_ms"][self.replayed] = np.nan  # timed on another day
        self.prefers = self._even_out_control(columns.get("preference"))
        default = "preference" if self.prefers else "score" if "score" in columns else "passed"
        self.primary = settings.primary or ("passed" if (self.outcome == MISSED).any() else default)
        derived = {m.name: m for m in self._derived(columns) if m.name not in columns}
        self.metrics = {
            name: derived.get(name) or self._metric(name, columns.get(name), name in booleans)
            for name in dict.fromkeys([self.primary, "passed", *columns, *derived])
        }

    @cached_property
    def task_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.tasks)}

    @property
    def per_trial(self) -> Metric:
        """The primary metric, or the pass rate where that is no figure of one trial."""
        primary = self.metrics[self.primary]
        return self.metrics["passed"] if primary.whole else primary

    def label(self, task: int) -> str:
        return HIDDEN_LABEL if self.heldout[task] else self._short(self.tasks[task])

    def label_of(self, name: str) -> str:
        return self.label(self.task_index[name])

    def trials_of(self, arm: str) -> list[Trial]:
        rows = self.rows[arm]
        return self.trials[rows[0] : rows[-1] + 1] if len(rows) else []

    def task_means(self, rows: Ints, metric: str) -> tuple[Ints, Floats]:
        """The tasks that measured this metric in these rows, and each one's mean."""
        rows = rows[self.metrics[metric].known(rows, self.task[rows])]
        return grouped_means(self.task[rows], self.metrics[metric].of(rows, self.task[rows]))

    def repeats_itself(self, arm: str) -> bool:
        """Whether every task gave one output on all its seeds."""
        written = [t for t in self.trials_of(arm) if t.behaviour and t.output_bytes is not None]
        outputs = {(trial.task, trial.behaviour) for trial in written}
        return len(written) > len(outputs) == len({task for task, _ in outputs})

    def _even_out_control(self, preference: Floats | None) -> bool:
        """Give the control its half of each judged task. False: no judge compared the arms."""
        if preference is None or len(self.rows) < 2:
            return False
        control = next(iter(self.rows.values()))
        if (np.nan_to_num(preference[control], nan=EVEN) != EVEN).any():
            return False  # the user's own metric of this name
        judged = ~np.isnan(preference)
        judged[len(control) :] |= self.outcome[len(control) :] == ERRORED
        rows = control[np.isin(self.task[control], self.task[judged])]
        preference[rows[self.outcome[rows] != VOID]] = EVEN
        return True

    def _derived(self, columns: Mapping[str, Floats]) -> Iterator[Metric]:
        """Each pass^k that the settings name, and the measures of recorded classes."""
        for name, k in pass_k.named_in(self.settings).items():
            planned = np.array([trial.purpose != "margin" for trial in self.trials], dtype=bool)
            seeds = [
                int(np.bincount(self.task[r[planned[r]]]).max(initial=0))
                for r in self.rows.values()
            ]
            k, values = k or max(1, min(seeds)), columns.get("passed", np.zeros(0)).copy()
            for rows, most in zip(self.rows.values(), seeds, strict=True):
                values[rows if most < k else []] = np.nan
            check_limits(name, self.settings.rule(name), (0, 1))
            yield Metric(name, values, 1, True, False, (0.0, 1.0), span=1, worst=0, k=k)
        classes = Classes.of(self.trials, self.task)
        for name in MEASURES if classes else ():
            named = name == self.settings.primary or name in self.settings.metrics
            if classes and name not in columns and (named or len(classes.scored) <= MAX_CLASSES):
                check_limits(name, self.settings.rule(name), (0, 1))
                values = np.where(self.outcome == VOID, np.nan, classes.correct)
                yield Metric(name, values, 1, False, False, (0.0, 1.0), 1, 0, classes=classes)

    def _refuse_duplicates(self, arm: Ints) -> None:
        same = (np.diff(arm) == 0) & (np.diff(self.task) == 0) & (np.diff(self.seed) == 0)
        if same.any():
            task, name, seed = self.trials[int(same.argmax())].key
            raise InputError(
                f"Task {quoted(task)} occurs twice in arm {quoted(name)} with seed {seed}. "
                "Give each repetition its own `seed`, or remove the copy."
            )

    def _describe_tasks(self, trials: Sequence[Trial]) -> None:
        self.critical: Flags = np.zeros(len(self.tasks), dtype=bool)
        self.heldout: Flags = np.zeros(len(self.tasks), dtype=bool)
        self.critical[[self.task_index[t.task] for t in trials if t.critical]] = True
        self.heldout[[self.task_index[t.task] for t in trials if t.heldout]] = True

        # Sorted, so that a task which rows put in two clusters always lands in the same one.
        clusters = dict(sorted({(t.task, t.cluster) for t in trials if t.cluster}))
        self.clustered = bool(clusters)
        self.unit: Ints = np.arange(len(self.tasks))
        first: dict[str, int] = {}
        for name, cluster in clusters.items():
            self.unit[self.task_index[name]] = first.setdefault(cluster, self.task_index[name])
        if share := self.settings.holdout:
            self.heldout |= np.array(
                [
                    is_heldout(name, cluster=clusters.get(name), pinned=False, holdout=share)
                    for name in self.tasks
                ],
                dtype=bool,
            )

    def _metric(self, name: str, values: Floats | None, rate: bool) -> Metric:
        values = np.full(len(self.task), np.nan) if values is None else values
        unknown = np.isnan(values)
        known = values[~unknown] if unknown.any() else values
        least, most = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
        judged = name == "preference" and self.prefers
        bounds = (0.0, 1.0) if rate or judged else self.settings.declared_range(name)
        if rate:
            check_limits(name, self.settings.rule(name), (0, 1))
        if len(known):
            check_range(name, least, self.settings)
            check_range(name, most, self.settings)
            bounds = score_range([least, most], self.settings) if name == "score" else bounds
        sign = {"higher": 1, "lower": -1, None: 0}[self.settings.direction(name)]
        low, high = bounds or (least, most)
        worst = high if sign < 0 else low
        binary = bool(((known == 0) | (known == 1)).all()) and (rate or most == 1)
        if name in (self.primary, "score") and len(known):
            errored = self.outcome == ERRORED
            if judged:  # the control's half does not depend on how it did
                errored[next(iter(self.rows.values()))] = False
            values[errored] = worst
        return Metric(name, values, sign, rate, binary, bounds, high - low, worst)


def distinct(ordered: Ints) -> Ints:
    """The distinct values of sorted numbers, many times faster than `np.unique`."""
    return np.compress(np.diff(ordered, prepend=-1), ordered)


def grouped_means(groups: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The mean of each run of equal group numbers."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    if len(starts) == len(groups):
        return groups, values
    return groups[starts], np.add.reduceat(values, starts) / np.diff(starts, append=len(groups))


def _slices(combinations: Iterable[tuple[str, ...]], code: Ints, task: Ints) -> dict[str, Ints]:
    """The tasks of each slice. Rows repeat a few combinations of slices, which `code` numbers."""
    groups = np.split(task[np.argsort(code, kind="stable")], np.cumsum(np.bincount(code)))
    members = defaultdict(list)
    for names, tasks in zip(combinations, groups, strict=False):
        for name in names:
            members[name].append(tasks)
    _refuse_over(len(members), MAX_SLICES, "slices")
    return {name: distinct(np.sort(np.concatenate(members[name]))) for name in sorted(members)}


def _metric_columns(trials: Sequence[Trial], read: Columns) -> Iterator[tuple[str, Floats, bool]]:
    """Each metric that was recorded, its values, and whether they were all booleans."""
    for name in FIELD_METRICS:
        values = read.pop(name)
        if not np.isnan(values).all():
            yield name, values, False
    blank: dict[str, bool | float] = {}
    mappings = [trial.metrics or blank for trial in trials]
    own = sorted(set().union(*mappings))
    _refuse_over(len(own), MAX_METRICS, "metrics")
    for name in own:
        recorded = [metrics.get(name) for metrics in mappings]
        yield name, np.array(recorded, dtype=float), set(map(type, recorded)) <= {bool, type(None)}


def _refuse_over(found: int, limit: int, what: str) -> None:
    if found > limit:
        raise InputError(
            f"The run has {found:,} {what}, and the limit is {limit:,}. "
            f"Check that ids were not taken for {what}, or split the run."
        )
