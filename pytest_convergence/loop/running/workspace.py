"""A running loop: its state, its branches, and the account of its time and money."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, RLock

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.loop.config import Config, Item
from pytest_convergence.loop.guards.watchdog import stamps
from pytest_convergence.loop.state import Ended, State
from pytest_convergence.loop.storage import CERTIFIED_PATCH, UNCONFIRMED_PATCH, LoopFolder
from pytest_convergence.loop.versions.repository import Repository
from pytest_convergence.loop.versions.trees import remove
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.files import write_whole
from pytest_convergence.store.folder import TRIALS
from pytest_convergence.store.journal import Journal
from pytest_convergence.text import dollars, number

RESULTS = "results"  # where an eval saves its run, beside its tree
_SCRATCH = "convergence-loop-"
_FOR_THE_LOOK = " The rest is for testing what was kept."


class Workspace:
    """`config` holds the limits in force, and nothing reads them from disk again.

    Attempts may run in threads, which change the state only under `lock`.
    """

    def __init__(
        self,
        file: Path,
        config: Config,
        state: State,
        folder: LoopFolder,
        repository: Repository,
        history: Path,
    ) -> None:
        self.file, self.config, self.state = file, config, state
        self.folder, self.repository, self.history = folder, repository, history
        self.lock = RLock()
        self.breaches: set[str] = set()  # what commands touched outside their trees
        self.stopped = Event()  # ends the commands of every thread, and lets none start another
        self.reserved_usd = self.reserved_seconds = 0.0  # for the last look
        self._clock = time.monotonic()
        self._saved = self._state_stamps()
        sweep(state)
        self.save()

    def scratch(self) -> Path:
        """A folder outside the checkout, where no tool finds the user's files by looking upward."""
        with self.lock:
            home = Path(tempfile.mkdtemp(prefix=_SCRATCH)).resolve()
            self.state.scratch.append(str(home))
            self.save()
        return home

    def close(self) -> None:
        sweep(self.state)
        self.save()

    def save(self) -> None:
        with self.lock:
            self._tick()
            if self._state_stamps() != self._saved:
                self.breaches.add("the loop's state")
            self.folder.save(self.state)
            self._saved = self._state_stamps()

    def publish(self) -> None:
        """Hand over the confirmed work and the rest apart. The state leads, the branches follow."""
        state, repository, champion = self.state, self.repository, self.state.champion
        confirmed = state.certified.commit if state.certified else state.base
        if state.confirmed_round == champion.round:
            confirmed = champion.commit
        if confirmed != state.base:
            state.branch = repository.publish(state.branch, confirmed)
        if confirmed != champion.commit:
            name = state.unconfirmed_branch or repository.free_branch(f"{state.branch}-unconfirmed")
            state.unconfirmed_branch = repository.publish(name, champion.commit)
        elif state.unconfirmed_branch:
            repository.withdraw(state.unconfirmed_branch, champion.commit)
            state.unconfirmed_branch = None
        if repository.is_snapshot:
            rest = champion.commit if state.unconfirmed_branch else state.base
            for name, commit in ((CERTIFIED_PATCH, confirmed), (UNCONFIRMED_PATCH, rest)):
                remove(self.folder.path / name)
                if commit != state.base:
                    write_whole(self.folder.path / name, repository.exact_patch(state.base, commit))
        self.save()

    def use_rubric(self, items: dict[str, Item]) -> None:
        self.state.rubric, self.config = items, replace(self.config, rubric=items)
        self.state.champion.scorecard = self.state.champion.verdict = None
        self.save()

    def patch(self, commit: str, since: str | None = None) -> str:
        return Secrets().mask(self.repository.patch(commit, since=since) + "\n")

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        self.save()
        yield
        self._clock = time.monotonic()

    def money_left(self) -> float | None:
        """Raises Ended where there is none."""
        budget, spent = self.config.limits.budget, self.state.spent_usd
        if budget is None:
            return None
        if spent + self.reserved_usd >= budget - 1e-9:
            rest = _FOR_THE_LOOK * (spent < budget - 1e-9)
            raise Ended(
                "BUDGET_SPENT", f"It has spent {dollars(spent)} of {dollars(budget)}.{rest}"
            )
        return budget - spent - self.reserved_usd

    def seconds_left(self) -> float:
        """Raises Ended where there are none."""
        if self.stopped.is_set():
            raise KeyboardInterrupt
        self._tick()
        minutes = self.config.limits.minutes or math.inf
        left = 60 * minutes - self.state.seconds
        if left <= self.reserved_seconds:
            most, rest = ("most of ", _FOR_THE_LOOK) if left > 0 else ("", "")
            raise Ended(
                "BUDGET_SPENT", f"It has run for {most}its {number(minutes)} minutes.{rest}"
            )
        return left - self.reserved_seconds

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Note what a command touches that is not its own, and put back what is the loop's."""
        state, certified = self.state, self.state.certified
        runs = {state.base_run, state.champion.run, certified and certified.run}
        briefs = [self.file.parent / r.brief for r in self.config.roles.values() if r.brief]

        def marks() -> dict[str, object]:
            return {
                "the loop's limits": stamps(self.file, *briefs),
                "the saved runs": stamps(*(self.folder.path / "runs" / run for run in runs if run)),
                "the loop's branch": self.repository.branch_tip(state.branch),
            }

        before, looks = marks(), _content(self.history)
        yield
        touched = {what for what, mark in marks().items() if mark != before[what]}
        with self.lock:
            # Other runs may add to the history meanwhile, but none takes a look back.
            if not _content(self.history).startswith(looks):
                touched.add("the history")
                self.history.parent.mkdir(parents=True, exist_ok=True)
                write_whole(self.history, looks)
            if "the saved runs" in touched:
                state.base_run = state.champion.run = None
                for look in state.looks:
                    look.run = None
            self.breaches |= touched
            if touched or self._state_stamps() != self._saved:
                self.save()

    def _tick(self) -> None:
        with self.lock:
            now = time.monotonic()
            self.state.seconds += now - self._clock
            self._clock = now

    def _state_stamps(self) -> object:
        return stamps(self.folder.state, self.folder.log, self.folder.page)


def cost_of(journal: Journal) -> float:
    """What was really paid: a call that two arms shared counts once."""
    total = 0.0
    for trial in journal.trials:
        paid = trial.call_counts.paid_usd if trial.call_counts else None
        total += 0 if trial.reused else (trial.cost_usd or 0) if paid is None else paid
    return total


def unpaid(home: Path) -> float:
    """The cost of the eval's runs that are still in this scratch folder."""
    total = 0.0
    for path in (home / RESULTS).glob(f"runs/*/{TRIALS}"):
        with suppress(InputError):
            total += cost_of(Journal(path))
    return total


def sweep(state: State) -> None:
    """Remove the trees of a loop that has ended or was killed, and pay for what they ran."""
    for home in map(Path, state.scratch):
        if home.name.startswith(_SCRATCH):
            state.spent_usd += unpaid(home)
            remove(home)
    state.scratch = []


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
