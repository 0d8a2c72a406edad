"""A run's columns with its metrics: their values, directions and ranges, and which is primary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from pytest_convergence.gate import pass_k
from pytest_convergence.gate.classes import Classes
from pytest_convergence.gate.columns import Columns
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.settings import Settings, check_limits, check_range
from pytest_convergence.model.trials import Trial
from pytest_convergence.signals import score_range
from pytest_convergence.stats import Flags, Floats, Ints
from pytest_convergence.stats.classification import MEASURES

PASSED, MISSED, ERRORED, VOID = range(4)  # in the order of `Outcome`
EVEN = 0.5  # the preference for the control, and in a tie
_MOST_CLASSES = 1_000  # beyond which labels are taken for free text, unless the settings ask for F1


class Metric(Struct, frozen=True):
    name: str
    values: Floats  # by row; NaN where not measured, and in void trials
    sign: int = 1  # 1 where higher is better, -1 where lower is, else 0
    rate: bool = False  # recorded as a boolean
    binary: bool = False  # only ever 0 or 1
    bounds: tuple[float, float] | None = (0.0, 1.0)
    span: float = 1  # of its bounds, or else of its values
    worst: float = 0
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


class TrialTable(Columns):
    def __init__(self, trials: Sequence[Trial], arms: Sequence[str], settings: Settings) -> None:
        super().__init__(trials, arms, settings.holdout)
        self.settings, recorded = settings, self.recorded
        for values in recorded.values():
            values[self.outcome == VOID] = np.nan
        if "latency_ms" in recorded and not self.replayed.all():
            recorded["latency_ms"][self.replayed] = np.nan  # timed on another day
        self.prefers = self._even_out_control(recorded.get("preference"))
        derived = {
            m.name: m for m in (*self._pass_k(), *self._of_classes()) if m.name not in recorded
        }
        self.primary = settings.primary or self._default_primary(derived.get("f1"))
        self.metrics = {
            name: derived.get(name) or self._metric(name)
            for name in dict.fromkeys([self.primary, "passed", *recorded, *derived])
        }
        for name, metric in self.metrics.items():
            if metric.rate or metric.whole:
                check_limits(name, settings.rule(name), (0, 1))

    @property
    def primary_metric(self) -> Metric:
        return self.metrics[self.primary]

    @property
    def per_trial(self) -> Metric:
        """The primary metric, or the pass rate where that is no figure of one trial."""
        return self.metrics["passed" if self.primary_metric.whole else self.primary]

    def task_means(self, rows: Ints, metric: str) -> tuple[Ints, Floats]:
        """The tasks that measured this metric in these rows, and each one's mean."""
        rows = rows[self.metrics[metric].known(rows, self.task[rows])]
        return grouped_means(self.task[rows], self.metrics[metric].of(rows, self.task[rows]))

    def repeats_itself(self, arm: str) -> bool:
        """Whether every task gave one output on all its seeds."""
        written = [t for t in self.trials_of(arm) if t.behaviour and t.output_bytes is not None]
        outputs = {(trial.task, trial.behaviour) for trial in written}
        return len(written) > len(outputs) == len({task for task, _ in outputs})

    def _default_primary(self, f1: Metric | None) -> str:
        """Where nothing missed, the eval may assert nothing, and measure in some other way."""
        if (self.outcome == MISSED).any():
            return "passed"
        if self.prefers or "score" in self.recorded:
            return "preference" if self.prefers else "score"
        # Labels that seldom repeat are free text, which need not match letter for letter.
        if f1 and f1.classes and len(f1.classes.scored) <= max(1, len(self.tasks) / 2):
            return "f1" if (f1.values[self.outcome == PASSED] == 0).any() else "passed"
        return "passed"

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

    def _pass_k(self) -> Iterator[Metric]:
        """Each one that the settings name. It is unknown in an arm with under k seeds."""
        for name, k in pass_k.named_in(self.settings).items():
            planned = np.array([trial.purpose != "margin" for trial in self.trials], dtype=bool)
            arms = self.rows.values()
            seeds = [int(np.bincount(self.task[own[planned[own]]]).max(initial=0)) for own in arms]
            k, values = k or max(1, min(seeds)), self.recorded.get("passed", np.zeros(0)).copy()
            for rows, most in zip(arms, seeds, strict=True):
                values[rows if most < k else []] = np.nan
            yield Metric(name, values, rate=True, k=k)

    def _of_classes(self) -> Iterator[Metric]:
        if classes := Classes.of(self.trials, self.task):
            named = (self.settings.primary, *self.settings.metrics)
            values = np.where(self.outcome == VOID, np.nan, classes.correct)
            for name in MEASURES:
                if name in named or len(classes.scored) <= _MOST_CLASSES:
                    yield Metric(name, values, classes=classes)

    def _metric(self, name: str) -> Metric:
        values = self.recorded[name] if name in self.recorded else np.full(len(self.task), np.nan)
        unknown = np.isnan(values)
        known = values[~unknown] if unknown.any() else values
        least, most = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
        rate = name == "passed" or built_in(name).flag or name in self.booleans
        judged = name == "preference" and self.prefers
        bounds = (0.0, 1.0) if rate or judged else self.settings.declared_range(name)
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


def grouped_means(groups: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The mean of each run of equal group numbers."""
    bounds = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1], [True]]))
    starts = bounds[:-1]
    if len(starts) >= len(groups):
        return groups, values
    return groups[starts], np.add.reduceat(values, starts) / (bounds[1:] - starts)
