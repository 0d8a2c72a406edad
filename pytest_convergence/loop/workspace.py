"""Where a loop's commands run, and the account of the time and money that they take."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_convergence.errors import InputError
from pytest_convergence.loop.answers import reported_cost
from pytest_convergence.loop.commands import Finished, run_command
from pytest_convergence.loop.config import Config
from pytest_convergence.loop.git import Repository
from pytest_convergence.loop.state import Ended, State
from pytest_convergence.loop.storage import LoopFolder
from pytest_convergence.loop.trees import Tree, remove
from pytest_convergence.loop.watchdog import stamps
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.store.files import write_whole
from pytest_convergence.store.folder import TRIALS
from pytest_convergence.store.journal import Journal
from pytest_convergence.text import dollars, number

RESULTS = "results"  # where an eval saves its run, beside its tree
_SCRATCH = "convergence-loop-"


class Workspace:
    """`config` holds the limits in force, and nothing reads them from disk again."""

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
        self.round = len(state.rounds)  # the round in hand, or the last one
        self.breaches: set[str] = set()  # what commands touched outside their trees
        self._clock = time.monotonic()
        sweep(state)
        # Outside the checkout, where no tool finds the user's files by looking upward, and apart.
        visible, whole = (Path(tempfile.mkdtemp(prefix=_SCRATCH)).resolve() for _ in range(2))
        state.scratch = [str(visible), str(whole)]
        self.visible = Tree(repository, visible, whole / "visible.index")
        self.whole = Tree(repository, whole, whole / "whole.index")  # for the eval alone
        self.save()

    def close(self) -> None:
        sweep(self.state)
        self.save()

    def save(self) -> None:
        self._tick()
        self.folder.save(self.state)

    def publish(self) -> None:
        """Bring the loop's branch up to the champion. The saved state leads, the branch follows."""
        state = self.state
        if state.champion.round:
            state.branch = self.repository.publish(state.branch, state.champion.commit)

    def patch(self, commit: str) -> str:
        return Secrets().mask(self.repository.patch(commit) + "\n")

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        self.save()
        yield
        self._clock = time.monotonic()

    def money_left(self) -> float | None:
        """Raises Ended where there is none."""
        budget, spent = self.config.limits.budget, self.state.spent_usd
        if budget is not None and spent >= budget - 1e-9:
            raise Ended("BUDGET_SPENT", f"It has spent {dollars(spent)} of {dollars(budget)}.")
        return None if budget is None else budget - spent

    def seconds_left(self) -> float:
        """Raises Ended where there are none."""
        self._tick()
        minutes = self.config.limits.minutes or math.inf
        if self.state.seconds >= 60 * minutes:
            raise Ended("BUDGET_SPENT", f"It has run for its {number(minutes)} minutes.")
        return 60 * minutes - self.state.seconds

    def run(
        self,
        name: str,
        command: str,
        tree: Tree,
        *,
        timeout: float | None,
        stdin: Path | None = None,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] = {},
    ) -> Finished:
        """Run a command under the watchdog's eye, and keep its output as `name`.log."""
        seconds = min(timeout or self.config.limits.timeout, self.seconds_left())
        with self._watched():
            done = run_command(
                command,
                cwd=tree.cwd,
                env={**tree.environment(), "CONVERGENCE_ROUND": str(self.round), **env},
                timeout=seconds,
                stdin=stdin,
                arguments=arguments,
            )
        self.folder.keep(self.round, f"{name}.log", terminal_text(done.output) + "\n")
        return done

    def consult(self, name: str, files: Mapping[str, str]) -> Finished:
        """Give a role its brief and the files that go with it, in the visible tree, and pay."""
        self.money_left()
        self.seconds_left()
        role, home, state = self.config.roles[name], self.visible.home, self.state
        for leftover in set(home.iterdir()) - {self.visible.top}:
            remove(leftover)
        for file, text in files.items():
            (home / file).write_bytes(Secrets().mask(text).encode(errors="backslashreplace"))
        self.folder.keep(self.round, f"{name}.brief.md", files["brief.md"])

        # Paid ahead, so that a call which is cut short by a kill is not free.
        state.spent_usd += role.cost_usd or 0
        state.unpriced += role.cost_usd is None
        self.save()
        brief = home / "brief.md"
        env = {"CONVERGENCE_BRIEF": str(brief), "CONVERGENCE_FACTS": str(home / "facts.json")}
        done = self.run(
            name, role.run or "", self.visible, timeout=role.timeout, stdin=brief, env=env
        )
        if (cost := reported_cost(done.stdout)) is not None:
            state.spent_usd += max(0, cost - (role.cost_usd or 0))
            state.unpriced -= role.cost_usd is None
            self.save()
        if done.code is None:
            self.seconds_left()
        return done

    def _tick(self) -> None:
        now = time.monotonic()
        self.state.seconds += now - self._clock
        self._clock = now

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Note what a command touches that is not its own, and put back what is the loop's."""
        state, folder, champion = self.state, self.folder, self.state.champion
        runs = {state.base_run, champion.first_run, champion.run}
        briefs = [self.file.parent / r.brief for r in self.config.roles.values() if r.brief]

        def marks() -> dict[str, object]:
            return {
                "the loop's limits": stamps(self.file, *briefs),
                "the loop's state": stamps(folder.state, folder.log, folder.page),
                "the saved runs": stamps(*(folder.path / "runs" / run for run in runs if run)),
                "the loop's branch": self.repository.branch_tip(state.branch),
            }

        before, looks = marks(), _content(self.history)
        yield
        touched = {what for what, mark in marks().items() if mark != before[what]}
        # Other runs may add to the history meanwhile, but none takes a look back.
        if not _content(self.history).startswith(looks):
            touched.add("the history")
            self.history.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.history, looks)
        if "the saved runs" in touched:
            state.base_run = champion.first_run = champion.run = None
        if touched:
            self.breaches |= touched
            self.save()


def charge(state: State, journal: Journal) -> None:
    state.spent_usd += sum(trial.cost_usd or 0 for trial in journal.trials if not trial.reused)


def clear_results(state: State, home: Path) -> None:
    """Pay for the trials of any eval that did not come to an end, and remove them."""
    for path in (home / RESULTS).glob(f"runs/*/{TRIALS}"):
        with suppress(InputError):
            charge(state, Journal(path))
    remove(home / RESULTS)


def sweep(state: State) -> None:
    """Remove the trees of a loop that has ended, or was killed."""
    for home in map(Path, state.scratch):
        if home.name.startswith(_SCRATCH):
            clear_results(state, home)
            remove(home)
    state.scratch = []


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
