"""What --arms registers, in pytest itself and in a worker of xdist."""

from __future__ import annotations

import gc
import os
from collections.abc import Generator

import pytest

from pytest_convergence.model.rows import gc_paused
from pytest_convergence.plugin.activation import evals_of
from pytest_convergence.plugin.configuration import as_usage_error, chosen_shard

_DRY_MODES = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


class _LastingCollection:
    """Modules and items live to the end of the run, so searching them for garbage is wasted."""

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with gc_paused():
            result = yield
            gc.freeze()
        return result


def take_over(config: pytest.Config) -> None:
    option = config.option
    if option.convergence_worker is not None:
        _leave_to_the_parent(config)
    elif option.convergence_against is not None and getattr(option, "tx", None):
        _use_jobs_for_xdist(config)
    evals = evals_of(config)
    with as_usage_error():
        chosen_shard(config)
    if any(config.getoption(mode, False) for mode in _DRY_MODES):
        return
    if config.getoption("dist", "no") == "each":
        raise pytest.UsageError("--dist each would run every trial on every worker. Use -n.")
    config.pluginmanager.register(_LastingCollection())
    # A worker needs neither the statistics nor the reports, so each side imports only its own.
    if option.convergence_worker is not None:
        from pytest_convergence.plugin.workers.spawned_worker import SpawnedWorker

        worker = SpawnedWorker(evals, option.convergence_worker)
        config.pluginmanager.register(worker, "convergence-worker")
    elif hasattr(config, "workerinput"):
        from pytest_convergence.plugin.workers.xdist_worker import XdistWorker

        config.pluginmanager.register(XdistWorker(evals), "convergence-worker")
    else:
        from pytest_convergence.plugin.session.experiment import Experiment
        from pytest_convergence.plugin.session.local import LocalRun

        experiment = Experiment(evals)
        config.pluginmanager.register(experiment, "convergence-experiment")
        config.pluginmanager.register(LocalRun(experiment))


def _leave_to_the_parent(config: pytest.Config) -> None:
    """A spawned worker has its parent's options, and must neither distribute nor report."""
    off = {"dist": "no", "tx": [], "numprocesses": 0, "xmlpath": None, "htmlpath": None}
    off |= {"report_log": None, "log_file": os.devnull, "cacheclear": False, "lf": False}
    vars(config.option).update(off)


def _use_jobs_for_xdist(config: pytest.Config) -> None:
    """xdist's workers all run one checkout."""
    option = config.option
    if set(option.tx) != {"popen"}:
        raise pytest.UsageError("--against cannot use xdist's --tx workers. Use --jobs or -n.")
    option.convergence_jobs = option.convergence_jobs or len(option.tx)
    vars(option).update(dist="no", tx=[], numprocesses=0)
