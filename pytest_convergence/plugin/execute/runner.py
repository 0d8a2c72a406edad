"""Running items in this process, whether it is pytest itself or a worker."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

import pytest

from pytest_convergence.calls import Watcher
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.plugin import RECORDER, private, reports
from pytest_convergence.plugin.collect.catalog import Job, blank_row
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.configuration import is_debugging
from pytest_convergence.plugin.execute.attempts import CURRENT, RunningTrial
from pytest_convergence.plugin.execute.calling import RUNNER
from pytest_convergence.plugin.execute.faults import Retries
from pytest_convergence.plugin.execute.leaks import LeakWatch
from pytest_convergence.plugin.execute.phases import Phases
from pytest_convergence.plugin.execute.timeouts import LIMIT, Limit, Timeouts
from pytest_convergence.plugin.redacting import Redactor


class _Neighbour(pytest.Item):
    """Stands in for the next item, which is not known until the running trial has ended."""

    def runtest(self) -> None:
        raise NotImplementedError


class Runner:
    """A trial is begun, attempted and ended. Only the attempts may run on another thread."""

    def __init__(self, session: pytest.Session, evals: Evals, *, in_worker: bool) -> None:
        config, plugins, settings = session.config, session.config.pluginmanager, evals.settings
        self.session, self._evals = session, evals
        self._last: pytest.Item | None = None
        self._neighbour: pytest.Item | None = None
        self._retries = Retries(settings.retries)
        self._leaks = LeakWatch(session, settings.arms)
        self._watcher = Watcher(settings, config.rootpath)
        config.add_cleanup(self._watcher.close)
        self._redactor, debugging = Redactor.of(config), is_debugging(config)
        self.timeouts = Timeouts(session, None if debugging else settings.timeout, in_worker)
        self._phases = Phases(config, self._retries, self.timeouts)
        plugins.register(self._phases, RUNNER)
        if not debugging and (settings.timeout or hasattr(config.hook, "pytest_timeout_set_timer")):
            plugins.register(self.timeouts)
        # A diff of two long texts takes seconds, and only a debugger would show it.
        unwanted = [] if debugging else filter(None, [plugins.get_plugin("assertion")])
        self._protocol = plugins.subset_hook_caller("pytest_runtest_protocol", unwanted)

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

    def run(self, job: Job) -> None:
        """Run a trial or an ordinary test on this thread, and log it."""
        item, last = self.item_for(job), self._last
        if last and job.key and SLOT not in last.stash and self._evals.has_wide_fixtures:
            # An ordinary test may have set them up, from an `arm` or `seed` of the user's own.
            self.tear_down()
        elif last and last.parent is not item.parent:
            self.tear_down(item)
        if not job.key:
            self._last = item
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._stand_beside(item))
            return
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        trial = self.begin(item, job)
        with self._leaks.watching(trial.slot):
            self.attempt(trial)
        self.end(trial)

    def begin(self, item: pytest.Function, job: Job) -> RunningTrial:
        self._stand_beside(item)
        self._last, slot = item, item.stash[SLOT]
        calls = self._watcher.trial(slot.key, fresh_seed=job.fresh_seed is not None)
        return RunningTrial(item, job, self._evals.settings, calls)

    def attempt(self, trial: RunningTrial) -> None:
        """Run the trial, and again for as long as a passing fault ends it."""
        self._retries.run(partial(self._attempt_once, trial))

    def end(self, trial: RunningTrial) -> None:
        """Put the finished trial on one report of its last attempt, and let the others pass."""
        item, ending, redactor = trial.item, trial.last.ending, self._redactor
        logged = trial.last.reports or reports.made_up(item.nodeid, item.location)
        deciding = logged[-2]
        for report in logged:
            reports.set_status(report, "passed")
            report.keywords = deciding.keywords  # pytest keeps every report, so one copy is enough
        redactor.reports(logged, hidden=trial.hidden)
        frames = "" if trial.hidden or not ending.frames else redactor.text(ending.frames)
        ended = reports.Ended(redactor.trial(trial.result()), frames)
        reports.carry(deciding, ended, hidden=trial.hidden)
        reports.log_test(item.ihook, logged, started=True)
        if ending.stops_run:
            self.session.shouldstop = ending.stops_run

    def tear_down(self, nextitem: pytest.Item | None = None) -> None:
        """Finish the wider fixtures. An error there belongs to no trial, and fails as usual."""
        if not (last := self._last):
            return
        within = self.timeouts.limited(Limit()) if SLOT in last.stash else nullcontext()
        if failure := private.tear_down(last, nextitem, within):
            text = self._redactor.text(str(failure.getrepr(style="short")))
            reports.log_failed_teardown(last, text)

    def _stand_beside(self, item: pytest.Item) -> pytest.Item:
        if not self._neighbour or self._neighbour.parent is not item.parent:
            assert item.parent
            self._neighbour = _Neighbour.from_parent(item.parent, name="next")
        return self._neighbour

    def _attempt_once(self, trial: RunningTrial) -> BaseException | None:
        item, attempt = trial.item, trial.new_attempt()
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
