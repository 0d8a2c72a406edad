"""The hooks that follow a trial through its setup, its call and its teardown."""

from __future__ import annotations

import copy
import inspect
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Outcome
from pytest_convergence.plugin import private, reports
from pytest_convergence.plugin.configuration import is_debugging
from pytest_convergence.plugin.execute.attempts import CURRENT, RunningTrial
from pytest_convergence.plugin.execute.awaiting import EventLoop
from pytest_convergence.plugin.execute.endings import Ending, ending_of
from pytest_convergence.plugin.execute.faults import Retries
from pytest_convergence.plugin.execute.timeouts import Timeouts
from pytest_convergence.plugin.redacting import Redactor
from pytest_convergence.text import quoted

_SETUP_TRIES = 3  # of a wider fixture, after which its error stands for every trial
_SHARE_OF_FIRST = {"first": 1.0, "tie": 0.5, "second": 0.0}


class Phases:
    RUNS_IN_WORKERS = True

    def __init__(self, config: pytest.Config, retries: Retries, timeouts: Timeouts) -> None:
        self.running: dict[str, RunningTrial] = {}  # by node id
        self._config, self._retries, self._timeouts = config, retries, timeouts
        self._redactor, self._debugging = Redactor.of(config), is_debugging(config)
        self._failed_setups: Counter[object] = Counter()

    # First, so that no plugin reruns a wrong answer until it is right.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not (trial := self.running.get(item.nodeid)):
            return None
        attempt = trial.last
        with self._redactor.withholding_warnings() if trial.hidden else nullcontext():
            attempt.reports = private.run_phases(item, nextitem)
        for report in attempt.reports:
            # Plugins for soft assertions fail a report without any exception.
            if report.failed and not attempt.endings:
                outcome: Outcome = "missed" if report.when == "call" else "errored"
                attempt.endings.append(Ending(outcome, "failed by another plugin"))
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        """Left to pytest, one failed setup of a wider fixture would error every later trial."""
        if request.scope == "function" or not (trial := CURRENT.get()):
            return (yield)
        try:
            with trial.calls.setting_up():
                value = yield
        except (Exception, pytest.fail.Exception) as error:
            ending = ending_of(error, "setup", self._config, trial.last.judge)
            self._failed_setups[fixturedef] += ending.outcome == "errored"
            has_tries = self._failed_setups[fixturedef] < _SETUP_TRIES
            if ending.fault or (ending.outcome == "errored" and has_tries):
                private.forget_result(fixturedef, request)
            raise
        del self._failed_setups[fixturedef]
        return value

    # Inside pytest's capture, and outside the timeout.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if not (trial := self.running.get(item.nodeid)):
            return (yield)
        attempt, calls = trial.last, trial.calls

        def clock_ms() -> float:
            return 1000 * (time.perf_counter() - attempt.judge.seconds) + calls.latency_offset_ms

        started, attempt.is_calling = clock_ms(), True
        try:
            yield
        except (AssertionError, pytest.fail.Exception):
            self._prefer(trial)  # an answer that missed is still compared
            raise
        else:
            if trial.slot.template.prefer and "output" not in attempt.recorder.recorded:
                raise InputError("`prefer` compares outputs. Use `trial.record(output=...)`.")
            self._prefer(trial)
        finally:
            attempt.latency_ms = round(max(clock_ms() - started, 0), 3)
            attempt.is_calling = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> pytest.TestReport | None:
        if not (trial := self.running.get(item.nodeid)):
            return None
        if call.excinfo or call.when == "call":
            self._redactor.notice_secrets()
        if call.excinfo:
            error, attempt = call.excinfo.value, trial.last
            ending = ending_of(error, call.when, self._config, attempt.judge)
            if not (attempt.is_calling and ending.is_skip):  # a skipped subtest decides nothing
                attempt.endings.append(ending)
            if self._debugging:
                return None
        elif call.when != "call" or not item.get_closest_marker("xfail"):
            return None
        # pytest would spend longer on formatting the traceback than on all the rest. It also
        # leaves alone a report that is skipped, where it would fail a pass under a strict xfail.
        unfailed = copy.copy(call)
        unfailed.excinfo = None
        report = pytest.TestReport.from_item_and_call(item, unfailed)
        reports.set_status(report, ending.outcome if call.excinfo else "void")
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        trial = self.running.get(report.nodeid)
        if trial and trial.hidden and trial.last.is_calling:  # a subtest, which is logged at once
            reports.set_status(report, reports.HELD_OUT)
            self._redactor.reports([report], hidden=True)

    def pytest_warning_recorded(self, warning_message: WarningMessage, nodeid: str) -> None:
        """pytest only warns of a check that never reached the eval, which would pass the trial."""
        if not (trial := self.running.get(nodeid)) or trial.last.endings:
            return
        text, in_eval = (
            str(warning_message.message),
            Path(warning_message.filename) == trial.item.path,
        )
        if in_eval and text.endswith("was never awaited"):
            trial.last.endings.append(Ending("errored", f"{text}; await it"))
        elif warning_message.category is pytest.PytestUnhandledThreadExceptionWarning:
            place, _, raised = text.rpartition('File "')[2].partition('"')
            if Path(place) == trial.item.path and "\nAssertionError" in raised:
                trial.last.endings.append(Ending("missed", "An assertion failed in a thread."))

    def _prefer(self, trial: RunningTrial) -> None:
        """Ask which output is better, while the fixtures are still there. Only this is retried."""
        attempt, template, rival = trial.last, trial.slot.template, trial.job.rival
        prefer, output = template.prefer, attempt.recorder.recorded.get("output")
        if prefer is None or rival is None or output is None:
            return
        # The rival was masked and cut to be stored, and the judge must not tell them apart by that.
        self._redactor.notice_secrets()
        own = self._redactor.output(output)
        given = attempt.recorder.given_input(template.entry or private.params_of(template.item))
        failures: list[Ending] = []

        def ask(first: str, second: str) -> Any:
            choice = prefer(given, first, second)
            return EventLoop.of(self._config).run(choice) if inspect.isawaitable(choice) else choice

        def compare() -> BaseException | None:
            failures.clear()
            try:
                with attempt.judge.block(), self._timeouts.limited(attempt.limit):
                    attempt.preference = _preference(ask, own, rival)
            except pytest.exit.Exception:
                raise
            except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
                failures.append(ending_of(error, "prefer", self._config, attempt.judge))
            return failures[0].fault if failures else None

        with attempt.judge.timed():
            self._retries.run(compare)
        attempt.endings += [each._replace(fault=None) for each in failures]


def _preference(ask: Callable[[str, str], Any], own: str, rival: str) -> tuple[float, bool]:
    """1 for a win, 0.5 for a tie and 0 for a loss, and whether the order changed the choice."""
    if own == rival:
        return 0.5, False
    shown_first, shown_second = _share(ask(own, rival)), 1 - _share(ask(rival, own))
    return (shown_first, False) if shown_first == shown_second else (0.5, True)


def _share(choice: object) -> float:
    for word, share in _SHARE_OF_FIRST.items():
        if choice == word:
            return share
    raise InputError(
        f'The `prefer` function returned {quoted(choice)}. Return "first", "second" or "tie".'
    )
