"""In a worker: run the jobs that the parent sends."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import connection, reduction
from pathlib import Path

import pytest

from pytest_convergence.commits import graders, servers
from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Catalog, Job, catalog_of
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.workers.forking import Forker, why_not_fork
from pytest_convergence.plugin.workers.messages import Channel, Collected, Outbox, Role


class Server:
    """Made once before forking, so that each worker starts with little left to do."""

    def __init__(self, runner: Runner, catalog: Catalog) -> None:
        self._runner, self._config = runner, runner.session.config
        self._indices = catalog.indices()
        self._outbox = Outbox(self._config)
        self._divert = private.diversion(self._config, self._outbox)
        runner.warm_up()

    def serve(self, parent: Channel) -> None:
        """Take the role that the parent gives, and keep it until the parent has no more to do."""
        role: Role = parent.recv()
        if role == "fork":
            self._fork_on_request(parent)
            return
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._divert()
        option, outbox, stop = self._config.option, self._outbox, None
        if option.convergence_against is not None:
            folder = Path(os.environ[graders.VARIABLE])
            servers.note_connections(folder, is_control=option.convergence_in_commit)
        outbox.clear()  # pytest told it of the warnings so far
        try:
            self._run_jobs(parent, role)
        except (pytest.exit.Exception, KeyboardInterrupt) as error:
            outbox.clear()
            stop = str(error) or "a trial was interrupted"
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            self._runner.tear_down()
        outbox.send(parent, stop=stop, is_last=True)

    def _run_jobs(self, parent: Channel, role: Role) -> None:
        def done(job: Job) -> None:
            reason = self._runner.session.shouldfail or self._runner.session.shouldstop
            self._outbox.send(parent, done=job.key, stop=reason)

        if role == "overlap":
            from pytest_convergence.plugin.execute.overlap import run_overlapping

            run_overlapping(self._runner, self._jobs(parent), done)
            return
        for job in self._jobs(parent):
            self._runner.run(job)
            done(job)

    def _jobs(self, parent: Channel) -> Iterator[Job]:
        with suppress(EOFError, OSError):  # the parent is gone
            while job := parent.recv():
                yield job._replace(index=self._indices[job.collected])

    def _fork_on_request(self, parent: Channel) -> None:
        """Each request is the channel that the new worker is to use."""
        forker = Forker(self._config, self.serve)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended workers need no reaping
        try:
            while True:
                with connection.Connection(reduction.recv_handle(parent)) as channel:
                    parent.send(forker.fork(channel, os.getpgrp(), [parent]))
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


class SpawnedWorker:
    """The plugin of a fresh pytest that the parent started: say what was collected, and serve."""

    def __init__(self, evals: Evals, handle: int) -> None:
        self._evals = evals
        self._parent = getattr(connection, "PipeConnection", connection.Connection)(handle)
        self._errors: dict[str, str] = {}
        if sys.platform != "win32":
            os.set_inheritable(handle, False)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.config.getoption("capture", "no") == "no":
            os.dup2(1, 2)  # from here on, what is printed is the evals', and is shown
            sys.stdout = sys.__stdout__
        catalog, can_fork = catalog_of(session.items, self._evals), not why_not_fork(session.config)
        with suppress(EOFError, ConnectionError):  # it is not needed, or no longer
            self._parent.send(Collected(catalog=catalog, errors=self._errors, can_fork=can_fork))
            server = Server(Runner(session, self._evals, in_worker=True), catalog)
            gc.freeze()
            server.serve(self._parent)
        return True
