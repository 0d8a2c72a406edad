"""The trials in hand, and the gate's view of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pytest_convergence.gate.comparison import Contrast, contrasts_of
from pytest_convergence.gate.data import RunData
from pytest_convergence.model.run import Run, Stop
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Purpose, Trial, TrialKey
from pytest_convergence.schedule.order import Cell, trials_of

if TYPE_CHECKING:
    import pluggy

# Under a stop the gate does not hold it against a run that trials are still to come.
_PENDING = Stop(kind="early", reason="")


class Batch(NamedTuple):
    """Trials that may all run at once. The next decision waits for the last of them."""

    keys: list[TrialKey]
    confirmation: bool = False
    purpose: Purpose | None = None
    later: int = 0  # the plan's trials that are still to come after these


class Progress:
    def __init__(
        self,
        settings: Settings,
        run: Run,
        known: Iterable[Trial],
        load: Loader,
        hooks: pluggy.HookRelay | None,
    ) -> None:
        self.settings, self.run, self.load, self._hooks = settings, run, load, hooks
        self._unmatched = frozenset(run.unmatched)
        self.trials = {trial.key: trial for trial in known if self._expects(trial.key)}
        self.arms = run.arms[1:] if run.baseline else run.arms  # those that are run
        # The fresh trials that were asked for so far. A resumed run asks for the same ones in
        # the same order, and finds the earlier ones already done.
        self.fresh: dict[TrialKey, Trial] = {}

    def of_plan(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not trial.confirmation]

    def keys(self, cells: Iterable[Cell], arms: Sequence[str]) -> list[TrialKey]:
        keys = trials_of(cells, arms)
        return list(filter(self._expects, keys)) if self._unmatched else keys

    def contrasts(self, trials: list[Trial] | None = None) -> list[Contrast]:
        """The gate on these trials, or on all so far, were the run to end with them."""
        trials = [*self.of_plan(), *self.fresh.values()] if trials is None else trials
        run = replace(self.run, cut=None, stop=_PENDING, failures=())
        return contrasts_of(RunData.of(trials, self.settings, run, self.load, self._hooks))

    def unused_seeds(self) -> Iterator[int]:
        """Seeds beyond the plan that no task has been given."""
        used = {key.seed for key in self.fresh}
        return (seed for seed in count(self.settings.seeds + 1) if seed not in used)

    def _expects(self, key: TrialKey) -> bool:
        """The control has no trials of the tasks that it cannot run."""
        arms = self.run.arms
        return key.arm in arms and (key.arm != arms[0] or key.task not in self._unmatched)

    def run_fresh(self, keys: list[TrialKey], purpose: Purpose | None = None) -> Iterator[Batch]:
        yield Batch(keys, confirmation=True, purpose=purpose)
        self.fresh.update((key, self.trials[key]) for key in keys)
