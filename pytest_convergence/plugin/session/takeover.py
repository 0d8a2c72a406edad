"""What --arms registers, in pytest itself and in a worker of xdist."""

from __future__ import annotations

import pytest

from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.configuration import as_usage_error, chosen_shard

_DRY_MODES = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


def take_over(config: pytest.Config) -> None:
    evals = Evals.of(config)
    with as_usage_error():
        chosen_shard(config)
    if any(config.getoption(mode, False) for mode in _DRY_MODES):
        return
    if config.getoption("dist", "no") == "each":
        raise pytest.UsageError("--dist each would run every trial on every worker. Use -n.")
    # A worker needs neither the statistics nor the reports, so each side imports only its own.
    if hasattr(config, "workerinput"):
        from pytest_convergence.plugin.workers.xdist_worker import XdistWorker

        config.pluginmanager.register(XdistWorker(evals), "convergence-worker")
    else:
        from pytest_convergence.plugin.session.experiment import Experiment

        config.pluginmanager.register(Experiment(evals), "convergence-experiment")
