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

from pytest_convergence.commits.cache import remove
from pytest_convergence.errors import InputError
from pytest_convergence.loop.config import Config, Item, LoopFile
from pytest_convergence.loop.guards.watchdog import Watchdog
from pytest_convergence.loop.running.folder import CERTIFIED_PATCH, UNCONFIRMED_PATCH, LoopFolder
from pytest_convergence.loop.state import Ended, State
from pytest_convergence.loop.versions.repository import Repository, stamps
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.schedule import paid
from pytest_convergence.store.folder import TRIALS
from pytest_convergence.store.journal import Journal
from pytest_convergence.text import dollars, number

RESULTS = "results"  # where an eval saves its run, beside its tree
_SCRATCH = "convergence-loop-"
_FOR_THE_LOOK = " The rest is for testing what was kept."


class Workspace:
    """Rounds may run in threads, which change the state only under `lock`."""

    watchdog: Watchdog  # set once the eval's first run has shown which files are its own

    def __init__(
        self,
        file: LoopFile,
        state: State,
        folder: LoopFolder,
        repository: Repository,
        history: Path,
    ) -> None:
        self.file, self.state, self.folder = file, state, folder
        self.repository, self.history = repository, history
        file.config = replace(file.config, rubric=state.rubric or file.config.rubric)
        self.lock = RLock()
        self.at_once = 1  # rounds that are being played
        self.breaches: set[str] = set()  # what commands touched outside their trees
        self.stopped = Event()  # ends the commands of every thread, and lets none start another
        self.reserved_usd = self.reserved_seconds = 0.0  # for the last look
        self._clock = time.monotonic()
        self._saved = self._state_stamps()
        self.close()

    @property
    def config(self) -> Config:
        return self.file.config

    def scratch(self) -> Path:
        """A folder outside the checkout, where no tool finds the user's files by looking upward."""
        home = Path(tempfile.mkdtemp(prefix=_SCRATCH)).resolve()
        self.state.scratch.append(str(home))
        self.save()
        return home

    def close(self) -> None:
        sweep(self.state)
        self.save(pages=True)

    def save(self, *, pages: bool = False) -> None:
        with self.lock:
            self._tick()
            if touched := self._state_stamps() != self._saved:
                self.breaches.add("the loop's state")
            self.folder.save(self.state, pages=pages or touched)
            self._saved = self._state_stamps()

    def publish(self) -> None:
        """Hand over the confirmed work and the rest apart. The branches follow the saved state."""
        state, repository = self.state, self.repository
        confirmed, best = state.confirmed.commit, state.champion.commit
        if confirmed != state.base:
            state.branch = repository.publish(state.branch, confirmed)
        if confirmed != best:
            name = state.unconfirmed_branch or repository.free_branch(f"{state.branch}-unconfirmed")
            state.unconfirmed_branch = repository.publish(name, best)
        elif state.unconfirmed_branch:
            repository.withdraw(state.unconfirmed_branch, best)
            state.unconfirmed_branch = None
        if repository.is_snapshot:
            rest = best if state.unconfirmed_branch else state.base
            for name, commit in ((CERTIFIED_PATCH, confirmed), (UNCONFIRMED_PATCH, rest)):
                remove(self.folder.path / name)
                if patch := repository.patch(state.base, commit, "--binary"):
                    self.folder.write(self.folder.path / name, patch)
        self.save(pages=True)

    def use_rubric(self, items: dict[str, Item]) -> None:
        self.state.rubric, self.file.config = items, replace(self.config, rubric=items)
        self.state.champion.scorecard = self.state.champion.verdict = None
        self.save()

    def patch(self, commit: str, since: str | None = None) -> str:
        patch = self.repository.patch(since or f"{commit}^", commit)
        return self.folder.secrets.mask(patch.decode(errors="replace"))

    def ask(self, question: str) -> str | None:
        """The user's answer, or None if nobody is there. The clock stops meanwhile."""
        self.save(pages=True)
        try:
            return input(terminal_line(question) + " ").strip()
        except EOFError:
            return None
        finally:
            self._clock = time.monotonic()

    def money_left(self) -> float | None:
        """Raises Ended where there is none."""
        budget, spent = self.config.limits.budget, self.state.spent_usd
        if budget is None:
            return None
        if spent + self.reserved_usd >= budget - 1e-9:
            reason = f"It has spent {dollars(spent)} of {dollars(budget)}."
            raise Ended("BUDGET_SPENT", reason + _FOR_THE_LOOK * (spent < budget - 1e-9))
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
            reason = f"It has run for {most}its {number(minutes)} minutes.{rest}"
            raise Ended("BUDGET_SPENT", reason)
        return left - self.reserved_seconds

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Note what a command touches that is not its own, and put back what is the loop's."""
        state, certified = self.state, self.state.certified
        runs = {state.base_run, state.champion.run, certified and certified.run}

        def marks() -> dict[str, object]:
            return {
                "the loop's limits": stamps(*(self.file.root / n for n in self.file.own_files)),
                "the saved runs": stamps(*(self.folder.path / "runs" / run for run in runs if run)),
                "the loop's branch": self.repository.branch_tip(state.branch),
            }

        before, history = marks(), _content(self.history)
        yield
        touched = {what for what, mark in marks().items() if mark != before[what]}
        with self.lock:
            # Other runs may add to the history meanwhile, but none takes a look back.
            if not _content(self.history).startswith(history):
                touched.add("the history")
                self.folder.write(self.history, history)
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
    return sum(paid(trial) or 0 for trial in journal.trials if not trial.reused)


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
