"""A trial's judge: its time and its failures, which are not the arm's, and what it prefers."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.text import quoted

_INSIDE: ContextVar[bool] = ContextVar("judging", default=False)
_SHARE_OF_FIRST = {"first": 1.0, "tie": 0.5, "second": 0.0}
_MAX_CAUSES = 10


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
    def is_current(self) -> bool:
        """Whether the calling thread or task is inside a block."""
        return _INSIDE.get()

    @property
    def was_interrupted(self) -> bool:
        """Whether a block is still open, or its task was cancelled, as after a timeout."""
        return self._open > 0 or any(
            type(e).__name__ == "CancelledError" for e in self._errors[-1:]
        )

    @contextmanager
    def block(self) -> Iterator[None]:
        __tracebackhide__ = True
        token = _INSIDE.set(True)
        try:
            with self.timed(), self._around():
                yield
        except BaseException as error:
            self._errors.append(error)
            raise
        finally:
            _INSIDE.reset(token)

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


def preference(ask: Callable[[str, str], Any], own: str, rival: str) -> tuple[float, bool]:
    """1 for a win, 0.5 for a tie and 0 for a loss, and whether the order changed the choice."""
    if own == rival:
        return 0.5, False
    shown_first, shown_second = _share(ask(own, rival)), 1 - _share(ask(rival, own))
    return (shown_first, False) if shown_first == shown_second else (0.5, True)


def _share(choice: object) -> float:
    for word, share in _SHARE_OF_FIRST.items():
        if choice == word:
            return share
    raise InputError(
        f'The `prefer` function returned {quoted(choice)}. Return "first", "second" or "tie".'
    )
