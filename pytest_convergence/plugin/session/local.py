"""The loop where pytest collected the items itself: ordinary tests first, and then the trials."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING

import pytest

from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Job, catalog_of
from pytest_convergence.plugin.configuration import is_debugging
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.execute.timeouts import can_interrupt
from pytest_convergence.plugin.session.terminal import Stopwatch

if TYPE_CHECKING:
    from pytest_convergence.plugin.session.experiment import Experiment


def run_here(experiment: Experiment) -> None:
    session, evals = experiment.session, experiment.evals
    catalog = catalog_of(session.items, evals)
    coordinator = experiment.begin(catalog)
    runner = Runner(session, evals)
    for index, slot in enumerate(catalog.slots):
        if slot is None:
            runner.run(runner.prepare(Job(index)))
            raise_if_stopped(session)
    # The items live to the end. Collecting garbage among them costs a tenth of a quick run, and
    # in a forked worker copies all the memory that it shares.
    gc.freeze()
    if coordinator and not _run_on_workers(experiment, coordinator, runner):
        _run_in_turn(experiment, coordinator, runner)
    runner.tear_down()


def raise_if_stopped(session: pytest.Session) -> None:
    if session.shouldfail:
        raise session.Failed(session.shouldfail)
    if session.shouldstop:
        raise session.Interrupted(session.shouldstop)


def _run_in_turn(experiment: Experiment, coordinator: Coordinator, runner: Runner) -> None:
    settings = experiment.evals.settings
    if settings.early_stop:
        experiment.terminal.mix_files()
    runner.limit_time(expendable=False)
    stopwatch = Stopwatch()
    while job := coordinator.take():
        runner.run(runner.prepare(job))
        raise_if_stopped(experiment.session)
    if settings.jobs == 1:
        experiment.hint = stopwatch.waiting_hint(coordinator.ended)


def _run_on_workers(experiment: Experiment, coordinator: Coordinator, runner: Runner) -> bool:
    """Run the trials in other processes, if that is asked for and can be done."""
    session, config, settings = experiment.session, experiment.config, experiment.evals.settings
    # Without an alarm, as on Windows, only a worker can be stopped.
    wanted = settings.jobs > 1 or (settings.timeout and not can_interrupt())
    if not wanted or not coordinator.planner.remaining or is_debugging(config):
        return False
    from pytest_convergence.plugin.workers.fork_safety import why_not_fork

    runner.tear_down()
    experiment.terminal.mix_files()
    if not (unsafe := why_not_fork()):
        from pytest_convergence.plugin.workers.pool import Pool

        with Pool(session, runner, coordinator, settings.jobs) as pool:
            while pool.step():
                raise_if_stopped(session)
        raise_if_stopped(session)
        return True
    if not hasattr(config.hook, "pytest_xdist_make_scheduler"):
        cure = "Install pytest-xdist to run them at once."
    elif config.pluginmanager.has_plugin("_cov"):
        cure = "With coverage, run them at once with -n."
    else:
        experiment.terminal.tell(f"The trials run under xdist, because {unsafe}.")
        workers = min(settings.jobs, coordinator.planner.remaining)
        private.start_xdist(session, workers).pytest_runtestloop()
        return True
    experiment.terminal.warn(f"The trials run one at a time, because {unsafe}. {cure}")
    return False
