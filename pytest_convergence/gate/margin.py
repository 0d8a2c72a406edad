"""Whether a loss as large as its margin is ruled out, for each metric that has one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate import account, integrity, levels, pass_k
from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.pairs import Measured, MeasuredClasses, Pairs
from pytest_convergence.gate.table import EVEN, PASSED, VOID, Metric, TrialTable
from pytest_convergence.model.result import Finding
from pytest_convergence.model.settings import Settings
from pytest_convergence.stats.betting import (
    Sweeps,
    default_cap,
    judge_margin,
    margin_status,
)


def has_margin(settings: Settings) -> bool:
    own = any(rule.margin for rule in settings.metrics.values())
    return settings.gate != "none" and (own or bool(settings.margin))


def margins(table: TrialTable) -> dict[str, float]:
    """The loss that is tolerated in each metric that has a margin, as a share of its range."""
    settings = table.settings
    if not has_margin(settings):
        return {}
    inheriting = {table.primary, "score"}
    if not np.isin(table.outcome, (PASSED, VOID)).all():
        inheriting.add("passed")
    found = {
        name: settings.rule(name).margin or (settings.margin if name in inheriting else None)
        for name in table.metrics
    }
    return {name: margin for name, margin in found.items() if margin}


def most_seeds(settings: Settings, tasks: int) -> int:
    """The cap on each task's seeds, the planned ones included."""
    shares = [settings.margin, *(rule.margin for rule in settings.metrics.values())]
    narrowest = min(filter(None, shares), default=None)
    if narrowest is None or not tasks:
        return settings.seeds
    return max(settings.seeds, settings.max_seeds or default_cap(tasks, narrowest, settings.seeds))


class _Test(NamedTuple):
    metric: Metric
    sweeps: Sweeps
    margin: float
    unit: float  # of the gains and the margin, in the metric's own units


@dataclass(frozen=True)
class MarginTests:
    """One candidate's, on the planned and the further seeds, with what it lacks at its worst."""

    data: RunData
    arm: str
    visible_only: bool

    @property
    def wants_seeds(self) -> bool:
        """Whether one more seed for every task could end in a pass."""
        if self._obstacles or self._cap is None or self._seeds_run >= self._cap:
            return False
        states = {
            margin_status(test.sweeps, test.margin, level=self._level, cap=self._cap)
            for test in self._tests
        }
        return "margin_open" in states and states <= {"margin_open", "within_margin"}

    @cached_property
    def findings(self) -> list[Finding]:
        return self._obstacles or list(map(self._finding, self._tests))

    def _finding(self, test: _Test) -> Finding:
        found = judge_margin(test.sweeps, test.margin, level=self._level, cap=self._cap)
        passes = found.status == "within_margin"
        # A passing run must not show how the held-out tasks did.
        hidden = passes and self._pairs.table.heldout[self._pairs.task].any()
        return Finding(
            kind=found.status,
            arm=self.arm,
            fails=not passes,
            subject=test.metric.name,
            observed=None if hidden else found.loss * test.unit,
            bound=None if hidden else found.largest_loss * test.unit,
            threshold=test.margin * test.unit,
            rate=test.metric.rate,
            count=found.seeds,
            total=found.seeds_needed or 0,
            cap=self._cap or 0,
        )

    @cached_property
    def _pairs(self) -> Pairs:
        run = self.data.run
        pairs = Pairs.of(self.data.with_further_seeds, run.arms[0], self.arm)
        lacking = account.worst_case(pairs, run)
        pairs = lacking.pairs if lacking else pairs
        return pairs.visible() if self.visible_only else pairs

    @property
    def _level(self) -> float:
        if self.data.superseded:
            return levels.MARGIN_RECHECKED
        return levels.MARGIN - levels.MARGIN_RECHECKED * bool(self.data.table.replayed.any())

    @cached_property
    def _cap(self) -> int | None:
        """None where no seed can be added."""
        run, table = self.data.run, self.data.table
        if run.source != "pytest" or run.baseline:
            return None
        return most_seeds(table.settings, int((~integrity.unmatched(table, run)).sum()))

    @property
    def _seeds_run(self) -> int:
        further = {t.seed for t in self.data.fresh if t.purpose == "margin" and t.arm == self.arm}
        return self.data.table.settings.seeds + len(further)

    @cached_property
    def _obstacles(self) -> list[Finding]:
        table, run = self.data.with_further_seeds, self.data.run
        found = [
            *integrity.arm_problems(table, run.arms[0], integrity.unmatched(table, run)),
            *integrity.arm_problems(table, self.arm),
        ]
        for name in margins(table):
            metric = self._pairs.table.metrics[name]
            if not _span(metric) or not metric.sign:
                found.append(Finding(kind="margin_needs_range", subject=name))
            elif not len(self._pairs.measured(metric).pairs):
                found.append(Finding(kind="seldom_measured", subject=name, total=len(self._pairs)))
        return found

    @cached_property
    def _tests(self) -> list[_Test]:
        table, pairs = self.data.table, self._pairs
        planned = table.settings.seeds
        if not self._cap:
            planned = int(np.bincount(table.task[table.rows[self.arm]]).max(initial=1))
        return [
            _test_of(pairs.measured(pairs.table.metrics[name]), margin, planned)
            for name, margin in margins(self.data.with_further_seeds).items()
        ]


def _span(metric: Metric) -> float | None:
    return metric.span if metric.bounds else 1.0 if metric.binary else None


def _test_of(measured: Measured, margin: float, planned: int) -> _Test:
    """The bets need gains from -1 to 1, so the unit is the most that one pair can gain."""
    table, pairs, metric = measured.pairs.table, measured.pairs, measured.metric
    span = _span(metric) or 1
    gains = metric.sign * (measured.candidate - measured.control) / span
    seeds, unit = table.seed[pairs.control], 1.0
    if metric.k:
        (starts, before), (_, after) = (
            pass_k.in_groups(metric.values[rows], pairs.task, metric.k)
            for rows in (pairs.control, pairs.candidate)
        )
        pairs, gains, planned = pairs.where(starts), after - before, max(1, planned // metric.k)
        seeds = np.arange(len(pairs)) - np.searchsorted(pairs.task, pairs.task)
    elif isinstance(measured, MeasuredClasses):
        unit = max(measured.before.leverage, measured.after.leverage, float(np.abs(gains).max()))
    elif metric.name == "preference" and table.prefers:
        unit = EVEN
    units, sizes = table.unit[pairs.task], None
    if table.clustered:
        cells, cell = np.unique(np.column_stack([units, seeds]), axis=0, return_inverse=True)
        gains = np.bincount(cell.ravel(), gains) / np.bincount(cell.ravel())
        units, seeds = cells.T
        sizes = np.bincount(table.unit[measured.by_task[0]])[units].astype(float)
    sweeps = Sweeps.of(gains / unit, units, seeds, planned=planned, sizes=sizes)
    return _Test(metric, replace(sweeps, seeds_each=metric.k or 1), margin / unit, unit * span)
