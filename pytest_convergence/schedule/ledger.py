"""The trials in hand, and the gate's view of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.evaluate import contrasts_of
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.run import Run, Stop
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial, TrialKey


class Batch(NamedTuple):
    """Trials that may all run at once. The next decision waits for the last of them."""

    keys: list[TrialKey]
    confirmation: bool = False
    later: int = 0  # the plan's trials that are still to come after these


class Ledger:
    def __init__(self, settings: Settings, run: Run, known: Iterable[Trial]) -> None:
        self.settings, self.run = settings, run
        self.trials = {trial.key: trial for trial in known if trial.arm in run.arms}
        self.arms = run.arms[1:] if run.baseline else run.arms  # those that are run

    def of_plan(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not trial.confirmation]

    def contrasts(self, trials: list[Trial], stop: Stop | None) -> list[Contrast]:
        """The gate on these trials, were the run to end with them."""
        run = replace(self.run, cut=None, stop=stop)
        return contrasts_of(TrialTable(trials, run.arms, self.settings), run.arms, (), run)
