"""The loop where pytest collected the items itself: ordinary tests first, and then the trials."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING

import pytest

from pytest_convergence.plugin.collect.catalog import Catalog, Job, catalog_of
from pytest_convergence.plugin.configuration import as_usage_error, is_debugging
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.session.notices import Stopwatch

if TYPE_CHECKING:
    from pytest_convergence.plugin.session.experiment import Experiment


class SerialRun:
    """Runs the trials in turn, in this process."""

    has_workers = False

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.evals = experiment, experiment.evals
        self.session, self.terminal = experiment.session, experiment.terminal

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        with as_usage_error():
            self.experiment.require_collection()
            self.run(catalog_of(self.session.items, self.evals))
        return True

    def run(self, catalog: Catalog) -> None:
        self.run_items(catalog, self.experiment.begin(catalog))

    def run_items(self, catalog: Catalog, coordinator: Coordinator | None) -> None:
        runner = Runner(self.session, self.evals, in_worker=self.has_workers)
        for index, slot in enumerate(catalog.slots):
            if slot is None:
                runner.run(Job(index))
                self.raise_if_stopped()
        # The items live to the end. Collecting garbage among them costs a tenth of a quick run,
        # and in a forked worker copies all the memory that it shares.
        gc.freeze()
        if coordinator and coordinator.planner.remaining:
            self.run_trials(catalog, coordinator, runner)
        runner.tear_down()

    def run_trials(self, catalog: Catalog, coordinator: Coordinator, runner: Runner) -> None:
        if self.evals.settings.early_stop:
            self.terminal.mix_files()
        stopwatch = Stopwatch()
        while job := coordinator.take():
            runner.run(job)
            self.raise_if_stopped()
        if not is_debugging(self.session.config):
            self.experiment.hint = stopwatch.waiting_hint(self.session.items, coordinator.ended)

    def raise_if_stopped(self) -> None:
        if self.session.shouldfail:
            raise self.session.Failed(self.session.shouldfail)
        if self.session.shouldstop:
            raise self.session.Interrupted(self.session.shouldstop)
