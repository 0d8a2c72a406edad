"""Running items one at a time in this process, whether it is pytest itself or a worker."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import pytest

from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.trials import Outcome
from pytest_convergence.plugin import RECORDER, private, reports
from pytest_convergence.plugin.collect.catalog import Job, blank_row
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.collect.slots import SLOT, Slot
from pytest_convergence.plugin.configuration import is_debugging
from pytest_convergence.plugin.execute.calling import RUNNER
from pytest_convergence.plugin.execute.endings import Ending, decisive, ending_of
from pytest_convergence.plugin.execute.recorder import ADDED_UP, TrialRecorder
from pytest_convergence.plugin.execute.retries import Retries
from pytest_convergence.plugin.execute.timeouts import Timeouts
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.store.journal import capped
from pytest_convergence.text import encodable

_HOLDS_TEXT = frozenset({"output", "tool_calls"})


@dataclass
class _Attempt:
    recorder: TrialRecorder
    hidden: bool
    endings: list[Ending] = field(default_factory=list)
    reports: list[pytest.TestReport] = field(default_factory=list)
    secrets: Secrets | None = None

    @property
    def ending(self) -> Ending:
        return decisive(self.endings)


class _Neighbour(pytest.Item):
    """Stands in for the next item, which is not known until the running trial has ended."""

    def runtest(self) -> None:
        raise NotImplementedError


class Runner:
    def __init__(self, session: pytest.Session, evals: Evals) -> None:
        self._session, self._config, self._evals = session, session.config, evals
        self._last: pytest.Item | None = None
        self._neighbour: pytest.Item | None = None
        self._running: tuple[pytest.Item, _Attempt] | None = None
        self._debugging = is_debugging(self._config)
        self._known_secrets = private.environment_state(), Secrets()
        self._retries = Retries(evals.settings.retries)
        self._config.pluginmanager.register(self, RUNNER)

    def limit_time(self, *, expendable: bool) -> None:
        if (seconds := self._evals.settings.timeout) and not self._debugging:
            self._config.pluginmanager.register(Timeouts(seconds, expendable=expendable))

    def warm_up(self) -> None:
        """Do once, before forking, what would cost each worker's first trial time and memory."""
        item = next(item for item in self._session.items if SLOT in item.stash)
        slot = item.stash[SLOT]
        self._stand_beside(item)
        trial_from_row(blank_row(slot.template.task, slot.key, "passed"))

    def prepare(self, job: Job) -> pytest.Item:
        """The job's item, with whatever the last item set up and this one does not share undone."""
        item = self._session.items[job.index]
        if job.fresh_seed is not None:
            collected, item = item, self._evals.item(item.stash[SLOT]._replace(seed=job.fresh_seed))
            item.own_markers = list(collected.own_markers)
        first = self._last and SLOT not in self._last.stash and SLOT in item.stash
        if first and self._evals.has_wide_fixtures:
            # An ordinary test may have set them up, from an `arm` or `seed` of the user's own.
            self.tear_down()
        elif self._last and self._last.parent is not item.parent:
            self.tear_down(item)
        return item

    def run(self, item: pytest.Item) -> None:
        self._stand_beside(item)
        self._last = item
        if slot := item.stash.get(SLOT, None):
            self._run_trial(item, slot)
        else:
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=self._neighbour)

    def tear_down(self, nextitem: pytest.Item | None = None) -> None:
        """Finish the wider fixtures. An error there belongs to no trial, and fails as usual."""
        if self._last and (failure := private.tear_down(self._last, nextitem).excinfo):
            text = Secrets().mask(str(failure.getrepr(style="short")))
            report = reports.new_report(self._last.nodeid, "teardown", text, self._last.location)
            self._config.hook.pytest_runtest_logreport(report=report)

    def _stand_beside(self, item: pytest.Item) -> None:
        if not self._neighbour or self._neighbour.parent is not item.parent:
            assert item.parent
            self._neighbour = _Neighbour.from_parent(item.parent, name="next")

    def _run_trial(self, item: pytest.Item, slot: Slot) -> None:
        attempts: list[_Attempt] = []

        def attempt() -> BaseException | None:
            if attempts and private.wider_fixture_failed(slot.template.item):
                self.tear_down()
            attempts.append(self._attempt(item, slot))
            return attempts[-1].ending.fault

        hook = item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self._retries.run(attempt)
        _settle(slot, attempts)
        reports.log_all(hook, attempts[-1].reports)

    def _attempt(self, item: pytest.Item, slot: Slot) -> _Attempt:
        settings = self._evals.settings
        attempt = _Attempt(
            TrialRecorder(slot.key, settings), slot.template.task.is_hidden(settings.holdout)
        )
        item.stash[RECORDER] = attempt.recorder
        self._running = item, attempt
        try:
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=self._neighbour)
        finally:
            self._running = None
            del item.stash[RECORDER]
        for report in attempt.reports:
            # Plugins for soft assertions fail a report without any exception.
            if report.failed and not attempt.endings and "XPASS" not in report.longreprtext[:8]:
                outcome: Outcome = "missed" if report.when == "call" else "errored"
                attempt.endings.append(Ending(outcome, "failed by another plugin"))
        return attempt

    def _secrets(self) -> Secrets:
        if (state := private.environment_state()) != self._known_secrets[0]:
            self._known_secrets = state, Secrets()
        return self._known_secrets[1]

    # First, so that no plugin reruns a wrong answer until it is right.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not self._running:
            return None
        explain = self._debugging
        self._running[1].reports = private.run_phases(item, nextitem, explain_assertions=explain)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._running and self._running[1].hidden:  # a subtest, which is logged at once
            reports.set_status(report, reports.HELD_OUT)
            report.sections = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> pytest.TestReport | None:
        if not self._running:
            return None
        attempt = self._running[1]
        # Secrets that a fixture put in the environment are gone after its teardown.
        if call.excinfo or (call.when == "call" and _HOLDS_TEXT & attempt.recorder.recorded.keys()):
            attempt.secrets = attempt.secrets or self._secrets()
        if not call.excinfo:
            return None
        ending = ending_of(call.excinfo.value, call.when, self._config)
        # A skipped subtest leaves its trial as it is.
        if ending.outcome != "void" or ending.fault or not _within_subtest(call):
            attempt.endings.append(ending)
        if self._debugging:
            return None
        # pytest would spend longer on formatting the traceback than on all the rest.
        unfailed = copy.copy(call)
        unfailed.excinfo = None
        report = pytest.TestReport.from_item_and_call(item, unfailed)
        reports.set_status(report, ending.outcome)
        return report


def _within_subtest(call: pytest.CallInfo[None]) -> bool:
    """An exception that ended a whole phase has passed through pytest's runner."""
    assert call.excinfo
    return call.excinfo.tb.tb_frame.f_code.co_name != "from_call"


def _settle(slot: Slot, attempts: list[_Attempt]) -> None:
    """Put the finished trial on one report of its last attempt, and let the others pass."""
    last = attempts[-1]
    ending, deciding = last.ending, last.reports[-2]
    row = last.recorder.recorded | blank_row(slot.template.task, slot.key, ending.outcome)
    for name in ADDED_UP:
        if amounts := [a.recorder.recorded[name] for a in attempts if name in a.recorder.recorded]:
            row[name] = sum(amounts)
    if deciding.when == "call":
        row.setdefault("latency_ms", round(1000 * deciding.duration, 3))
    if ending.message:
        row.update(message=ending.message, transient=ending.fault is not None)
    trial = trial_from_row(row)
    trial.retries = len(attempts) - 1
    frames = "" if last.hidden else ending.frames
    if trial.message or _HOLDS_TEXT & row.keys():
        secrets = last.secrets or Secrets()
        trial, frames = capped(trial, secrets), encodable(secrets.mask(frames))
    for report in last.reports:
        reports.set_status(report, "passed")
        report.keywords = deciding.keywords  # pytest keeps every report, so one copy is enough
        if last.hidden:
            report.sections, report.user_properties = [], []
        elif report.sections:
            last.secrets = last.secrets or Secrets()
            report.sections = [(t, terminal_text(last.secrets.mask(s))) for t, s in report.sections]
    reports.carry(deciding, reports.Ended(trial, frames), hidden=last.hidden)
