"""A run whose trials are in workers: which workers there are, and which trials each kind gets."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pytest

from pytest_convergence.plugin.collect.catalog import Catalog
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.session.terminal import Terminal
from pytest_convergence.plugin.workers.forking import forking_is_on, why_not_fork
from pytest_convergence.plugin.workers.pool import Group, Pool
from pytest_convergence.plugin.workers.processes import Keeper
from pytest_convergence.plugin.workers.server import Server
from pytest_convergence.plugin.workers.starting import Command, Forker, Spawner

if TYPE_CHECKING:
    from pytest_convergence.plugin.against.control import Control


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
            self._spawner.start_early(min(settings.jobs, os.cpu_count() or 1))

    def run(
        self, coordinator: Coordinator, catalog: Catalog, runner: Runner, check: Callable[[], None]
    ) -> None:
        """Run the plan. `check` raises if the run is to stop."""
        settings, control = self._evals.settings, self.control
        groups = dict.fromkeys(
            self._evals.arms, Group(self._starter(catalog, runner), settings.jobs)
        )
        if control:
            groups[self._evals.arms[0]] = Group(control.spawner, settings.jobs)
            coordinator.check = partial(control.check_trial, coordinator)
        with Pool(
            self._session, coordinator, lambda job: groups[job.collected.arm], settings.jobs
        ) as pool:
            while pool.step():
                check()
        check()

    def close(self) -> None:
        self._spawner.close()
        if self.control:
            self.control.close()
        self._keeper.close()

    def _starter(self, catalog: Catalog, runner: Runner) -> Forker | Spawner:
        if not (obstacle := why_not_fork(self._session.config)):
            return Forker(Server(self._session, runner, catalog), self._keeper)
        if forking_is_on():
            self._terminal.tell(f"Each worker starts as a new pytest, because {obstacle}.")
        self._spawner.expect(catalog)
        return self._spawner
