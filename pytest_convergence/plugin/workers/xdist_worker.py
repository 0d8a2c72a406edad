"""In a worker of xdist: tell the controller what was collected, and run what it sends."""

from __future__ import annotations

from typing import Any

import msgspec
import pytest

from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Job, catalog_of
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.execute.runner import Runner

CHANNEL = "convergence_channel"
COMMAND = "convergence_run"


class XdistWorker:
    def __init__(self, evals: Evals) -> None:
        self._evals = evals

    # Before xdist announces the collection, so that the controller never waits for the catalog.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config: Any = session.config
        catalog = catalog_of(session.items, self._evals)
        config.workerinput[CHANNEL].send(msgspec.json.encode(catalog))

    # xdist's own loop holds each item back until it has the next, which may depend on this one.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        indices = {item.nodeid: index for index, item in enumerate(session.items)}
        link, runner = private.XdistLink(session), Runner(session, self._evals)
        runner.limit_time(expendable=True)
        for command, arguments in link.commands():
            if command != COMMAND:
                break
            job = msgspec.json.decode(arguments["job"], type=Job)
            job = job._replace(index=indices[arguments["nodeid"]])
            try:
                item = runner.prepare(job)
                link.report_for(item)
                runner.run(item)
            except pytest.exit.Exception as error:
                session.shouldstop = str(error) or "pytest.exit"
                break
            if session.shouldfail or session.shouldstop:
                break
            link.done(job.index)
        runner.tear_down()
        return True
