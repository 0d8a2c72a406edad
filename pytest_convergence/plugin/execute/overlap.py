"""--overlap: several trials in flight in one worker.

Each trial's attempts run on a thread of their own, through the same hooks as ever. An async eval
becomes a task on the shared event loop, for which its thread waits. The main thread starts and ends
trials, and sets up the wider fixtures, which all of them share.
"""

from __future__ import annotations

import contextvars
import os
import queue
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import pytest

from pytest_convergence.plugin import private, reports
from pytest_convergence.plugin.collect.catalog import Job
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.execute.attempts import CURRENT, RunningTrial
from pytest_convergence.plugin.execute.awaiting import EventLoop
from pytest_convergence.plugin.execute.endings import ending_of
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.execute.threads import interrupt, spawn, wait_for_any
from pytest_convergence.plugin.execute.timeouts import GRACE_SECONDS, Limit, TrialTimeout
from pytest_convergence.plugin.redacting import Redactor

# These swap something of the whole process around each test, or give each a loop of its own.
_PLUGINS = (
    *("capturemanager", "logging-plugin", "warnings", "faulthandler"),
    *("unraisableexception", "threadexception"),
)
_PLUGIN_MODULES = ("pytest_asyncio.plugin", "anyio.pytest_plugin")


def run_overlapping(runner: Runner, jobs: Iterable[Job], done: Callable[[Job], None]) -> None:
    """Run each job as soon as it comes, and call `done` once it is logged. Only for a worker."""
    with ExitStack() as undo:
        _share_process(runner.session.config, undo)
        _Dispatcher(runner, done).serve(jobs)


class _Dispatcher:
    def __init__(self, runner: Runner, done: Callable[[Job], None]) -> None:
        self._runner, self._done, self._config = runner, done, runner.session.config
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._is_open = True  # more jobs may come
        self._waiting: list[tuple[Job, pytest.Function, object]] = []
        self._threads: dict[RunningTrial, threading.Thread] = {}
        self._cleaners: list[threading.Thread] = []
        self._shared: object = None  # the wider fixtures of the trials in flight
        self._fixtures = private.SharedFixtures(runner.session, self._set_up_wider)
        self._ready: set[object] = set()  # those of them that are set up
        self._context = self._with_fixtures = contextvars.copy_context()
        warnings.showwarning = self._warn

    def serve(self, jobs: Iterable[Job]) -> None:
        spawn(self._receive, jobs)
        try:
            while self._is_open or self._threads or self._waiting:
                # Windows notices Ctrl-C only between waits.
                with suppress(queue.Empty):
                    self._calls.get(timeout=0.5)()
                self._start_waiting()
        finally:
            for trial, thread in self._threads.items():
                interrupt(thread.ident or 0, KeyboardInterrupt)
                self._cleaners.append(spawn(self._clean_up, trial, thread))
            deadline = time.monotonic() + GRACE_SECONDS
            for cleaner in self._cleaners:
                cleaner.join(max(deadline - time.monotonic(), 0))
            self._runner.tear_down()

    def _receive(self, jobs: Iterable[Job]) -> None:
        try:
            for job in jobs:
                self._calls.put(partial(self._queue, job))
        except BaseException as error:
            self._calls.put(partial(_raise, error))
        self._calls.put(partial(setattr, self, "_is_open", False))

    def _queue(self, job: Job) -> None:
        item = self._runner.item_for(job)
        self._waiting.append((job, item, _wider_fixtures(item)))

    def _start_waiting(self) -> None:
        """pytest keeps one value of a wider fixture, so trials that need another have to wait."""
        if self._waiting and not self._threads and self._waiting[0][2] != self._shared:
            _, item, self._shared = self._waiting[0]
            self._ready.clear()
            self._runner.tear_down(item)
        ready = [each for each in self._waiting if each[2] == self._shared]
        self._waiting = [each for each in self._waiting if each[2] != self._shared]
        for job, item, _ in ready:
            own = self._fixtures.isolated(item)
            own.stash[SLOT] = item.stash[SLOT]
            trial = self._runner.begin(own, job)
            trial.give_up = partial(self._give_up, trial)
            self._threads[trial] = spawn(self._attempt, trial)

    def _attempt(self, trial: RunningTrial) -> None:
        try:
            self._runner.attempt(trial)
        except TrialTimeout as timeout:  # it came just as a phase ended
            self._give_up(trial, timeout)
        except BaseException as error:
            self._calls.put(partial(_raise, error))
        else:
            self._calls.put(partial(self._end, trial))

    def _give_up(self, trial: RunningTrial, timeout: TrialTimeout) -> None:
        """End the trial of a thread that is stuck."""
        Redactor.of(self._config).notice_secrets()
        trial.last.endings.append(ending_of(timeout, "call", self._config, trial.last.judge))
        self._cleaners.append(spawn(self._clean_up, trial))
        self._calls.put(partial(self._end, trial))

    def _clean_up(self, trial: RunningTrial, thread: threading.Thread | None = None) -> None:
        """Finish the fixtures of a trial whose own thread will not."""
        if thread:
            thread.join(GRACE_SECONDS / 4)
        with suppress(BaseException):  # the trial has ended, and no report would show it
            self._fixtures.finish(trial.item)

    def _end(self, trial: RunningTrial) -> None:
        if self._threads.pop(trial, None):  # one that was given up may still come back
            self._runner.end(trial)
            self._done(trial.job)

    def _set_up_wider(self, fixture: object, set_up: Callable[[], Any]) -> Any:
        """On the main thread, which does it once, and is still there to tear it down."""
        if threading.current_thread() is threading.main_thread():
            return set_up()
        if fixture not in self._ready:
            outcome: Future[None] = Future()
            self._calls.put(partial(self._set_up_for, CURRENT.get(), set_up, outcome))
            wait_for_any([outcome])
            outcome.result()
            self._ready.add(fixture)
        for variable, value in self._with_fixtures.items():  # what wider fixtures have set
            if value is not self._context.get(variable):
                variable.set(value)
        return set_up()  # which now finds the value

    def _set_up_for(
        self, trial: RunningTrial | None, set_up: Callable[[], Any], outcome: Future[None]
    ) -> None:
        token = CURRENT.set(trial)
        try:
            with self._runner.timeouts.limited(Limit()):
                set_up()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            outcome.set_exception(error)
            return
        finally:
            CURRENT.reset(token)
        self._with_fixtures = contextvars.copy_context()
        outcome.set_result(None)

    def _warn(
        self, message: Any, category: Any, filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        """A warning that belongs to no trial may quote one that is held out."""
        if (trial := CURRENT.get()) and not trial.hidden:
            warning = warnings.WarningMessage(message, category, filename, lineno)
            self._calls.put(partial(reports.log_warning, self._config, trial.item.nodeid, warning))


def _wider_fixtures(item: pytest.Function) -> object:
    """Equal for items that can use the same values of their wider fixtures."""
    params = private.params_of(item)
    wider = [each for each in private.fixtures_of(item) if each.scope != "function"]
    parent = item.parent if any(each.scope != "session" for each in wider) else None
    return parent, {f.argname: id(params[f.argname]) for f in wider if f.argname in params}


def _share_process(config: pytest.Config, undo: ExitStack) -> None:
    manager = config.pluginmanager
    if config.getoption("capture", "no") != "no":
        # Output cannot be told apart by trial, and some of it may be held out.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for fd, stream in ((1, sys.stdout), (2, sys.stderr)):
            undo.callback(os.dup2, os.dup(fd), fd)
            undo.callback(stream.flush)
            os.dup2(nowhere, fd)
    if manager.has_plugin("warnings"):
        undo.enter_context(private.configured_warning_filters(config))
    for plugin in (*map(manager.get_plugin, _PLUGINS), *map(sys.modules.get, _PLUGIN_MODULES)):
        if plugin and manager.is_registered(plugin):
            manager.unregister(plugin)
    Redactor.of(config).shares_process = True
    EventLoop.of(config).share()


def _raise(error: BaseException) -> None:
    raise error
