"""A run whose trials are in workers: which workers there are, and which trials each kind gets."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.plugin.collect.catalog import Catalog
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.session.terminal import Terminal
from pytest_convergence.plugin.workers.forking import forking_is_on, why_not_fork
from pytest_convergence.plugin.workers.messages import Collected
from pytest_convergence.plugin.workers.pool import Group, Pool
from pytest_convergence.plugin.workers.processes import Keeper
from pytest_convergence.plugin.workers.server import Server
from pytest_convergence.plugin.workers.starting import Command, Forker, Spawner
from pytest_convergence.text import listed


class Parallel:
    def __init__(self, session: pytest.Session, evals: Evals, terminal: Terminal) -> None:
        self._session, self._evals, self._terminal = session, evals, terminal
        config, settings = session.config, evals.settings
        self._keeper = Keeper()
        self._spawner = Spawner(config, Command.of(config), self._keeper)
        config.add_cleanup(self._close)
        if not forking_is_on():
            self._spawner.start_early(min(settings.jobs, os.cpu_count() or 1))

    def run(
        self, coordinator: Coordinator, catalog: Catalog, runner: Runner, check: Callable[[], None]
    ) -> None:
        """Run the plan. `check` raises if the run is to stop."""
        settings = self._evals.settings
        group = Group(self._starter(catalog, runner), settings.jobs)
        try:
            with Pool(self._session, coordinator, lambda job: group, settings.jobs) as pool:
                while pool.step():
                    check()
        finally:
            self._close()
        check()

    def _starter(self, catalog: Catalog, runner: Runner) -> Forker | Spawner:
        if not (obstacle := why_not_fork(self._session.config)):
            return Forker(Server(self._session, runner, catalog), self._keeper)
        if forking_is_on():
            self._terminal.tell(f"Each worker starts as a new pytest, because {obstacle}.")
        self._spawner.check = partial(_require_same_tasks, catalog)
        return self._spawner

    def _close(self) -> None:
        self._spawner.close()
        self._keeper.close()


def _require_same_tasks(catalog: Catalog, collected: Collected) -> None:
    if collected.errors and (lost := catalog.indices().keys() - collected.catalog.indices().keys()):
        error = next(iter(collected.errors.values())).strip().splitlines()[-1]
        raise InputError(
            f"A worker could not collect {listed(sorted({key.task for key in lost}))}: "
            f"{listed([error])}. Let several processes import the tests at once, or use one job."
        )
    if different := set(catalog.tasks) - set(collected.catalog.tasks):
        raise InputError(
            f"The workers collected different tasks: {listed(sorted(t.name for t in different))}. "
            "Keep chance and time out of the parameters."
        )
