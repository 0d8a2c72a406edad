"""What serves `arm`, `seed`, `task` and `trial`.

Only evals see these under those names, so other tests keep any fixture of theirs that is so named.
"""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import Any

import pytest

from pytest_convergence.plugin import RECORDER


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


_convergence_arm = _parameter("function")
_convergence_seed = _parameter("function")
_convergence_arm_wide = _parameter("session")
_convergence_seed_wide = _parameter("session")


@pytest.fixture
def _convergence_task(request: pytest.FixtureRequest) -> Any:
    # A copy, or what one arm adds to a list in the entry would reach the other.
    return copy.deepcopy(request.param)


@pytest.fixture
def _convergence_trial(request: pytest.FixtureRequest) -> Any:
    return request.node.stash[RECORDER]
