"""Calling an eval, with or without --arms: its fixtures, its awaiting and what it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from numbers import Number
from typing import Any

import pytest

from pytest_convergence.model.settings import Settings
from pytest_convergence.plugin import RECORDER, private
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.execute.awaiting import EventLoop, is_async
from pytest_convergence.plugin.execute.recorder import TrialRecorder

RUNNER = "convergence-runner"  # where it is registered, it gives each trial its recorder


class Caller:
    def __init__(self, config: pytest.Config, settings: Callable[[], Settings]) -> None:
        self._settings = settings  # hooks add arms during collection
        self._loop = EventLoop()
        self._awaits_fixtures = False
        config.add_cleanup(self._loop.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Function) -> None:
        slot = item.stash.get(SLOT, None)
        self._awaits_fixtures = slot is not None and not _has_async_plugin(item)
        if slot is None:
            return
        if not self._awaits_fixtures and inspect.iscoroutinefunction(item.obj):
            item.obj = _checking_returned(item.obj)
        if not item.config.pluginmanager.has_plugin(RUNNER):
            item.stash[RECORDER] = TrialRecorder(slot.key, self._settings())
        # pytest sets up no fixture whose value is already there, which saves a fifth of its work.
        item.funcargs.update(arm=slot.arm, trial=item.stash[RECORDER])
        if "seed" not in private.params_of(slot.template.item):
            item.funcargs["seed"] = slot.seed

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
        if inspect.isasyncgen(result) or inspect.isgenerator(result):
            raise TypeError("The eval yields, so its body never ran. Remove the `yield`.")
        _check_returned(result)
        return True


def _check_returned(result: object) -> None:
    """pytest only warns, and every trial would pass whatever its answer."""
    __tracebackhide__ = True
    if type(result).__name__ in ("bool", "bool_"):
        raise TypeError("The eval returned a boolean, which decides nothing. Use `assert`.")
    if isinstance(result, Number):
        raise TypeError("The eval returned a number, which is lost. Use `trial.record(score=...)`.")


def _checking_returned(function: Callable[..., Any]) -> Callable[..., Any]:
    """For pytest-asyncio and anyio, which drop what an eval returns."""

    @wraps(function)
    async def checked(**arguments: Any) -> None:
        __tracebackhide__ = True
        _check_returned(await function(**arguments))

    return checked


def _has_async_plugin(item: pytest.Item) -> bool:
    by_anyio = "anyio_backend" in getattr(item, "fixturenames", ())
    return by_anyio or type(item).__module__.startswith("pytest_asyncio")
