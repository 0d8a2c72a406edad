"""Calling an eval, with or without --arms: its fixtures, its awaiting and what it returns."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import wraps
from numbers import Number
from typing import Any

import pytest

from pytest_convergence.model.settings import Settings
from pytest_convergence.plugin import RECORDER, private
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.execute.awaiting import CANCEL_SECONDS, EventLoop, adopt, is_async
from pytest_convergence.plugin.execute.recorder import TrialRecorder

RUNNER = "convergence-runner"  # where it is registered, it gives each trial its recorder
_PLAIN = pytest.StashKey[dict[str, Any]]()


class Caller:
    def __init__(self, config: pytest.Config, settings: Callable[[], Settings]) -> None:
        self._settings = settings  # hooks add arms during collection
        self._loop = EventLoop.of(config)
        self._awaits_fixtures = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Function) -> None:
        slot = item.stash.get(SLOT, None)
        by_us = self._loop.is_shared or not _has_async_plugin(item)
        self._awaits_fixtures = slot is not None and by_us
        if slot is None:
            return
        if not item.config.pluginmanager.has_plugin(RUNNER):
            item.stash[RECORDER] = TrialRecorder(slot.key, self._settings())
        # pytest sets up no fixture whose value is already there, which saves a third of its work.
        recorder = item.stash[RECORDER]
        item.funcargs.update(arm=recorder.arm, trial=recorder)
        if "seed" not in private.params_of(slot.template.item):
            item.funcargs["seed"] = recorder.seed
        if _PLAIN not in slot.template.item.stash:
            slot.template.item.stash[_PLAIN] = _plain_parameters(slot.template.item)
        item.funcargs.update(slot.template.item.stash[_PLAIN])

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        function = fixturedef.func
        if not self._awaits_fixtures or not is_async(function):
            return (yield)
        fixturedef.func = self._loop.blocking(function)
        try:
            return (yield)
        finally:
            fixturedef.func = function

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None]:
        """pytest-asyncio and anyio drop what an eval returns, and may leave it running."""
        if self._awaits_fixtures or SLOT not in item.stash or not is_async(item.obj):
            return (yield)
        import asyncio

        function, context = item.obj, contextvars.copy_context()
        running: list[tuple[asyncio.Task[Any] | None, asyncio.Future[None]]] = []
        is_over = False

        @wraps(function)
        async def checked(**arguments: Any) -> None:
            __tracebackhide__ = True
            # A loop that outlives the trial may run it in an earlier trial's context.
            tokens = adopt(context)
            with suppress(RuntimeError):  # anyio also runs trio
                running.append((asyncio.current_task(), asyncio.Future()))
            try:
                result = function(**arguments)
                _check_returned(await result if inspect.isawaitable(result) else result)
            except BaseException:
                if not is_over:  # anyio needs the task for later tests, so it must outlive this
                    raise
            finally:
                for _, ended in running:
                    ended.set_result(None)
                for token in tokens:
                    token.var.reset(token)

        item.obj = checked
        try:
            return (yield)
        finally:
            item.obj, is_over = function, True
            for task, ended in running:
                if task and not ended.done() and task.cancel():
                    wait = asyncio.wait([ended], timeout=CANCEL_SECONDS)
                    task.get_loop().run_until_complete(wait)

    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        __tracebackhide__ = True
        if SLOT not in pyfuncitem.stash:
            return None
        given = pyfuncitem.funcargs
        result = pyfuncitem.obj(
            **{name: given[name] for name in private.argument_names(pyfuncitem)}
        )
        if inspect.isawaitable(result):
            result = self._loop.run(result)
        _check_returned(result)
        return True


def _plain_parameters(item: pytest.Function) -> dict[str, Any]:
    """The values that `parametrize` marks give as they are, through no fixture."""
    params = private.params_of(item)
    names: list[str] = []
    for mark in item.iter_markers("parametrize"):
        if len(mark.args) == 2 and mark.kwargs.keys() <= {"ids"}:
            given = mark.args[0]
            names += given.replace(",", " ").split() if isinstance(given, str) else given
    # Other values go through their fixture, which gives each trial a copy.
    return {n: params[n] for n in names if isinstance(params.get(n), str | int | float)}


def _check_returned(result: object) -> None:
    """pytest only warns, and every trial would pass whatever its answer."""
    __tracebackhide__ = True
    if inspect.isasyncgen(result) or inspect.isgenerator(result):
        raise TypeError("The eval yields, so its body never ran. Remove the `yield`.")
    if type(result).__name__ in ("bool", "bool_"):
        raise TypeError("The eval returned a boolean, which decides nothing. Use `assert`.")
    if isinstance(result, Number):
        raise TypeError("The eval returned a number, which is lost. Use `trial.record(score=...)`.")
    if result is not None:
        raise TypeError(
            f"The eval returned a {type(result).__name__}, which is lost. Use `assert`, "
            "or `trial.record`."
        )


def _has_async_plugin(item: pytest.Item) -> bool:
    by_anyio = "anyio_backend" in getattr(item, "fixturenames", ())
    return by_anyio or type(item).__module__.startswith("pytest_asyncio")
