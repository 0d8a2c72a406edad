"""A fall past `max_drop` in a run too small to test it, and whether it repeats on fresh seeds."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from pytest_convergence.gate.confirmation.fresh import MOST_LOST, FreshPair, value_of
from pytest_convergence.gate.estimates import scale
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import Metric

CLEARING_PAIRS = 50
_CLEARING_SHARE = 0.75  # of `max_drop`: 15 points by default


def past_max_drop(measured: Measured, metric: Metric) -> bool:
    fall = -metric.sign * measured.delta if len(measured.pairs) else 0
    limit = measured.pairs.table.settings.max_drop
    return fall > 0 and fall >= limit * scale(measured, metric) * (1 - 1e-9)


class Fall:
    """Every task is rerun, not only those that fell: the limit is on the whole suite."""

    def __init__(
        self, pairs: Pairs, fresh: Mapping[int, Sequence[FreshPair]], *, watched: bool
    ) -> None:
        self.metric = pairs.table.per_trial
        self._measured = pairs.measured(self.metric)
        self._fresh = fresh
        self.found = watched and past_max_drop(self._measured, self.metric)

    @cached_property
    def _falls(self) -> dict[int, list[float]]:
        """For each task, by how much it fell on each fresh seed."""
        metric = self.metric
        tasks, means, _ = self._measured.by_task
        return {
            task: [
                metric.sign
                * ((value_of(control, metric) if control else mean) - value_of(candidate, metric))
                for control, candidate in self._fresh.get(task, ())
                if FreshPair(control, candidate).measures(metric)
                and not (control and control.outcome == "errored")
            ]
            for task, mean in zip(tasks.tolist(), means.tolist(), strict=True)
        }

    @property
    def pairs(self) -> int:
        return sum(map(len, self._falls.values()))

    @cached_property
    def repeated(self) -> float | None:
        """The fall on fresh seeds; None while there are too few."""
        if not self.found or self.pairs < CLEARING_PAIRS or not all(self._falls.values()):
            return None
        sums = [(math.fsum(falls), len(falls)) for falls in self._falls.values()]
        # Suspects have more seeds than other tasks, so neither weighting is safe by itself.
        by_task = math.fsum(total / seeds for total, seeds in sums) / len(sums)
        return max(by_task, math.fsum(total for total, _ in sums) / self.pairs)

    @property
    def cleared(self) -> bool:
        if self.repeated is None:
            return False
        limit = self._measured.pairs.table.settings.max_drop * scale(self._measured, self.metric)
        return self.repeated < _CLEARING_SHARE * limit * (1 - 1e-9)

    def seeds_wanted(self, room: int) -> dict[int, int]:
        """More seeds for each task, the least rerun first. Empty if it is out of reach."""
        if not self.found or any(
            len(self._fresh.get(task, ())) - len(falls) >= MOST_LOST
            for task, falls in self._falls.items()
        ):
            return {}
        queue = sorted((len(falls), task) for task, falls in self._falls.items())
        missing = max(CLEARING_PAIRS - self.pairs, sum(not seeds for seeds, _ in queue))
        more: Counter[int] = Counter()
        for _ in range(missing if missing <= room else 0):
            seeds, task = queue[0]
            heapq.heapreplace(queue, (seeds + 1, task))
            more[task] += 1
        return more
