"""A forked worker, and the messages in which its reports travel to the parent."""

from __future__ import annotations

import json
import os
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Job
from pytest_convergence.plugin.execute.runner import Runner


class _Outbox:
    """Takes the place of the terminal, JUnit and other listeners, which stay in the parent."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.events: list[tuple[str, Any]] = []

    def send(self, parent: Connection) -> None:
        parent.send_bytes(json.dumps(self.events, default=str, skipkeys=True).encode())
        self.events = []

    def pytest_runtest_logstart(self, nodeid: str, location: object) -> None:
        self.events.append(("start", (nodeid, location)))

    def pytest_runtest_logfinish(self, nodeid: str, location: object) -> None:
        self.events.append(("finish", (nodeid, location)))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self.events.append(("report", data))

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, nodeid: str
    ) -> None:
        warning, kind = warning_message, warning_message.category
        where = warning.filename, warning.lineno
        self.events.append(("warning", (nodeid, str(warning.message), kind.__name__, *where)))


def replay(session: pytest.Session, message: bytes, *, stopping: bool = False) -> None:
    """In the parent: call the hooks that a worker's message stands for."""
    config = session.config
    for kind, data in json.loads(message):
        if kind == "start":
            config.hook.pytest_runtest_logstart(nodeid=data[0], location=tuple(data[1]))
        elif kind == "finish":
            config.hook.pytest_runtest_logfinish(nodeid=data[0], location=tuple(data[1]))
        elif kind == "report":
            for name in ("location", "longrepr"):  # pytest insists on tuples
                data[name] = tuple(data[name]) if isinstance(data[name], list) else data[name]
            report = config.hook.pytest_report_from_serializable(config=config, data=data)
            config.hook.pytest_runtest_logreport(report=report)
        elif kind == "warning":
            nodeid, text, name, file, line = data
            category = type(name, (Warning,), {})
            warning = warnings.WarningMessage(category(text), category, file, line)
            details = {"when": "runtest", "nodeid": nodeid, "location": None}
            config.hook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": warning, **details}
            )
        elif not stopping:
            session.shouldstop = data


class Server:
    """Made once in the parent, so that each worker starts with little left to do."""

    def __init__(self, session: pytest.Session, runner: Runner) -> None:
        self._session, self._runner = session, runner
        self._outbox = _Outbox(session.config)
        self._divert = private.diversion(session.config, self._outbox, keep=runner)
        self._outbox.events = []  # pytest told it of the warnings so far
        runner.limit_time(expendable=True)
        runner.warm_up()

    def serve(self, parent: Connection, temporary: Path | None) -> NoReturn:
        """In the child: run jobs until there are no more. It never returns into pytest's exit."""
        status = 1
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            private.detach_from_parent(self._session.config, temporary)
            self._divert()
            _reseed()
            try:
                self._run_jobs(parent)
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                self._outbox.events = []
                self._runner.tear_down()
                _save_coverage()
                self._outbox.send(parent)
            status = 0
        except (KeyboardInterrupt, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os._exit(status)

    def _run_jobs(self, parent: Connection) -> None:
        session, runner, outbox = self._session, self._runner, self._outbox
        while job := json.loads(parent.recv_bytes()):
            try:
                runner.run(runner.prepare(Job(*job)))
            except (pytest.exit.Exception, KeyboardInterrupt) as error:
                outbox.events = [("stop", str(error) or "a trial was interrupted")]
                outbox.send(parent)
                return
            if reason := session.shouldfail or session.shouldstop:
                outbox.events.append(("stop", reason))
            outbox.send(parent)


def _reseed() -> None:
    """Python reseeds `random` after a fork. These would repeat one stream in every worker."""
    for name in ("numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()


def _save_coverage() -> None:
    module = sys.modules.get("coverage")
    if measuring := module and module.Coverage.current():
        measuring.stop()
        measuring.save()
