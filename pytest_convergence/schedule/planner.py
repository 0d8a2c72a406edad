"""The one place that decides which trial starts next, whatever runs the trials."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pytest_convergence.model.run import Run, Stop
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Task, Trial, TrialKey, as_is
from pytest_convergence.schedule.confirming import confirmation_batches
from pytest_convergence.schedule.ledger import Batch, Ledger
from pytest_convergence.schedule.order import shard_of, task_by_task, trials_of
from pytest_convergence.schedule.stopping import Stopping
from pytest_convergence.text import dollars

if TYPE_CHECKING:
    import pluggy


class Assignment(NamedTuple):
    key: TrialKey
    confirmation: bool


class Planner:
    """Ask `next` for a trial whenever one could start, and tell `finish` of each that ends.

    `known` are reused trials: a baseline's, or a resumed run's. `load` and `hooks` let an early
    pass check the signals, as the gate will.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        settings: Settings,
        run: Run,
        known: Iterable[Trial] = (),
        *,
        load: Loader = as_is,
        hooks: pluggy.HookRelay | None = None,
    ) -> None:
        tasks = shard_of(tasks, run.shard)
        names = {task.name for task in tasks}
        ledger = self._ledger = Ledger(settings, run, (t for t in known if t.task in names))
        # A shard sees only part of the comparison, so it can neither decide nor pick suspects.
        compares = len(run.arms) > 1 and not run.shard
        self._confirms = compares and settings.confirms
        self._stopping = None
        if compares and settings.early_stop and settings.gate != "none":
            self._stopping = Stopping(tasks, ledger, load, hooks)
        cells = self._stopping.cells if self._stopping else task_by_task(tasks, settings.seeds)

        self.order = [key for key in trials_of(cells, ledger.arms) if key not in ledger.trials]
        self.planned = len(self.order) + len(ledger.of_plan())
        self.adaptive = bool(self._stopping or self._confirms or settings.budget is not None)
        self.spent_usd: float | None = None
        ledger.run = replace(run, planned=self.planned)

        self._budget = settings.budget
        self._ended = 0
        self._batches = self._all_batches()
        self._batch = Batch([])
        self._queue: deque[TrialKey] = deque()
        self._waiting: set[TrialKey] = set()
        self._running: set[TrialKey] = set()
        self._advance()

    @property
    def stop(self) -> Stop | None:
        """Why trials were left out. It is final once nothing runs and `next` gives nothing."""
        if self._waiting and self._budget is not None and self._exhausts(0):
            return Stop(kind="budget", reason=f"The budget of {dollars(self._budget)} is spent.")
        return self._stopping.stop if self._stopping else None

    @property
    def remaining(self) -> int:
        """The trials still to end, unless the run stops early or has suspects to confirm."""
        return len(self._running) + (
            0 if self._exhausts(0) else len(self._waiting) + self._batch.later
        )

    def next(self) -> Assignment | None:
        """None: nothing may start until a running trial ends, or ever if none is running."""
        if not self._waiting or self._exhausts(len(self._running)):
            return None
        while (key := self._queue.popleft()) not in self._waiting:
            pass
        self._waiting.remove(key)
        self._running.add(key)
        return Assignment(key, self._batch.confirmation)

    def finish(self, trial: Trial) -> None:
        key = trial.key
        self._running.discard(key)
        self._waiting.discard(key)
        self._ended += 1
        if trial.cost_usd is not None:
            self.spent_usd = (self.spent_usd or 0) + trial.cost_usd
        if self.adaptive:
            self._ledger.trials[key] = trial
        self._advance()

    def _exhausts(self, running: int) -> bool:
        """Whether the budget is gone once so many more trials have cost what the others did."""
        if self._budget is None:
            return False
        expected = (self.spent_usd or 0) * (1 + running / max(self._ended, 1))
        return expected >= self._budget * (1 - 1e-9)

    def _advance(self) -> None:
        while not self._waiting and not self._running:
            batch = next(self._batches, None)
            self._batch = batch or Batch([])
            if batch is None:
                return
            self._queue = deque(key for key in batch.keys if key not in self._ledger.trials)
            self._waiting = set(self._queue)

    def _all_batches(self) -> Iterator[Batch]:
        yield from self._stopping.batches() if self._stopping else [Batch(self.order)]
        if self._confirms:
            skipped = self._stopping.failed if self._stopping else frozenset()
            yield from confirmation_batches(self._ledger, skipped)
