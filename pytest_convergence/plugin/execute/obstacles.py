"""Which evals cannot share a process with other running trials."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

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


def obstacle(item: pytest.Function) -> str | None:
    """What keeps this eval's trials from overlapping, as a noun phrase."""
    return next(_obstacles(item), None)


def hint_option(items: Iterable[pytest.Item], trials: int) -> str:
    """The option to suggest to a run that mostly waited."""
    evals = {item.stash[SLOT].template.item: item for item in items if SLOT in item.stash}
    if any(isinstance(item, pytest.Function) and obstacle(item) for item in evals.values()):
        return f"--jobs {min(trials, 16)}"
    return f"--overlap {min(trials, 32)}"


def _obstacles(item: pytest.Function) -> Iterator[str]:
    for fixture in private.fixtures_of(item):
        if fixture.scope != "function":
            if "seed" in fixture.argnames:
                yield f"the fixture `{fixture.argname}`, which outlives a trial and takes `seed`"
        elif fixture.argname in _FIXTURES and not _is_the_projects(fixture.func):
            yield f"the fixture `{fixture.argname}`"
        elif _is_the_projects(fixture.func) and (call := _call_in(fixture.func)):
            yield f"`{call}` in the fixture `{fixture.argname}`"
    yield from (f"the mark `{name}`" for name in _MARKS if item.get_closest_marker(name))
    if hasattr(item.function, "patchings"):
        yield "`mock.patch`"
    if call := _call_in(item.function):
        yield f"`{call}`"
    if "trio" in str(private.params_of(item).get("anyio_backend")):
        yield "trio"


def _is_the_projects(function: object) -> bool:
    """A plugin's autouse fixture may hold code that it runs only under a mark."""
    return not any(
        "site-packages" in Path(code.co_filename).parts or "dist-packages" in code.co_filename
        for code in _code_of(function)
    )


def _call_in(function: object) -> str | None:
    return next((n for code in _code_of(function) for n in code.co_names if n in _CALLS), None)


def _code_of(function: object) -> list[CodeType]:
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    return [code] if code else []
