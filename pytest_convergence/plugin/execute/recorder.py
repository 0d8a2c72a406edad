"""The `trial` fixture: what an eval is told, what it records, and what its judge does."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NoReturn

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import check_recorded
from pytest_convergence.model.settings import Settings, check_range
from pytest_convergence.model.trials import TrialKey

ADDED_UP = ("cost_usd", "tokens")
_IS_JUDGING: ContextVar[bool] = ContextVar("judging", default=False)
_MAX_CAUSES = 10


class TrialRecorder:
    """One task, in one arm, with one seed. `params` holds the arm's settings."""

    def __init__(self, key: TrialKey, settings: Settings, judge: Judging | None = None) -> None:
        self.task, self.arm, self.seed = key.task, key.arm, key.seed + settings.seed_offset
        self.params: dict[str, Any] = _copied(settings.arms.get(key.arm) or {})
        self.recorded: dict[str, Any] = {}
        self._settings = settings
        self._judge = judge or Judging()
        self._input: Any = None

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
            if _IS_JUDGING.get():
                self._judge.cost_usd += checked.pop("cost_usd", 0)
                checked.pop("tokens", None)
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
        if "input" in checked:
            self._input = values["input"]
        self.recorded.update(checked)

    def judging(self) -> AbstractContextManager[None]:
        """A block whose model calls, cost, time and failures are the judge's, and not the arm's.

        A failed assertion in it is still a miss. Any other failure leaves the trial unmeasured.
        """
        return self._judge.block()

    def given_input(self, default: Any) -> Any:
        """The `input` as it was recorded, before it became text."""
        return default if self._input is None else self._input

    def void(self, reason: str) -> NoReturn:
        """End the trial as saying nothing about the arm. Its pair is left out."""
        __tracebackhide__ = True
        pytest.skip(str(reason))


class Judging:
    """The `trial.judging()` blocks of one attempt. Several may be open at once."""

    def __init__(self, around: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self.seconds = 0.0  # during which any block was open
        self.cost_usd = 0.0  # recorded inside one
        self._around = around
        self._open, self._since = 0, 0.0
        self._errors: list[BaseException] = []
        self._lock = threading.Lock()

    @property
    def was_interrupted(self) -> bool:
        """Whether a block is still open, or its task was cancelled, as after a timeout."""
        return self._open > 0 or any(
            type(e).__name__ == "CancelledError" for e in self._errors[-1:]
        )

    @contextmanager
    def block(self) -> Iterator[None]:
        __tracebackhide__ = True
        token = _IS_JUDGING.set(True)
        try:
            with self.timed(), self._around():
                yield
        except BaseException as error:
            self._errors.append(error)
            raise
        finally:
            _IS_JUDGING.reset(token)

    @contextmanager
    def timed(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def caused(self, error: BaseException | None) -> bool:
        """Whether the error came out of a block, or was raised from one that did."""
        for _ in range(_MAX_CAUSES):
            if error is None:
                break
            members = [m for e in self._errors for m in (e, *getattr(e, "exceptions", ()))]
            if any(error is member for member in members):
                return True
            error = error.__cause__ or error.__context__
        return False

    def _count(self, step: int) -> None:
        with self._lock:
            now = time.perf_counter()
            self.seconds += now - self._since if self._open else 0
            self._open, self._since = self._open + step, now


def _copied(value: Any) -> Any:
    """No trial may change the next one's params. Clients and other objects stay shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value
