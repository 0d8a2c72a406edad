"""The fields of trials as arrays, in the order in which the trials came."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.rows import batches
from pytest_convergence.model.trials import Trial
from pytest_convergence.stats import Ints

_TYPES: dict[str, Any] = {
    "task": np.intp,
    "arm": np.int16,
    "seed": np.int64,
    "outcome": np.int8,
    "slice": np.int32,
    "replayed": bool,
    "retries": bool,
    **dict.fromkeys(FIELD_METRICS, float),
}


class Columns:
    """Names become numbers, and None becomes NaN. Each column is handed over once."""

    def __init__(
        self, trials: Sequence[Trial], arms: Mapping[str, int], outcomes: Sequence[str]
    ) -> None:
        self._tasks: dict[str, int] = defaultdict(count().__next__)
        self.slices: dict[tuple[str, ...], int] = defaultdict(count().__next__)
        codes: dict[str, Mapping[Any, int]] = {
            "task": self._tasks,
            "arm": arms,
            "outcome": {name: code for code, name in enumerate(outcomes)},
            "slice": self.slices,
        }
        self._arrays = {name: np.empty(len(trials), kind) for name, kind in _TYPES.items()}
        # Batch by batch, since fetching a trial from memory costs more than reading its fields.
        end = 0
        for batch in batches(trials):
            start, end = end, end + len(batch)
            for name, array in self._arrays.items():
                values = map(attrgetter(name), batch)
                values = map(codes[name].__getitem__, values) if name in codes else values
                array[start:end] = np.fromiter(values, array.dtype, len(batch))

    def pop(self, name: str) -> NDArray[Any]:
        return self._arrays.pop(name)

    def numbered_tasks(self) -> tuple[list[str], Ints]:
        """The tasks in order of name, and each trial's place among them."""
        names = np.fromiter(self._tasks, object, len(self._tasks))
        order = np.argsort(names, kind="stable")
        return names[order].tolist(), np.argsort(order)[self.pop("task")]
