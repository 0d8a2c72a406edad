"""What a pilot run says about its suite. Held-out tasks are counted, and not looked at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_convergence.errors import InputError
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.power.suite import SuiteModel, fit_suite
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.metrics import USAGE_METRICS
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import quoted


@dataclass(frozen=True)
class Pilot:
    pairs: Pairs  # the control with the first candidate, or a lone arm with itself
    suite: SuiteModel

    @classmethod
    def of(cls, trials: Sequence[Trial], arms: Sequence[str], settings: Settings) -> Pilot:
        wanted = set(arms)
        planned = [trial for trial in trials if trial.arm in wanted and not trial.confirmation]
        table = TrialTable(planned, arms, settings)
        pairs = Pairs.of(table, arms[0], arms[:2][-1])
        if not (suite := fit_suite(pairs)):
            raise InputError(
                f"The pilot has under 2 visible tasks with {quoted(table.primary)} measured "
                "in each arm. Run more tasks, or state --tasks and --pass-rate without a pilot."
            )
        return cls(pairs, suite)

    @property
    def table(self) -> TrialTable:
        return self.pairs.table

    @cached_property
    def measured(self) -> Measured:
        return self.pairs.visible().primary

    @property
    def repeated(self) -> bool:
        return len(self.measured.pairs) > len(self.measured.task_differences)

    @property
    def usage(self) -> dict[str, float]:
        """What one trial takes on average: cost, tokens and time."""
        columns = {n: m.values for n, m in self.table.metrics.items() if n in USAGE_METRICS}
        return {n: float(np.nanmean(v)) for n, v in columns.items() if not np.isnan(v).all()}

    def flaky(self) -> list[tuple[str, int, int]]:
        """Tasks that the control both passed and missed, with its passes and runs, worst first."""
        control = Pairs.of(self.table, self.pairs.arms[0], self.pairs.arms[0])
        passed = control.visible().measured(self.table.metrics["passed"])
        runs, passes = (np.bincount(passed.pairs.task, w) for w in (None, passed.control))
        tasks = np.flatnonzero((passes > 0) & (passes < runs))
        tasks = tasks[np.argsort(np.abs(passes[tasks] / runs[tasks] - 0.5), kind="stable")]
        mask = Secrets().mask
        return [(mask(self.table.label(t)), int(passes[t]), int(runs[t])) for t in tasks.tolist()]

    def never_differing(self) -> dict[str, list[str]]:
        """Tasks on which all arms had one result on every seed, by what that result was."""
        table, primary = self.table, self.table.primary_metric
        least, most = np.full((2, len(table.tasks)), np.nan)
        np.fmin.at(least, table.task, primary.values)
        np.fmax.at(most, table.task, primary.values)
        same = (least == most) & ~table.heldout
        for rows in table.rows.values():
            same &= np.isin(np.arange(len(same)), table.task_means(rows, primary.name)[0])
        groups = {"always_pass": same & (most == 1), "never_pass": same & (most == 0)}
        if primary.name != "passed" and not primary.k:
            groups = {"same_value": same}
        mask = Secrets().mask
        return {
            name: [mask(table.label(task)) for task in np.flatnonzero(members).tolist()]
            for name, members in groups.items()
        }
