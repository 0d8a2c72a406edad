"""Which plugins a process registers: for evals alone, or for its part in a run with arms.

Each part imports only what it needs. A worker loads neither the statistics nor the reports.
"""

from __future__ import annotations

import os
import sys

import pytest

from pytest_convergence.plugin.collect import fixtures
from pytest_convergence.plugin.collect.completeness import Completeness
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.configuration import as_usage_error, chosen_shard
from pytest_convergence.plugin.execute.calling import Caller
from pytest_convergence.plugin.launch import Launch
from pytest_convergence.plugin.redacting import Redactor

_NAME = "convergence-evals"
_DRY_MODES = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
_NO_XDIST = {"dist": "no", "tx": [], "numprocesses": 0}
# A spawned worker has its parent's options, and must leave the reporting to it.
_NO_REPORTS = {"xmlpath": None, "htmlpath": None, "report_log": None, "log_file": os.devnull}


def evals_of(config: pytest.Config) -> Evals:
    """The plugin that collects evals. It and those that call them are registered on first use."""
    plugins = config.pluginmanager
    evals = plugins.get_plugin(_NAME)
    if not isinstance(evals, Evals):
        with as_usage_error():
            evals = Evals(config)
        plugins.register(evals, _NAME)
        plugins.register(fixtures)
        if evals.arms:
            Redactor.of(config)
        # What a commit cannot collect is listed as not compared.
        if evals.arms and not config.option.convergence_in_commit:
            plugins.register(Completeness())
        plugins.register(Caller(config, lambda: evals.settings))
    return evals


def take_over(config: pytest.Config) -> None:
    """Replace pytest's loop, for --arms or --against."""
    option = config.option
    if option.convergence_worker is not None:
        vars(option).update(_NO_XDIST, **_NO_REPORTS, cacheclear=False, lf=False)
    elif option.convergence_against is not None and getattr(option, "tx", None):
        # xdist's workers all run one checkout.
        if set(option.tx) != {"popen"}:
            raise pytest.UsageError("--against cannot use xdist's --tx workers. Use --jobs or -n.")
        vars(option).update(_NO_XDIST, convergence_jobs=option.convergence_jobs or len(option.tx))
    evals = evals_of(config)
    with as_usage_error():
        chosen_shard(config)
    if any(config.getoption(mode, False) for mode in _DRY_MODES):
        return
    if sys.flags.optimize:
        raise pytest.UsageError(
            "Python is set to skip `assert` statements, so a miss could count as a pass. Unset "
            "PYTHONOPTIMIZE, and drop -O."
        )
    if config.getoption("dist", "no") == "each":
        raise pytest.UsageError("--dist each would run every trial on every worker. Use -n.")
    with Launch.of(config).loading():
        config.pluginmanager.register(_part(evals), "convergence-run")


def _part(evals: Evals) -> object:
    if (handle := evals.config.option.convergence_worker) is not None:
        from pytest_convergence.plugin.workers.server import SpawnedWorker

        return SpawnedWorker(evals, handle)
    if hasattr(evals.config, "workerinput"):
        from pytest_convergence.plugin.workers.xdist import XdistWorker

        return XdistWorker(evals)
    from pytest_convergence.plugin.session.experiment import Experiment

    return Experiment(evals)
