"""A run whose trials are in workers: which workers there are, and which trials each kind gets."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

import pytest

from pytest_convergence.plugin.collect.catalog import Catalog, Job
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.obstacles import obstacle
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.session.terminal import Stopwatch, Terminal
from pytest_convergence.plugin.workers.forking import forking_is_on, why_not_fork
from pytest_convergence.plugin.workers.pool import Group, Pool
from pytest_convergence.plugin.workers.processes import Keeper
from pytest_convergence.plugin.workers.server import Server
from pytest_convergence.plugin.workers.starting import Command, Forker, Spawner
from pytest_convergence.text import counted

if TYPE_CHECKING:
    from pytest_convergence.plugin.against.control import Control

_NEEDED_AT_THE_END = ("conclude", "report.formats", "report.html.page", "report.terminal")
_MOST_FORKED, _MOST_SPAWNED = 64, 8  # workers that --overlap starts unasked


class Parallel:
    def __init__(self, session: pytest.Session, evals: Evals, terminal: Terminal) -> None:
        self._session, self._evals, self._terminal = session, evals, terminal
        config, settings = session.config, evals.settings
        self._keeper = Keeper()
        self._spawner = Spawner(config, Command.of(config), self._keeper)
        self.control: Control | None = None
        config.add_cleanup(self.close)
        if config.option.convergence_against is not None:
            from pytest_convergence.plugin.against.control import Control

            self.control = Control(evals, self._keeper, terminal.tell)
        if not forking_is_on():
            arms = len(evals.arms) - bool(self.control or config.option.convergence_baseline)
            needed = max(arms, 1) if settings.overlap > 1 else settings.jobs
            self._spawner.start_early(min(needed, os.cpu_count() or 1))

    def run(
        self, coordinator: Coordinator, catalog: Catalog, runner: Runner, check: Callable[[], None]
    ) -> str | None:
        """Run the plan, and return any hint on speed. `check` raises if the run is to stop."""
        settings, arms = self._evals.settings, self._evals.arms
        size = settings.jobs
        if size == 1:  # for the trials that cannot overlap
            size = min(settings.overlap, _MOST_FORKED if forking_is_on() else _MOST_SPAWNED)
        apart = dict.fromkeys(arms, Group(self._starter(catalog, runner), size))
        if self.control:
            apart[arms[0]] = Group(self.control.spawner, size)
        together = {a: Group(g.starter, 1, settings.overlap, apart=g) for a, g in apart.items()}
        overlapping = self._overlapping_tasks() if settings.overlap > 1 else set()

        def group_for(job: Job) -> Group:
            task, arm, _ = job.collected
            return (together if task in overlapping else apart)[arm]

        limit = max(settings.jobs, settings.overlap)
        stopwatch = Stopwatch()
        with Pool(self._session, coordinator, group_for, limit) as pool:
            pool.start()
            for name in _NEEDED_AT_THE_END:  # while there is nothing to do but wait
                import_module(f"pytest_convergence.{name}")
            while pool.step():
                check()
            hint = stopwatch.waiting_hint(self._session.items, coordinator.ended, pool.pids)
        check()
        return hint if limit == 1 else None

    def close(self) -> None:
        self._spawner.close()
        if self.control:
            self.control.close()
        self._keeper.close()

    def _overlapping_tasks(self) -> set[str]:
        slotted = (item for item in self._session.items if isinstance(item, pytest.Function))
        items = {item.stash[SLOT].key.task: item for item in slotted if SLOT in item.stash}
        obstacles = {task: found for task, item in items.items() if (found := obstacle(item))}
        if obstacles:
            self._terminal.tell(
                f"{counted(len(obstacles), 'task')} cannot overlap because of "
                f"{' and '.join(list(dict.fromkeys(obstacles.values()))[:3])}, so each such trial "
                "has a process to itself, as under --jobs."
            )
        return items.keys() - obstacles.keys()

    def _starter(self, catalog: Catalog, runner: Runner) -> Forker | Spawner:
        if not (unsafe := why_not_fork(self._session.config)):
            return Forker(Server(self._session, runner, catalog), self._keeper)
        if forking_is_on():
            self._terminal.tell(f"Each worker starts as a new pytest, because {unsafe}.")
        self._spawner.expect(catalog)
        return self._spawner
