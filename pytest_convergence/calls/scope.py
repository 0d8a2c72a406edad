"""Which trial, and which part of it, the running code belongs to."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from pytest_convergence.calls.call import Call
    from pytest_convergence.calls.trial import TrialCalls

# A call made for "nobody" is paid for, but belongs to no arm, and is not shared.
Role = Literal["arm", "judge", "nobody"]


@dataclass(eq=False)
class Scope:
    trial: TrialCalls
    role: Role
    thread: int = field(default_factory=threading.get_ident)
    process: int = field(default_factory=os.getpid)
    stored: list[str] = field(default_factory=list)  # the keys of its answers in the store
    unfinished: set[Call] = field(default_factory=set)
    last_call_failed: bool = False


_current: ContextVar[Scope | None] = ContextVar("convergence_calls", default=None)
_open: list[Scope] = []


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    outer = _current.get()
    _open.append(scope)
    _current.set(scope)
    try:
        yield
    finally:
        _current.set(outer)  # a token would be refused if an async fixture has changed tasks
        _open.remove(scope)
        for call in list(scope.unfinished):  # a stream left open must not keep another arm waiting
            call.finish()


def current() -> Scope | None:
    if (scope := _current.get()) not in _open:
        # A thread or task that outlives trials works for the running one, if there is only one.
        scope = next(iter(_open[-1:]), None)
        if scope and scope.trial.settings.overlap > 1:
            scope = Scope(scope.trial, "nobody", process=scope.process)
    # Forked children would each count their requests from zero, and so share their samples.
    return scope if scope and scope.process == os.getpid() else None


@functools.cache
def follow_threads() -> None:
    """Tasks inherit context variables, but threads and the jobs of a pool do not."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_in_scope(thread: Any) -> None:
        if scope := _current.get():
            thread.run = functools.partial(_run_in, scope, thread.run)
        start(thread)

    @functools.wraps(submit)
    def submit_in_scope(pool: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if scope := _current.get():
            job = functools.partial(_run_in, scope, job)
        return submit(pool, job, *args, **kwargs)

    threading.Thread.start = start_in_scope  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[method-assign]


def _run_in(scope: Scope, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _current.set(scope)
    try:
        return job(*args, **kwargs)
    finally:
        _current.reset(token)
