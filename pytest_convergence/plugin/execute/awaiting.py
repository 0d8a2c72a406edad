"""Async evals and their fixtures, where no other plugin runs them."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class EventLoop:
    """One loop for the life of the process, since async clients are bound to their first."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, awaitable: Awaitable[Any]) -> Any:
        __tracebackhide__ = True
        import asyncio

        self._loop = self._loop or asyncio.new_event_loop()
        task = asyncio.ensure_future(awaitable, loop=self._loop)
        try:
            return self._loop.run_until_complete(task)
        finally:
            # After a timeout the eval would otherwise go on during the next trial.
            if task.cancel():
                self._loop.run_until_complete(asyncio.wait([task], timeout=1))

    def blocking(self, fixture: Callable[..., Any]) -> Callable[..., Any]:
        """An async fixture function as an ordinary one."""
        if inspect.ismethod(fixture):  # pytest binds it again, to each test's instance
            return types.MethodType(self.blocking(fixture.__func__), fixture.__self__)

        def returning(*args: Any, **kwargs: Any) -> Any:
            return self.run(fixture(*args, **kwargs))

        def yielding(*args: Any, **kwargs: Any) -> Iterator[Any]:
            steps = fixture(*args, **kwargs)
            with suppress(StopAsyncIteration):
                while True:
                    yield self.run(anext(steps))

        wrapper = yielding if inspect.isasyncgenfunction(fixture) else returning
        return functools.wraps(fixture)(wrapper)

    def close(self) -> None:
        if self._loop is None:
            return
        import asyncio

        if left := [task for task in asyncio.all_tasks(self._loop) if task.cancel()]:
            self._loop.run_until_complete(asyncio.wait(left, timeout=1))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()
        self._loop = None


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
