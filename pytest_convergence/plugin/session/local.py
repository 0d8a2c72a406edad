"""The loop where pytest collected the items itself: ordinary tests first, and then the trials."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING

import pytest

from pytest_convergence.plugin.collect.catalog import Job, catalog_of
from pytest_convergence.plugin.configuration import as_usage_error, is_debugging
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.execute.timeouts import can_interrupt
from pytest_convergence.plugin.session.experiment import Experiment
from pytest_convergence.plugin.session.terminal import Stopwatch

if TYPE_CHECKING:
    from pytest_convergence.plugin.session.parallel import Parallel


class LocalRun:
    """It stands aside where xdist distributes the tests."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._parallel: Parallel | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Workers that take long to start do so during collection."""
        self._session, experiment = session, self._experiment
        config, settings = experiment.config, experiment.evals.settings
        if config.pluginmanager.has_plugin("dsession"):
            if settings.overlap > 1:
                experiment.terminal.warn("Under -n the trials do not overlap. Drop -n to let them.")
            return
        # Without an alarm, as on Windows, only a worker can be stopped.
        wanted = max(settings.jobs, settings.overlap) > 1 or (
            settings.timeout and not can_interrupt()
        )
        if config.option.convergence_against is not None or (wanted and not is_debugging(config)):
            from pytest_convergence.plugin.session.parallel import Parallel

            with as_usage_error():
                self._parallel = Parallel(session, experiment.evals, experiment.terminal)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        if self._session.config.pluginmanager.has_plugin("dsession"):
            return None
        try:
            with as_usage_error():
                self._run()
        finally:
            if self._parallel:
                self._parallel.close()
        return True

    def _run(self) -> None:
        experiment, parallel = self._experiment, self._parallel
        experiment.require_collection()
        catalog, against = catalog_of(self._session.items, experiment.evals), None
        if parallel and parallel.control and catalog.tasks:
            catalog, against = parallel.control.settle(catalog)
        coordinator = experiment.begin(catalog, against)
        if coordinator and parallel and parallel.control:
            parallel.control.attach(coordinator)
        runner = Runner(self._session, experiment.evals)
        for index, slot in enumerate(catalog.slots):
            if slot is None:
                runner.run(runner.prepare(Job(index)))
                self._raise_if_stopped()
        # The items live to the end. Collecting garbage among them costs a tenth of a quick run,
        # and in a forked worker copies all the memory that it shares.
        gc.freeze()
        if coordinator and parallel and coordinator.planner.remaining:
            runner.tear_down()
            experiment.terminal.mix_files()
            experiment.hint = parallel.run(coordinator, catalog, runner, self._raise_if_stopped)
        elif coordinator:
            self._run_in_turn(coordinator, runner)
        runner.tear_down()
        if coordinator and parallel and parallel.control:
            parallel.control.conclude(coordinator)

    def _run_in_turn(self, coordinator: Coordinator, runner: Runner) -> None:
        experiment = self._experiment
        if experiment.evals.settings.early_stop:
            experiment.terminal.mix_files()
        runner.limit_time(expendable=False)
        stopwatch = Stopwatch()
        while job := coordinator.take():
            runner.run(runner.prepare(job))
            self._raise_if_stopped()
        if not is_debugging(experiment.config):
            experiment.hint = stopwatch.waiting_hint(self._session.items, coordinator.ended)

    def _raise_if_stopped(self) -> None:
        session = self._session
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
