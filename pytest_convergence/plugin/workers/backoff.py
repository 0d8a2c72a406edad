"""A worker whose set-up failed errors at once on every trial, and would empty the queue."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

_GROWTH = 4


class Backoff:
    """After errors in a row, a worker sits out ever more trials, so long as another is sound."""

    def __init__(self) -> None:
        self._ended = 0
        self._errors: dict[Hashable, tuple[int, int]] = {}  # how many in a row, and the last's time

    def note(self, worker: Hashable, *, errored: bool) -> None:
        self._ended += 1
        in_a_row, _ = self._errors.pop(worker, (0, 0))
        if errored:
            self._errors[worker] = in_a_row + 1, self._ended

    def is_resting(self, worker: Hashable, peers: Iterable[Hashable]) -> bool:
        in_a_row, last = self._errors.get(worker, (0, 0))
        due = in_a_row > 1 and self._ended < last + _GROWTH ** (in_a_row - 1)
        return due and any(peer not in self._errors for peer in peers)
