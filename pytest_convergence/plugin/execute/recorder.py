"""The `trial` fixture: what an eval is told, and what it records."""

from __future__ import annotations

import random
from functools import cached_property
from typing import Any, NoReturn

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import check_recorded
from pytest_convergence.model.settings import Settings, check_range
from pytest_convergence.model.trials import TrialKey

ADDED_UP = ("cost_usd", "tokens")


class TrialRecorder:
    """One task, in one arm, with one seed. `params` holds the arm's settings."""

    def __init__(self, key: TrialKey, settings: Settings) -> None:
        self.task, self.arm, self.seed = key
        self.params: dict[str, Any] = _copied(settings.arms.get(key.arm) or {})
        self.recorded: dict[str, Any] = {}
        self._settings = settings

    def __repr__(self) -> str:
        return f"<trial of {self.task} in {self.arm!r} with seed {self.seed}>"

    @cached_property
    def rng(self) -> random.Random:
        """Randomness drawn from the task and the seed, so that every arm gets the same."""
        return random.Random(f"{self.task}\0{self.seed}")

    def record(self, **values: Any) -> None:
        """Record what the trial produced, such as `output`, `score`, `cost_usd` or `tokens`.

        Cost and tokens add up over calls; of anything else the last value counts. `None` records
        nothing. Any other name is a metric of your own, and takes a number or a boolean.
        """
        __tracebackhide__ = True
        try:
            checked = check_recorded(values)
            for name in ADDED_UP:
                if name in checked:
                    checked[name] += self.recorded.get(name, 0)
            for name, value in checked.items():
                if name == "scores":
                    for score in value:
                        check_range("score", score, self._settings)
                elif isinstance(value, int | float):
                    check_range(name, value, self._settings)
        except InputError as error:
            raise InputError(f"trial.record: {error}") from None
        if checked.get("scores"):
            self.recorded.pop("score", None)
        self.recorded.update(checked)

    def void(self, reason: str) -> NoReturn:
        """End the trial as saying nothing about the arm. Its pair is left out."""
        __tracebackhide__ = True
        pytest.skip(str(reason))


def _copied(value: Any) -> Any:
    """No trial may change the next one's params. Clients and other objects stay shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value
