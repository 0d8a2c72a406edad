"""What the rules judge: a run's trials, and one arm of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_convergence.gate import integrity
from pytest_convergence.gate.own_signals import add_own_signals
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import Finding, Signal
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Trial, as_is
from pytest_convergence.signals import measure_signals

if TYPE_CHECKING:
    import pluggy


@dataclass(frozen=True)
class RunData:
    table: TrialTable  # the planned trials, or the live ones that rechecked them
    run: Run  # with its arms named
    trials: Sequence[Trial] = ()  # every one
    fresh: Sequence[Trial] = ()  # all that are beyond the plan
    superseded: Sequence[Trial] = ()  # the planned trials of rechecked tasks
    load: Loader = as_is
    hooks: pluggy.HookRelay | None = None

    @classmethod
    def of(
        cls,
        trials: Sequence[Trial],
        settings: Settings,
        run: Run,
        load: Loader = as_is,
        hooks: pluggy.HookRelay | None = None,
    ) -> RunData:
        """Trials of arms that `run` does not name are left out."""
        arms = run.arms or tuple(dict.fromkeys(trial.arm for trial in trials)) or ("default",)
        wanted = set(arms)
        trials = [trial for trial in trials if trial.arm in wanted]
        fresh = [trial for trial in trials if trial.confirmation]
        planned = [trial for trial in trials if not trial.confirmation] if fresh else trials
        if unmatched := set(run.unmatched):
            planned = [t for t in planned if t.arm != arms[0] or t.task not in unmatched]
        superseded = []
        if live := _rechecks(fresh, len(arms) - bool(run.baseline), settings.seeds):
            if run.baseline:  # which has partners only at the planned seeds
                live.sort(key=lambda trial: trial.key)
                live = [replace(t, seed=n % settings.seeds + 1) for n, t in enumerate(live)]
            cells = {(trial.task, trial.arm) for trial in live}
            superseded = [trial for trial in planned if (trial.task, trial.arm) in cells]
            planned = [trial for trial in planned if (trial.task, trial.arm) not in cells] + live
        table = TrialTable(planned, arms, settings)
        return cls(table, replace(run, arms=arms), trials, fresh, superseded, load, hooks)

    @cached_property
    def signals(self) -> dict[str, dict[str, Signal]]:
        table = self.table
        arms = {arm: table.trials_of(arm) for arm in table.rows}
        signals = measure_signals(arms, table.settings, load=self.load, label=table.names.label)
        add_own_signals(signals, arms, table.settings, self.load, self.hooks)
        return signals

    @cached_property
    def by_arm(self) -> dict[str, list[Trial]]:
        found: dict[str, list[Trial]] = {arm: [] for arm in self.run.arms}
        for trial in self.trials:
            found[trial.arm].append(trial)
        return found

    @cached_property
    def judges(self) -> dict[str, set[str]]:
        """The names that each arm recorded."""
        return {arm: {t.judge for t in own if t.judge} for arm, own in self.by_arm.items()}

    @cached_property
    def with_further_seeds(self) -> TrialTable:
        """The table with the trials that were added to rule out a loss."""
        further = [trial for trial in self.fresh if trial.purpose == "margin"]
        if not further:
            return self.table
        settings = replace(self.table.settings, primary=self.table.primary)
        return TrialTable([*self.table.trials, *further], self.run.arms, settings)


@dataclass(frozen=True, kw_only=True)
class ArmData:
    """The only arm of a run. A candidate is a `Contrast`, which adds its control."""

    data: RunData
    arm: str

    @property
    def table(self) -> TrialTable:
        return self.data.table

    @property
    def settings(self) -> Settings:
        return self.data.table.settings

    @property
    def run(self) -> Run:
        return self.data.run

    @cached_property
    def problems(self) -> list[Finding]:
        """Why the run cannot be trusted."""
        return integrity.lone_problems(self.table, self.arm, self.run)


def _rechecks(fresh: Sequence[Trial], arms: int, seeds: int) -> list[Trial]:
    """The live trials of each task whose recheck is complete."""
    by_task = defaultdict(list)
    for trial in fresh:
        if trial.purpose == "recheck":
            by_task[trial.task].append(trial)
    return [trial for own in by_task.values() if len(own) == arms * seeds for trial in own]
