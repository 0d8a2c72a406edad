"""Running items in this process, whether it is pytest itself or a worker."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import pytest

from pytest_convergence.calls import Watcher
from pytest_convergence.commits import graders
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.plugin import RECORDER, private, reports
from pytest_convergence.plugin.collect.catalog import Job, blank_row
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.configuration import is_debugging
from pytest_convergence.plugin.execute.attempts import CURRENT, Attempt, RunningTrial
from pytest_convergence.plugin.execute.calling import RUNNER
from pytest_convergence.plugin.execute.endings import ending_of
from pytest_convergence.plugin.execute.judging import Judging
from pytest_convergence.plugin.execute.phases import Phases
from pytest_convergence.plugin.execute.recorder import TrialRecorder
from pytest_convergence.plugin.execute.retries import Retries
from pytest_convergence.plugin.execute.timeouts import LIMIT, Limit, Timeouts
from pytest_convergence.plugin.redacting import Redactor

_JOB = pytest.StashKey[Job]()


class _Neighbour(pytest.Item):
    """Stands in for the next item, which is not known until the running trial has ended."""

    def runtest(self) -> None:
        raise NotImplementedError


class Runner:
    """A trial is begun, attempted and ended. Only the attempts may run on another thread."""

    def __init__(self, session: pytest.Session, evals: Evals) -> None:
        config, settings = session.config, evals.settings
        self.session, self._config, self._evals = session, config, evals
        self._last: pytest.Item | None = None
        self._neighbour: pytest.Item | None = None
        self._retries = Retries(settings.retries)
        self._watcher = Watcher(settings, config.rootpath)
        self._redactor = Redactor.of(config)
        self._phases = Phases(config, self._redactor, self._retries)
        config.add_cleanup(self._watcher.close)
        config.pluginmanager.register(self._phases, RUNNER)
        # A diff of two long texts takes seconds, and only a debugger would show it.
        unwanted = [] if is_debugging(config) else [config.pluginmanager.get_plugin("assertion")]
        self._protocol = config.pluginmanager.subset_hook_caller(
            "pytest_runtest_protocol", filter(None, unwanted)
        )

    def limit_time(self, *, expendable: bool) -> None:
        seconds = self._evals.settings.timeout
        wanted = seconds or hasattr(self._config.hook, "pytest_timeout_set_timer")
        if wanted and not is_debugging(self._config) and not self._phases.timeouts:
            self._phases.timeouts = Timeouts(self.session, seconds, expendable=expendable)
            self._config.pluginmanager.register(self._phases.timeouts)

    def limited(self) -> AbstractContextManager[None]:
        """The timeout, for work on wider fixtures that is part of no trial."""
        return self._phases.limited(Limit())

    def warm_up(self) -> None:
        """Do once, before forking, what would cost each worker's first trial time and memory."""
        item = next(item for item in self.session.items if SLOT in item.stash)
        slot = item.stash[SLOT]
        self._stand_beside(item)
        trial_from_row(blank_row(slot.template.task, slot.key, "passed"))
        self._watcher.warm_up()

    def item_for(self, job: Job) -> Any:
        item = self.session.items[job.index]
        if job.fresh_seed is not None:
            collected, item = item, self._evals.item(item.stash[SLOT]._replace(seed=job.fresh_seed))
            item.own_markers = list(collected.own_markers)
        return item

    def prepare(self, job: Job) -> pytest.Item:
        """The job's item, with whatever the last item set up and this one does not share undone."""
        item: pytest.Item = self.item_for(job)
        item.stash[_JOB] = job
        first = self._last and SLOT not in self._last.stash and SLOT in item.stash
        if first and self._evals.has_wide_fixtures:
            # An ordinary test may have set them up, from an `arm` or `seed` of the user's own.
            self.tear_down()
        elif self._last and self._last.parent is not item.parent:
            self.tear_down(item)
        return item

    def run(self, item: Any) -> None:
        """Run a prepared item on this thread."""
        if SLOT not in item.stash:
            self._stand_beside(item)
            self._last = item
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=self._neighbour)
            return
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        trial = self.begin(item, item.stash[_JOB])
        del item.stash[_JOB]
        self.attempt(trial)
        self.end(trial)

    def share_process(self) -> None:
        """From now on, attempts run on several threads at once."""
        self._redactor.shares_process = True

    def begin(self, item: pytest.Function, job: Job) -> RunningTrial:
        self._stand_beside(item)
        self._last, slot = item, item.stash[SLOT]
        hidden = slot.template.task.is_hidden(self._evals.settings.holdout)
        calls = self._watcher.trial(slot.key, fresh_seed=job.fresh_seed is not None)
        return RunningTrial(item, slot, job, hidden, calls)

    def attempt(self, trial: RunningTrial) -> None:
        """Run the trial, and again for as long as a passing fault ends it."""
        self._retries.run(partial(self._attempt_once, trial))

    def end(self, trial: RunningTrial) -> None:
        """Put the finished trial on one report of its last attempt, and let the others pass."""
        ending = trial.last.ending
        logged = trial.last.reports or reports.made_up(trial.item.nodeid, trial.item.location)
        deciding = logged[-2]
        for report in logged:
            reports.set_status(report, "passed")
            report.keywords = deciding.keywords  # pytest keeps every report, so one copy is enough
        self._redactor.reports(logged, hidden=trial.hidden)
        frames = "" if trial.hidden or not ending.frames else self._redactor.text(ending.frames)
        ended = reports.Ended(self._redactor.trial(trial.result()), frames)
        reports.carry(deciding, ended, hidden=trial.hidden)
        reports.log_all(trial.item.ihook, logged)
        if ending.stops_run:
            self.session.shouldstop = ending.stops_run

    def give_up(self, trial: RunningTrial, timeout: BaseException) -> None:
        """End the attempt of a trial whose thread is stuck."""
        self._redactor.notice_secrets()
        trial.last.endings.append(ending_of(timeout, "call", self._config, trial.last.judge))

    def tear_down(self, nextitem: pytest.Item | None = None) -> None:
        """Finish the wider fixtures. An error there belongs to no trial, and fails as usual."""
        if self._last and (failure := private.tear_down(self._last, nextitem, self.limited())):
            text = self._redactor.text(str(failure.getrepr(style="short")))
            report = reports.new_report(self._last.nodeid, "teardown", text, self._last.location)
            self._config.hook.pytest_runtest_logreport(report=report)

    def _stand_beside(self, item: pytest.Item) -> None:
        if not self._neighbour or self._neighbour.parent is not item.parent:
            assert item.parent
            self._neighbour = _Neighbour.from_parent(item.parent, name="next")

    def _attempt_once(self, trial: RunningTrial) -> BaseException | None:
        item, slot = trial.item, trial.slot
        key, judge = slot.key._replace(arm=slot.given_arm), Judging(partial(_watched, trial))
        attempt = Attempt(
            TrialRecorder(key, self._evals.settings, judge), judge, Limit(trial.give_up)
        )
        trial.attempts.append(attempt)
        item.stash[RECORDER], item.stash[LIMIT] = attempt.recorder, attempt.limit
        self._phases.running[item.nodeid] = trial
        token = CURRENT.set(trial)
        try:
            with trial.calls.attempt():
                self._protocol(item=item, nextitem=self._neighbour)
        finally:
            CURRENT.reset(token)
            del self._phases.running[item.nodeid], item.stash[RECORDER], item.stash[LIMIT]
        return attempt.ending.fault


@contextmanager
def _watched(trial: RunningTrial) -> Iterator[None]:
    """Around a judge's work."""
    with graders.watching(), trial.calls.judging():
        yield
