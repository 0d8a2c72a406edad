"""Which trial an item stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import pytest

from pytest_convergence.model.trials import Task, TrialKey


class Template(NamedTuple):
    """A task, and what it takes to make an item of it."""

    task: Task
    item: pytest.Function
    fixtures: Any
    entry: dict[str, Any] | None
    prefer: Callable[..., Any] | None = None


class Slot(NamedTuple):
    template: Template
    arm: str
    seed: int
    runs_as: str | None = None

    @property
    def given_arm(self) -> str:
        """The arm that the eval sees. Against a commit, both sides run the same one."""
        return self.runs_as or self.arm

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.template.task.name, self.arm, self.seed)


SLOT = pytest.StashKey[Slot]()
