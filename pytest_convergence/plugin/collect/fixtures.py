"""What serves `arm`, `seed`, `task` and `trial`.

Only evals see these under those names, so other tests keep any fixture of theirs that is so named.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection
from typing import Any

import pytest

from pytest_convergence.plugin import RECORDER
from pytest_convergence.plugin.collect.slots import SLOT


def providers(names: Collection[str], wide: Collection[str]) -> dict[str, str]:
    """The fixture behind each name. Those in `wide` are asked for by fixtures of a wider scope."""
    return {
        name: f"_convergence_{name}" + ("_wide" if name in wide and name in ("arm", "seed") else "")
        for name in names
    }


def _parameter(scope: Any) -> Any:
    @pytest.fixture(scope=scope)
    def serve(request: pytest.FixtureRequest) -> Any:
        return request.param

    return serve


_convergence_task = _parameter("function")
_convergence_arm = _parameter("function")
_convergence_seed = _parameter("function")
_convergence_arm_wide = _parameter("session")
_convergence_seed_wide = _parameter("session")


@pytest.fixture
def _convergence_trial(request: pytest.FixtureRequest) -> Any:
    return request.node.stash[RECORDER]


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> None:
    """Or what one trial adds to a task's list of messages would reach the other arms and seeds."""
    if hasattr(request, "param") and request.scope == "function" and SLOT in request.node.stash:
        request.param = _copied(request.param, {})


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """A deep copy of plain data. Clients, models and other objects stay shared."""
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is tuple:
        return tuple(_copied(each, copies) for each in value)
    if not isinstance(value, list | dict | set) and not _is_record(value):
        return value
    own = copies[id(value)] = copy.copy(value)
    if isinstance(own, list):
        own[:] = [_copied(each, copies) for each in value]
    elif not isinstance(own, set):
        fields = own if isinstance(own, dict) else vars(own)
        for name, each in list(fields.items()):
            if (new := _copied(each, copies)) is not each:
                fields[name] = new
    return own


def _is_record(value: Any) -> bool:
    """A dataclass that compares by value, or a pydantic model."""
    kind: Any = type(value)
    is_data = dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")
    return is_data and hasattr(value, "__dict__") and kind.__eq__ is not object.__eq__
