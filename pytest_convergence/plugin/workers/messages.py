"""What a worker and its parent say to each other, whether it was forked or spawned.

The parent sends a role, then jobs, and then None. The worker answers each job, and the None, with
its `News`. A spawned worker first says what it has `Collected`.
"""

from __future__ import annotations

import json
from typing import Any, Literal
from warnings import WarningMessage

import msgspec
import pytest

from pytest_convergence.model.trials import TrialKey
from pytest_convergence.plugin import reports
from pytest_convergence.plugin.collect.catalog import Catalog

Channel = Any  # one end of a `multiprocessing.Pipe`, whose class differs on Windows
Role = Literal["serial", "overlap", "fork"]  # "fork": only makes workers, as copies of itself
_Warning = tuple[str, str, str, str, int]  # a node id, the text, its category, a file and a line


class Collected(msgspec.Struct, frozen=True, kw_only=True):
    catalog: Catalog
    errors: dict[str, str]  # by the file or folder that could not be collected
    can_fork: bool


class News(msgspec.Struct):
    reports: str = "[]"  # as JSON, since a test can put any object on its report
    warnings: list[_Warning] = []
    done: TrialKey | None = None
    stop: str | None = None  # why the run must not go on
    is_last: bool = False  # the worker has finished its fixtures


class Outbox:
    """Takes the place of the terminal, JUnit and other listeners, which stay in the parent."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.clear()

    def clear(self) -> None:
        self._reports: list[object] = []
        self._warnings: list[_Warning] = []

    def send(self, parent: Channel, **facts: Any) -> None:
        news = News(json.dumps(self._reports, default=str, skipkeys=True), self._warnings, **facts)
        self.clear()
        parent.send(news)

    def pytest_runtest_logstart(self) -> None:
        """The parent calls this hook and the next itself, around a trial's reports."""

    pytest_runtest_logfinish = pytest_runtest_logstart

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._reports.append(data)

    def pytest_warning_recorded(self, warning_message: WarningMessage, nodeid: str) -> None:
        text, kind = str(warning_message.message), warning_message.category.__name__
        place = warning_message.filename, warning_message.lineno
        self._warnings.append((nodeid, text, kind, *place))


def replay(config: pytest.Config, news: News) -> None:
    """In the parent: call the hooks whose calls the worker's outbox took."""
    received = [_report(config, data) for data in json.loads(news.reports)]
    if news.done:
        reports.log_test(config.hook, received)
    else:
        for report in received:
            config.hook.pytest_runtest_logreport(report=report)
    for nodeid, text, kind, file, line in news.warnings:
        category = type(kind, (Warning,), {})
        reports.log_warning(config, nodeid, WarningMessage(category(text), category, file, line))


def _report(config: pytest.Config, data: dict[str, Any]) -> Any:
    for name in ("location", "longrepr"):  # pytest insists on tuples
        if isinstance(data[name], list):
            data[name] = tuple(data[name])
    return config.hook.pytest_report_from_serializable(config=config, data=data)
