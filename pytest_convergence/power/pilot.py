"""What a pilot run says about its suite. Held-out tasks are counted, and not looked at."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_convergence.errors import InputError
from pytest_convergence.gate import levels
from pytest_convergence.gate.estimates import scale
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import Metric, TrialTable
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import USAGE_METRICS, Trial
from pytest_convergence.power.suite import Suite, reach_of
from pytest_convergence.stats import Floats, Ints
from pytest_convergence.stats.power import Spread, split_variance
from pytest_convergence.text import quoted


@dataclass(frozen=True)
class Pilot:
    table: TrialTable

    @classmethod
    def of(cls, trials: Sequence[Trial], arms: Sequence[str], settings: Settings) -> Pilot:
        wanted = set(arms)
        planned = [trial for trial in trials if trial.arm in wanted and not trial.confirmation]
        pilot = cls(TrialTable(planned, arms, settings))
        if len(pilot.measured.task_differences) < 2:
            raise InputError(
                f"The pilot has under 2 visible tasks with {quoted(pilot.primary.name)} measured "
                "in each arm. Run more tasks, or state --tasks and --pass-rate without a pilot."
            )
        return pilot

    @property
    def arms(self) -> list[str]:
        return list(self.table.rows)

    @property
    def compared(self) -> bool:
        return len(self.arms) > 1

    @property
    def primary(self) -> Metric:
        return self.table.metrics[self.table.primary]

    @cached_property
    def measured(self) -> Measured:
        """The control against the first candidate, or a lone arm against itself."""
        return self._against(self.arms[:2][-1], self.primary)

    @property
    def repeated(self) -> bool:
        return len(self.measured.pairs) > len(self.measured.task_differences)

    @property
    def gain(self) -> float | None:
        return self.primary.sign * self.measured.delta if self.compared else None

    @cached_property
    def suite(self) -> Suite:
        table, measured, primary = self.table, self.measured, self.primary
        tasks, means, _ = measured.by_task
        low, high = primary.bounds or ((0, 1) if primary.binary else (-math.inf, math.inf))
        mean = float(means.mean())
        level, room = (mean - low, high - mean)[:: primary.sign]
        passed = self._against(self.arms[0], table.metrics["passed"])
        sizes = measured.by_unit[1]
        change, doubt = self._change()
        return Suite(
            settings=table.settings,
            tasks=len(table.tasks),
            seeds=int(np.bincount(measured.pairs.task).max()),
            arms=max(2, len(self.arms)),
            compared=self.compared,
            heldout=float(table.heldout.mean()),
            cluster_size=float(sizes.mean()),
            usage={
                name: float(np.nanmean(table.metrics[name].values))
                for name in USAGE_METRICS
                if name in table.metrics and not np.isnan(table.metrics[name].values).all()
            },
            primary=primary.name,
            rate=primary.binary,
            scale=scale(measured, primary) or 1,
            level=level,
            room=room,
            control=self._control,
            change=change,
            reach=self._reach(room, change),
            move=_typical_move(measured) if self.repeated else 1,
            step=_smallest_step(measured, len(tasks) / len(sizes)),
            doubt=doubt,
            pass_rate=float(passed.by_task[1].mean()),
            flakiness=split_variance(passed.control, passed.pairs.task).between_seeds,
        )

    def flaky(self) -> list[tuple[str, int, int]]:
        """Tasks that the control both passed and missed, with its passes and runs, worst first."""
        passed = self._against(self.arms[0], self.table.metrics["passed"])
        runs, passes = (np.bincount(passed.pairs.task, w) for w in (None, passed.control))
        tasks = np.flatnonzero((passes > 0) & (passes < runs))
        tasks = tasks[np.argsort(np.abs(passes[tasks] / runs[tasks] - 0.5), kind="stable")]
        return [(self.table.label(t), int(passes[t]), int(runs[t])) for t in tasks.tolist()]

    def never_differing(self) -> dict[str, list[str]]:
        """Tasks on which all arms had one result on every seed, by what that result was."""
        table = self.table
        least, most = np.full(len(table.tasks), np.nan), np.full(len(table.tasks), np.nan)
        np.fmin.at(least, table.task, self.primary.values)
        np.fmax.at(most, table.task, self.primary.values)
        same = (least == most) & ~table.heldout
        for arm in self.arms:
            same &= np.isin(
                np.arange(len(same)), table.task_means(table.rows[arm], table.primary)[0]
            )
        groups = {"always_pass": same & (most == 1), "never_pass": same & (most == 0)}
        if table.primary != "passed":
            groups = {"same_value": same}
        return {
            name: [table.label(task) for task in np.flatnonzero(members).tolist()]
            for name, members in groups.items()
        }

    def _against(self, arm: str, metric: Metric) -> Measured:
        return Pairs.of(self.table, self.arms[0], arm).visible().measured(metric)

    @cached_property
    def _control(self) -> Spread:
        return split_variance(self.measured.control, self.measured.pairs.task)

    def _change(self) -> tuple[Spread, float]:
        """The spread of one unit's paired difference, and the doubt about it."""
        measured = self.measured
        sums, sizes = measured.by_unit
        if not self.compared:
            return Spread(0, 2 * self._control.between_seeds / float(sizes.mean())), 0
        differences, units = _by_unit_and_seed(measured)
        spread = split_variance(differences / sizes.mean(), units)
        centre = 0 if self.primary.binary else measured.delta
        squares = (sums / sizes.mean() - centre) ** 2
        # Half a pseudo-task, as for the interval: arms that always agreed may yet differ.
        unseen = self.primary.binary * 0.5 / len(sums) / float(sizes.mean()) ** 4
        doubt = math.sqrt((float(squares.var()) + unseen) / len(sums))
        if not self.primary.binary:
            return spread, doubt
        noise = spread.between_seeds * float(np.mean(1 / np.bincount(units)))
        return Spread(max(0.0, float(squares.mean()) - noise), spread.between_seeds), doubt

    def _reach(self, room: float, change: Spread) -> float:
        reach = reach_of(room, self._control.between_seeds) / float(self.measured.by_unit[1].mean())
        if self.measured.task_test.p_value > 2 * levels.PROMOTION:
            return reach
        # A real change was seen, and it may have moved many tasks a little each.
        return min(reach, change.between_tasks / abs(self.measured.delta))


def _by_unit_and_seed(measured: Measured) -> tuple[Floats, Ints]:
    """The differences summed over each cluster at each seed, and the clusters, numbered from 0."""
    table, pairs = measured.pairs.table, measured.pairs
    seeds, seed = np.unique(table.seed[pairs.control], return_inverse=True)
    unit = np.unique(table.unit[pairs.task], return_inverse=True)[1]
    cells, cell = np.unique(unit * len(seeds) + seed, return_inverse=True)
    sums = np.bincount(cell, measured.candidate - measured.control).astype(float)
    return sums, cells // len(seeds)


def _typical_move(measured: Measured) -> float:
    """The one size of move that has the differences' second and fourth moments."""
    sums, sizes = measured.by_unit
    squares = (sums / sizes.mean()) ** 2
    return math.sqrt(float(squares @ squares / squares.sum())) if squares.any() else 1.0


def _smallest_step(measured: Measured, cluster_size: float) -> float:
    values = np.unique(np.round(np.concatenate([measured.control, measured.candidate]), 9))
    return float(np.diff(values).min()) / cluster_size if len(values) > 1 else 1 / cluster_size
