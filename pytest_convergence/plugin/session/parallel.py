"""A run whose trials are in workers: which workers there are, and which trials each kind gets."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from pytest_convergence.plugin.collect.catalog import Catalog, Job
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.obstacles import obstacles_by_task
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.session.notices import Stopwatch
from pytest_convergence.plugin.session.serial import SerialRun
from pytest_convergence.plugin.workers.forking import Forker, forking_is_on, why_not_fork
from pytest_convergence.plugin.workers.pool import Group, Pool
from pytest_convergence.plugin.workers.processes import Keeper, Process
from pytest_convergence.plugin.workers.server import Server
from pytest_convergence.plugin.workers.starting import Command, Spawner, forked
from pytest_convergence.text import counted

if TYPE_CHECKING:
    from pytest_convergence.plugin.against.control import Control
    from pytest_convergence.plugin.session.experiment import Experiment

_NEEDED_AT_THE_END = ("conclude", "report.formats", "report.html.page", "report.terminal")
_MOST_FORKED, _MOST_SPAWNED = 64, 8  # workers that --overlap starts unasked


class ParallelRun(SerialRun):
    """Made before collection, so that workers which take long to start do so meanwhile."""

    has_workers = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        config, settings = self.evals.config, self.evals.settings
        self._keeper, self._spawner = Keeper.of(config), Spawner(config, Command.of(config))
        self._control: Control | None = None
        config.add_cleanup(self._close)
        if config.option.convergence_against is not None:
            from pytest_convergence.plugin.against.control import Control

            self._control = Control(self.evals, self.terminal.tell)
        if not forking_is_on():
            arms = len(self.evals.arms) - bool(self._control or config.option.convergence_baseline)
            needed = max(arms, 1) if settings.overlap > 1 else settings.jobs
            self._spawner.start_early(min(needed, os.cpu_count() or 1))

    def run(self, catalog: Catalog) -> None:
        try:
            if not (self._control and catalog.tasks):
                super().run(catalog)
                return
            catalog, against = self._control.settle(catalog)
            coordinator = self.experiment.begin(catalog, against)
            assert coordinator
            self._control.attach(coordinator)
            self.run_items(catalog, coordinator)
            self._control.conclude(coordinator)
        finally:
            self._close()

    def run_trials(self, catalog: Catalog, coordinator: Coordinator, runner: Runner) -> None:
        runner.tear_down()
        self.terminal.mix_files()
        limit = max(self.evals.settings.jobs, self.evals.settings.overlap)
        group_for, stopwatch = self._groups(self._starter(catalog, runner)), Stopwatch()
        with Pool(self.session, coordinator, group_for, limit) as pool:
            pool.fill()
            for name in _NEEDED_AT_THE_END:  # while there is nothing to do but wait
                import_module(f"pytest_convergence.{name}")
            while pool.fill():
                pool.receive()
                self.raise_if_stopped()
            if limit == 1:
                pids = [worker.process.pid for worker in pool.workers]
                hint = stopwatch.waiting_hint(self.session.items, coordinator.ended, pids)
                self.experiment.hint = hint

    def _starter(self, catalog: Catalog, runner: Runner) -> Callable[[], Process]:
        config = self.evals.config
        if not (unsafe := why_not_fork(config)):
            return partial(forked, Forker(config, Server(runner, catalog).serve), self._keeper)
        if forking_is_on():
            self.terminal.tell(f"Each worker starts as a new pytest, because {unsafe}.")
        self._spawner.expect(catalog)
        return self._spawner.start

    def _groups(self, start: Callable[[], Process]) -> Callable[[Job], Group]:
        """A trial shares its arm's one process where it can, and else has one to itself."""
        settings, arms = self.evals.settings, self.evals.arms
        size = settings.jobs
        if size == 1:
            size = min(settings.overlap, _MOST_FORKED if forking_is_on() else _MOST_SPAWNED)
        apart = dict.fromkeys(arms, Group(start, size))
        if self._control:
            apart[arms[0]] = Group(self._control.spawner.start, size)
        if settings.overlap == 1:
            return lambda job: apart[job.collected.arm]
        if unfit := obstacles_by_task(self.session.items):
            self.terminal.tell(
                f"{counted(len(unfit), 'task')} cannot overlap because of "
                f"{' and '.join(list(dict.fromkeys(unfit.values()))[:3])}, so each such trial "
                "has a process to itself, as under --jobs."
            )
        together = {arm: Group(g.start, 1, settings.overlap, apart=g) for arm, g in apart.items()}
        return lambda job: (apart if job.collected.task in unfit else together)[job.collected.arm]

    def _close(self) -> None:
        self._spawner.close()
        if self._control:
            self._control.close()
        self._keeper.close()
