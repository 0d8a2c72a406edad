"""The event loop for async evals and their fixtures, where no other plugin runs them."""

from __future__ import annotations

import contextvars
import functools
import inspect
import os
import threading
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_convergence.plugin.execute.threads import wait_for_any

if TYPE_CHECKING:
    import asyncio

CANCEL_SECONDS = 1.0  # for a cancelled task to clean up
_MAX_THREADS = 4096  # for `asyncio.to_thread`, whose default would hold overlapping trials back


class _Task(NamedTuple):
    outcome: Future[Any]  # set once the task has really ended, also where it was cancelled
    cancel: Callable[[], bool]


class EventLoop:
    """One loop for the life of the process, since async clients are bound to their first.

    It runs on the caller's thread while that waits or, once shared, on a thread of its own.
    """

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self.is_shared = False

    @classmethod
    def of(cls, config: pytest.Config) -> EventLoop:
        if _LOOP not in config.stash:
            config.add_cleanup(config.stash.setdefault(_LOOP, cls()).close)
        return config.stash[_LOOP]

    def share(self) -> None:
        """From now on any thread may wait for a task."""
        loop, self.is_shared = self._opened(), True
        loop.set_default_executor(futures.ThreadPoolExecutor(_MAX_THREADS))
        threading.Thread(target=loop.run_forever, name="event loop", daemon=True).start()

    def run(self, awaitable: Awaitable[Any]) -> Any:
        __tracebackhide__ = True
        task = self._start(awaitable)
        self._await(task)
        return task.outcome.result()

    def blocking(self, fixture: Callable[..., Any]) -> Callable[..., Any]:
        """An async fixture function as an ordinary one."""
        if inspect.ismethod(fixture):  # pytest binds it again, to each test's instance
            return types.MethodType(self.blocking(fixture.__func__), fixture.__self__)

        async def returning(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            yield await fixture(*args, **kwargs)

        manager = asynccontextmanager(fixture if inspect.isasyncgenfunction(fixture) else returning)

        @functools.wraps(fixture)
        def yielding(*args: Any, **kwargs: Any) -> Iterator[Any]:
            import asyncio

            ready: Future[tuple[Any, contextvars.Context]] = Future()
            released: Future[None] = Future()

            # One task sets it up and tears it down, as task groups and cancel scopes require.
            async def hold() -> None:
                async with manager(*args, **kwargs) as value:
                    ready.set_result((value, contextvars.copy_context()))
                    await asyncio.wrap_future(released)

            task = self._start(hold())
            self._await(task, ready)
            value, context = ready.result() if ready.done() else task.outcome.result()
            tokens = adopt(context)
            yield value
            if not released.cancelled():
                released.set_result(None)
            self._await(task)
            task.outcome.result()
            for token in tokens:
                token.var.reset(token)

        return yielding

    def close(self) -> None:
        if self._loop is None or self.is_shared:
            return
        import asyncio

        if left := [task for task in asyncio.all_tasks(self._loop) if task.cancel()]:
            self._loop.run_until_complete(asyncio.wait(left, timeout=CANCEL_SECONDS))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()
        self._loop = None

    def _opened(self) -> asyncio.AbstractEventLoop:
        import asyncio

        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop

    def _start(self, awaitable: Awaitable[Any]) -> _Task:
        import asyncio

        outcome: Future[Any] = Future()

        async def run() -> None:
            __tracebackhide__ = True
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:  # SystemExit would stop the loop for every trial
                outcome.set_exception(error)

        return _Task(outcome, asyncio.run_coroutine_threadsafe(run(), self._opened()).cancel)

    def _await(self, task: _Task, *sooner: Future[Any]) -> None:
        try:
            self._wait([task.outcome, *sooner])
        except BaseException:
            # After a timeout the eval would otherwise go on during the next trial.
            task.cancel()
            if not self._wait([task.outcome], CANCEL_SECONDS) and self.is_shared:
                self._exit_if_blocked()
            raise

    def _wait(self, any_of: list[Future[Any]], seconds: float | None = None) -> bool:
        if self.is_shared:
            return wait_for_any(any_of, seconds)
        loop = self._opened()
        late: Future[None] = Future()
        timer = loop.call_later(seconds, late.set_result, None) if seconds else None
        awaited = [*any_of, late]
        for future in awaited:
            future.add_done_callback(lambda _: loop.stop() if awaited else None)
        try:
            while not any(future.done() for future in awaited):
                loop.run_forever()
        finally:
            awaited.clear()  # what ends later must not stop the loop
            if timer:
                timer.cancel()
        return not late.done()

    def _exit_if_blocked(self) -> None:
        """Every other trial would time out too. Run alone, the one at fault can be interrupted."""
        answered = threading.Event()
        self._opened().call_soon_threadsafe(answered.set)
        if not answered.wait(CANCEL_SECONDS / 2):
            os._exit(1)


_LOOP = pytest.StashKey[EventLoop]()


def adopt(context: contextvars.Context) -> list[contextvars.Token[Any]]:
    """Give this thread or task the context variables that were set in another."""
    return [var.set(value) for var, value in context.items() if var.get(context) is not value]


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
