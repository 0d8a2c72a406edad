"""The plugins that collect and call evals, registered once they are first needed."""

from __future__ import annotations

import pytest

from pytest_convergence.plugin.collect import fixtures
from pytest_convergence.plugin.collect.completeness import Completeness
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.configuration import as_usage_error
from pytest_convergence.plugin.execute.calling import Caller
from pytest_convergence.plugin.redacting import Redactor

_NAME = "convergence-evals"


def evals_of(config: pytest.Config) -> Evals:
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
