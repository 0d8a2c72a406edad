"""What pytest shows of a run, in the terminal and in JUnit: no secret, nothing held out."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import pytest

from pytest_convergence.model.trials import Trial
from pytest_convergence.plugin import private
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.redaction.trials import MAX_OUTPUT_CHARS, redacted
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.text import clip_middle, encodable

_NAME = "convergence-redactor"


class Redactor:
    """One in each process. A worker masks first, since only it saw what its fixtures set."""

    RUNS_IN_WORKERS = True

    def __init__(self) -> None:
        self.shares_process = False  # among trials, whose warnings are then sorted elsewhere
        self._environment = private.environment_state()
        self._secrets = Secrets()

    @classmethod
    def of(cls, config: pytest.Config) -> Redactor:
        if not isinstance(redactor := config.pluginmanager.get_plugin(_NAME), cls):
            config.pluginmanager.register(redactor := cls(), _NAME)
        return redactor

    def notice_secrets(self) -> None:
        """Call it before a teardown takes away what a fixture put in the environment."""
        if (environment := private.environment_state()) != self._environment:
            self._environment, self._secrets = environment, Secrets(self._secrets)

    def text(self, text: str) -> str:
        return encodable(self._secrets.mask(text))

    def output(self, output: str) -> str:
        """As it would be stored."""
        return clip_middle(self._secrets.mask(output), MAX_OUTPUT_CHARS)

    def trial(self, trial: Trial) -> Trial:
        return redacted(trial, self._secrets)

    def reports(self, reports: Iterable[pytest.TestReport], *, hidden: bool) -> None:
        """The captured output and the properties of one trial."""
        for report in reports:
            if hidden:
                report.sections, report.user_properties = [], []
            self._mask(report)
            report.sections = [(title, terminal_text(text)) for title, text in report.sections]

    @contextmanager
    def withholding_warnings(self) -> Iterator[None]:
        """Around a held-out trial. The filters still apply, so `-W error` means the same."""
        with nullcontext() if self.shares_process else warnings.catch_warnings(record=True):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._mask(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.notice_secrets()
        self._mask(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        self.notice_secrets()
        text = str(warning_message.message)
        if (masked := terminal_text(self.text(text))) != text:
            warning_message.message = masked

    def _mask(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        mask = self._secrets.mask
        if report.sections:
            report.sections = [(title, mask(text)) for title, text in report.sections]
        if isinstance(report, pytest.TestReport) and report.user_properties:
            report.user_properties = [
                (name, value if mask(str(value)) == str(value) else mask(str(value)))
                for name, value in report.user_properties
            ]
        if isinstance(report.longrepr, tuple):
            report.longrepr = (*report.longrepr[:2], mask(report.longrepr[2]))
        elif report.longrepr and mask(text := str(report.longrepr)) != text:
            report.longrepr = mask(text)
