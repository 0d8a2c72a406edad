"""The limit on how long a trial may take."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from pytest_convergence.plugin.execute.threads import exit_despite_threads, interrupt, spawn
from pytest_convergence.text import number

if TYPE_CHECKING:
    from pytest_convergence.plugin.execute.processes import Started

# How long code that ignores the timeout, deep in a C library, has before it is given up.
GRACE_SECONDS = 2.0
_REPEAT_SECONDS = 0.5


class TrialTimeout(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """Not an `Exception`, so that an eval's own error handling does not swallow it."""


class Limit:
    """What a timeout needs to know of one attempt."""

    def __init__(self, give_up: Callable[[TrialTimeout], None] | None = None) -> None:
        # Called, from another thread, where the attempt's own thread cannot be interrupted.
        self.give_up = give_up
        self.processes: list[Started] = []
        self.marked: tuple[float, float] | None = None  # pytest-timeout's deadline, and its seconds


LIMIT = pytest.StashKey[Limit]()
_CURRENT: ContextVar[Limit] = ContextVar("limit")


def timeout_message(seconds: float) -> str:
    return f"Timed out after {number(seconds)} s"


def can_interrupt() -> bool:
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


class Timeouts:
    """Gives each phase of a trial the limit, so that loading a model does not use up the call's."""

    def __init__(self, session: pytest.Session, seconds: float | None, in_worker: bool) -> None:
        self._session, self._seconds = session, seconds
        self._in_worker = in_worker  # which can be ended and replaced
        self._on_main_thread: Limit | None = None
        self._first, self._is_watching = threading.Lock(), False
        self._has_expired = False

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if LIMIT not in item.stash:
            return (yield)
        with self.limited(item.stash[LIMIT]):
            return (yield)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        """Keep pytest-timeout's limit ourselves, so that it ends a trial as ours does."""
        if LIMIT not in item.stash:
            return None
        limit = item.stash[LIMIT]
        if settings.method == "thread" and not self._in_worker and not limit.give_up:
            return None  # only ending the whole run stops what the user expects to be stuck
        if settings.disable_debugger_detection or not sys.modules["pytest_timeout"].is_debugging():
            limit.marked = time.monotonic() + settings.timeout, settings.timeout
        return True

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> None:
        if LIMIT in item.stash:
            item.stash[LIMIT].marked = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        """What a wider fixture starts is not the trial's. Only its own teardown can kill it."""
        if request.scope == "function" or (processes := self._processes()) is None:
            return (yield)
        earlier = len(processes)
        value = yield
        own, processes[earlier:] = processes[earlier:], []

        def hand_over() -> None:
            if (later := self._processes()) is not None:
                later += own

        request.addfinalizer(hand_over)
        return value

    @contextmanager
    def limited(self, limit: Limit) -> Iterator[None]:
        """One phase. Once the time is up it ends as a timeout, whatever it does about that."""
        allowed = [(self._seconds, self._seconds)] if self._seconds else []
        if limit.marked:
            allowed.append((max(limit.marked[0] - time.monotonic(), 0.001), limit.marked[1]))
        if not allowed:
            yield
            return
        from pytest_convergence.plugin.execute import processes

        with self._first:
            if not self._is_watching:
                processes.watch(self._session.config, self._processes)
                self._is_watching = True
        seconds, stated = min(allowed)
        expired = False

        def expire() -> TrialTimeout:
            nonlocal expired
            expired, limit.marked, self._has_expired = True, None, True
            processes.kill(limit.processes)
            return TrialTimeout(timeout_message(stated))

        try:
            with ExitStack() as armed:
                armed.callback(_CURRENT.reset, _CURRENT.set(limit))
                if limit.give_up:
                    armed.enter_context(_interrupt_thread_after(seconds, expire, limit.give_up))
                else:
                    self._on_main_thread = limit
                    armed.callback(setattr, self, "_on_main_thread", None)
                    if self._in_worker:
                        armed.enter_context(_exit_after(seconds + GRACE_SECONDS))
                    if can_interrupt():
                        armed.enter_context(_signal_after(seconds, expire))
                yield
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            if not expired:
                raise
            raise expire().with_traceback(error.__traceback__) from error
        if expired:
            raise expire()

    def pytest_unconfigure(self) -> None:
        if self._has_expired:
            exit_despite_threads(int(self._session.exitstatus), GRACE_SECONDS)

    def _processes(self) -> list[Started] | None:
        # A thread that the trial started does not inherit its context.
        limit = _CURRENT.get(self._on_main_thread)
        return limit.processes if limit else None


@contextmanager
def _exit_after(seconds: float) -> Iterator[None]:
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def _signal_after(seconds: float, expire: Callable[[], TrialTimeout]) -> Iterator[None]:
    def ring(*_: object) -> NoReturn:
        raise expire()

    handler = signal.signal(signal.SIGALRM, ring)
    others = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *others)


@contextmanager
def _interrupt_thread_after(
    seconds: float, expire: Callable[[], TrialTimeout], give_up: Callable[[TrialTimeout], None]
) -> Iterator[None]:
    """Signals reach only the main thread. Another notices an exception once it stops waiting."""
    thread, over, ending = threading.get_ident(), threading.Event(), threading.Lock()

    def watch() -> None:
        if over.wait(seconds):
            return
        timeout = expire()
        with ending:
            if not over.is_set():
                interrupt(thread, TrialTimeout)
        if not over.wait(GRACE_SECONDS):
            give_up(timeout)

    spawn(watch)
    try:
        yield
    finally:
        with ending:
            over.set()
