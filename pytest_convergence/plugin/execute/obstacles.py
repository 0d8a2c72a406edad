"""Which evals cannot share a process with other running trials."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.slots import SLOT

# Each changes something of the whole process for the length of one test.
_FIXTURES = frozenset(
    {
        *("monkeypatch", "recwarn", "subtests", "caplog", "pytester", "testdir"),
        *("capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys"),
        *("mocker", "freezer", "time_machine", "fs", "benchmark", "event_loop", "check"),
        *("httpx_mock", "respx_mock", "requests_mock", "responses", "db", "transactional_db"),
    }
)
_MARKS = ("filterwarnings", "vcr", "block_network", "freeze_time", "django_db", "forked")
_CALLS = frozenset(
    {
        *("patch", "MonkeyPatch", "chdir", "freeze_time", "use_cassette"),
        *("warns", "catch_warnings", "redirect_stdout", "redirect_stderr", "getfixturevalue"),
    }
)


def obstacles_by_task(items: Iterable[pytest.Item]) -> dict[str, str]:
    """What keeps a task's trials from overlapping, as a noun phrase, for each that has any."""
    evals: dict[str, Any] = {i.stash[SLOT].template.task.name: i for i in items if SLOT in i.stash}
    return {task: found for task, item in evals.items() if (found := next(_obstacles(item), None))}


def _obstacles(item: pytest.Function) -> Iterator[str]:
    for fixture in private.fixtures_of(item):
        if fixture.scope != "function":
            if "seed" in fixture.argnames:
                yield f"the fixture `{fixture.argname}`, which outlives a trial and takes `seed`"
        elif _is_installed(fixture.func):  # if autouse, it may patch only under a mark
            if fixture.argname in _FIXTURES:
                yield f"the fixture `{fixture.argname}`"
        elif call := _call_in(fixture.func):
            yield f"`{call}` in the fixture `{fixture.argname}`"
    yield from (f"the mark `{name}`" for name in _MARKS if item.get_closest_marker(name))
    if hasattr(item.function, "patchings"):
        yield "`mock.patch`"
    if call := _call_in(item.function):
        yield f"`{call}`"
    if "trio" in str(private.params_of(item).get("anyio_backend")):
        yield "trio"


def _is_installed(function: Any) -> bool:
    file = getattr(_code_of(function), "co_filename", "")
    return "site-packages" in file or "dist-packages" in file


def _call_in(function: Any) -> str | None:
    return next((n for n in getattr(_code_of(function), "co_names", ()) if n in _CALLS), None)


def _code_of(function: Any) -> object:
    return getattr(inspect.unwrap(function), "__code__", None)
