"""A fall past `max_drop` in a run too small to test it, and whether it repeats on fresh seeds."""

from __future__ import annotations

import heapq
from collections import Counter
from itertools import chain
from statistics import fmean

from pytest_convergence.gate.confirmation.fresh import MOST_LOST, FreshPairs
from pytest_convergence.gate.pairs import Measured

_CLEARING_PAIRS = 50
_CLEARING_SHARE = 0.75  # of `max_drop`: 15 points by default


def past_max_drop(measured: Measured) -> bool:
    return len(measured.pairs) > 0 and measured.gain < 0 and -measured.gain >= _limit(measured)


def _limit(measured: Measured) -> float:
    return measured.pairs.table.settings.max_drop * measured.scale * (1 - 1e-9)


class Fall:
    """Every task is rerun, not only those that fell: the limit is on the whole suite."""

    def __init__(self, planned: Measured, fresh: FreshPairs) -> None:
        metric = self.metric = planned.metric
        own = {task: fresh.get(task, []) for task in planned.by_task[0].tolist()}
        self._falls = {
            task: [metric.sign * (p.control - p.candidate) for p in pairs if p.informative]
            for task, pairs in own.items()
        }
        self._lost = any(len(own[task]) - len(self._falls[task]) >= MOST_LOST for task in own)
        falls = self._falls.values()
        self.pairs = sum(map(len, falls))
        self.repeated: float | None = None  # the fall on fresh seeds, once there are enough
        self.cleared = False
        if self.pairs >= _CLEARING_PAIRS and all(falls):
            # Suspects have more seeds than other tasks, so neither weighting is safe by itself.
            self.repeated = max(fmean(map(fmean, falls)), fmean(chain(*falls)))
            self.cleared = self.repeated < _CLEARING_SHARE * _limit(planned)

    def seeds_wanted(self, room: int) -> dict[int, int]:
        """More seeds for each task, the least rerun first. Empty if enough are out of reach."""
        queue = sorted((len(falls), task) for task, falls in self._falls.items())
        missing = max(_CLEARING_PAIRS - self.pairs, sum(not seeds for seeds, _ in queue))
        more: Counter[int] = Counter()
        for _ in range(0 if self._lost or missing > room else missing):
            seeds, task = queue[0]
            heapq.heapreplace(queue, (seeds + 1, task))
            more[task] += 1
        return more
