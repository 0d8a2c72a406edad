"""Threads that can be interrupted while they wait, and that keep no process from ending."""

from __future__ import annotations

import contextvars
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn

from pytest_convergence.plugin import private

# By thread. Hundreds of threads that polled instead would starve the event loop of the GIL.
_wakers: dict[int, threading.Event] = {}


def spawn(function: Callable[..., None], *arguments: object) -> threading.Thread:
    """Start a thread that has the caller's context variables, and keeps no process alive."""
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(function, *arguments), daemon=True)
    thread.start()
    return thread


def wait_for_any(futures: list[Future[Any]], seconds: float | None = None) -> bool:
    waker = _wakers[threading.get_ident()] = threading.Event()
    try:
        for future in futures:
            future.add_done_callback(lambda _: waker.set())
        waker.wait(seconds)
    finally:
        del _wakers[threading.get_ident()]
    return any(future.done() for future in futures)


def interrupt(thread: int, error: type[BaseException]) -> None:
    """Raise in another thread: at once in `wait_for_any`, else when it next runs Python code."""
    private.raise_in_thread(thread, error)
    if waker := _wakers.get(thread):
        waker.set()


def exit_despite_threads(status: int, seconds: float) -> None:
    """Python waits for every thread before it exits, and one of a timed-out trial may never end."""
    exiting = threading.Event()

    def end() -> None:
        exiting.wait()
        threading.Event().wait(seconds)
        others = set(threading.enumerate()) - {threading.main_thread()}
        if not all(thread.daemon for thread in others):
            flush_and_exit(status)

    private.before_threads_are_joined(exiting.set)
    spawn(end)


def flush_and_exit(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)
