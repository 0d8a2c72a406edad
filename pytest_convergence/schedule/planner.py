"""The one place that decides which trial starts next, whatever runs the trials."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.gate.margin import has_margin, most_seeds
from pytest_convergence.model.run import Run, Stop
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Purpose, Task, Trial, TrialKey, as_is
from pytest_convergence.schedule.fresh import fresh_batches
from pytest_convergence.schedule.order import shard_of, task_by_task
from pytest_convergence.schedule.progress import Batch, Progress
from pytest_convergence.schedule.stopping import Stopping
from pytest_convergence.text import dollars

if TYPE_CHECKING:
    import pluggy


class Assignment(NamedTuple):
    key: TrialKey
    confirmation: bool
    purpose: Purpose | None = None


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
        known = (trial for trial in known if trial.task in names)
        progress = self._progress = Progress(settings, run, known, load, hooks)
        compares = len(run.arms) > 1
        self._stopping = None
        # A shard sees only part of the comparison, so it cannot decide.
        if compares and settings.early_stop and settings.gate != "none" and not run.shard:
            self._stopping = Stopping(tasks, progress)
        cells = self._stopping.cells if self._stopping else task_by_task(tasks, settings.seeds)

        self.order = [k for k in progress.keys(cells, progress.arms) if k not in progress.trials]
        self.planned = len(self.order) + len(progress.of_plan())
        stored = settings.reuse or bool(run.against) or any(t.replayed for t in progress.of_plan())
        self._adds = compares and (settings.confirms or has_margin(settings) or stored)
        self.adaptive = bool(self._stopping or self._adds or settings.budget is not None)
        self.spent_usd: float | None = None
        progress.run = replace(run, planned=self.planned)

        self._compared = len(names - set(run.unmatched))
        # The candidates of these tasks are judged against the control's output.
        self._preferring = {task.name for task in tasks if task.prefers}
        self._held_back: dict[TrialKey, list[TrialKey]] = {}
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

    @property
    def most_further_trials(self) -> int:
        """How many trials a margin may add to the plan."""
        settings, run = self._progress.settings, self._progress.run
        if len(run.arms) < 2 or run.baseline or run.shard or settings.gate == "none":
            return 0
        further = most_seeds(settings, self._compared) - settings.seeds
        return further * self._compared * len(run.arms)

    def next(self) -> Assignment | None:
        """None: nothing may start until a running trial ends, or ever if none is running."""
        while self._queue and not self._exhausts(len(self._running)):
            key = self._queue.popleft()
            if key.task in self._preferring and key.arm != self._progress.run.arms[0]:
                rival = key._replace(arm=self._progress.run.arms[0])
                if rival in self._waiting or rival in self._running:
                    self._held_back.setdefault(rival, []).append(key)
                    continue
            if key in self._waiting:
                self._waiting.remove(key)
                self._running.add(key)
                return Assignment(key, self._batch.confirmation, self._batch.purpose)
        return None

    def finish(self, trial: Trial) -> None:
        key = trial.key
        self._running.discard(key)
        self._waiting.discard(key)
        self._ended += 1
        self._queue.extendleft(reversed(self._held_back.pop(key, [])))
        if (cost := paid(trial)) is not None:
            self.spent_usd = (self.spent_usd or 0) + cost
        if self.adaptive:
            self._progress.trials[key] = trial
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
            self._queue = deque(key for key in batch.keys if key not in self._progress.trials)
            self._waiting = set(self._queue)

    def _all_batches(self) -> Iterator[Batch]:
        yield from self._stopping.batches() if self._stopping else [Batch(self.order)]
        if not self._adds:
            return
        # The gate reports trials that it cannot take, once they are all saved.
        with suppress(InputError):
            yield from fresh_batches(
                self._progress, self._stopping.failed if self._stopping else ()
            )
            if self._stopping and any(
                t.purpose == "recheck" for t in self._progress.fresh.values()
            ):
                for batch in self._stopping.rest():
                    yield batch
                    yield from fresh_batches(self._progress, ())


def paid(trial: Trial) -> float | None:
    """What was spent on a trial. A shared call is in both arms' cost, but is paid for once."""
    calls = trial.call_counts
    if calls and calls.shared and not calls.sent:
        return calls.paid_usd or 0.0
    if not calls or calls.paid_usd is None:
        return trial.cost_usd
    return max(calls.paid_usd, trial.cost_usd or 0) if calls.unpriced else calls.paid_usd
