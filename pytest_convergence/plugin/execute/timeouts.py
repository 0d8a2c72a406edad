"""The limit on how long a trial may take."""

from __future__ import annotations

import faulthandler
import os
import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

import pytest

from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.text import number

# How long a worker that ignores the alarm, deep in a C library, has before it is ended.
GRACE_SECONDS = 2.0
_REPEAT_SECONDS = 0.5


class TrialTimeout(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """Not an `Exception`, so that an eval's own error handling does not swallow it."""


def timeout_message(seconds: float) -> str:
    return f"Timed out after {number(seconds)} s"


def can_interrupt() -> bool:
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


class Timeouts:
    """Gives each phase of a trial the limit, so that loading a model does not use up the call's."""

    def __init__(self, seconds: float, *, expendable: bool) -> None:
        self._seconds = seconds
        self._expendable = expendable  # a worker, which can be replaced

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        with ExitStack() as limits:
            if SLOT in item.stash and self._expendable:
                limits.enter_context(_exit_after(self._seconds + GRACE_SECONDS))
            if SLOT in item.stash and can_interrupt():
                limits.enter_context(_raise_after(self._seconds))
            return (yield)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup


@contextmanager
def _exit_after(seconds: float) -> Iterator[None]:
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def _raise_after(seconds: float) -> Iterator[None]:
    others, _ = signal.getitimer(signal.ITIMER_REAL)
    if 0 < others <= seconds:  # pytest-timeout's alarm comes first
        yield
        return
    rang = False

    def ring(*_: object) -> NoReturn:
        nonlocal rang
        rang = True
        raise TrialTimeout(timeout_message(seconds))

    handler = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, others)
    if rang:  # a bare `except` swallowed it
        ring()
