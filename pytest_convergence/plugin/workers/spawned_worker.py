"""In a fresh pytest that the parent started: say what was collected, and serve."""

from __future__ import annotations

import gc
import os
import signal
import sys
from contextlib import suppress
from multiprocessing import connection, reduction

import pytest

from pytest_convergence.plugin.collect.catalog import catalog_of
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.workers.forking import why_not_fork
from pytest_convergence.plugin.workers.messages import Channel, Collected, Role, receive, send
from pytest_convergence.plugin.workers.server import Server


class SpawnedWorker:
    def __init__(self, evals: Evals, handle: int) -> None:
        self._evals = evals
        self._parent: Channel = getattr(connection, "PipeConnection", connection.Connection)(handle)
        self._errors: dict[str, str] = {}
        if sys.platform != "win32":
            os.set_inheritable(handle, False)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config, parent = session.config, self._parent
        if config.getoption("capture", "no") == "no":  # from here on, what is printed is the evals'
            os.dup2(1, 2)
            sys.stdout = sys.__stdout__
        catalog = catalog_of(session.items, self._evals)
        can_fork = not why_not_fork(config)
        with suppress(EOFError, ConnectionError):  # it was not needed
            send(parent, Collected(catalog=catalog, errors=self._errors, can_fork=can_fork))
            role = receive(parent, Role)
            server = Server(session, Runner(session, self._evals), catalog)
            gc.freeze()
            if role.kind == "fork":
                self._fork_on_request(server)
            else:
                server.serve(parent, role)
        return True

    def _fork_on_request(self, server: Server) -> None:
        """Each request is the channel that the new worker is to use."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended workers need no reaping
        try:
            while True:
                with connection.Connection(reduction.recv_handle(self._parent)) as channel:
                    send(self._parent, server.fork(channel, os.getpgrp(), [self._parent]))
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
