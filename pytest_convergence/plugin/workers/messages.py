"""What a worker and its parent say to each other, whether it was forked or spawned."""

from __future__ import annotations

import json
import warnings
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec
import pytest

from pytest_convergence.model.trials import TrialKey
from pytest_convergence.plugin.collect.catalog import Catalog

if TYPE_CHECKING:
    Channel = Connection[Any, Any]
else:
    Channel = Connection

T = TypeVar("T")


class Collected(msgspec.Struct, frozen=True, kw_only=True):
    """The first word of a spawned worker."""

    catalog: Catalog
    errors: dict[str, str]  # by the file or folder that could not be collected
    can_fork: bool


class Role(msgspec.Struct, frozen=True):
    """The first word to a worker. Jobs follow, and then None."""

    kind: Literal["serial", "overlap", "fork"]  # "fork": only makes workers, as copies of itself
    temporary: str | None = None


def send(channel: Channel, message: object) -> None:
    channel.send_bytes(msgspec.json.encode(message))


def receive(channel: Channel, kind: type[T]) -> T:
    return msgspec.json.decode(channel.recv_bytes(), type=kind)


class Outbox:
    """Takes the place of the terminal, JUnit and other listeners, which stay in the parent."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.events: list[tuple[str, Any]] = []

    def send(self, parent: Channel) -> None:
        events, self.events = self.events, []
        parent.send_bytes(json.dumps(events, default=str, skipkeys=True).encode())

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


def replay(session: pytest.Session, message: bytes, *, stopping: bool = False) -> TrialKey | None:
    """In the parent: call the hooks that an outbox's message stands for. Returns the job done."""
    config, done = session.config, None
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
        elif kind == "done":
            done = TrialKey(*data)
        elif not stopping:
            session.shouldstop = data
    return done
