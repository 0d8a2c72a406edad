"""One task that moved far, and where its fresh seeds leave it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from statistics import fmean
from typing import Literal

from pytest_convergence.gate.confirmation.evidence import (
    ANY_BREAK,
    TOTAL_BREAK,
    Count,
    gap_evidence,
)
from pytest_convergence.gate.confirmation.fresh import MOST_LOST, FreshPair
from pytest_convergence.gate.pairs import Measured

SUSPECT_MOVE = 2 / 3 - 1e-9  # of the range

# "stuck": it has not come back, but no affordable number of seeds could confirm it.
State = Literal["open", "confirmed", "cleared", "stuck", "lost"]

_LASTING_MOVE = 0.5 - 1e-9
_FEWEST_SEEDS = 7  # before a task is left as stuck
_FEWEST_SEEDS_TO_OFFSET = 12  # for one that rose above a baseline, since it may offset a break
_MOST_SEEDS = 20
_MOST_SEEDS_WITH_BASELINE = 150


class Suspect:
    """A task that `fell` or rose in the planned trials, which are `measured`.

    A trial succeeds in the better half of the metric's range. For a task that rose, the other half
    counts, so that one test serves both.
    """

    def __init__(
        self,
        task: int,
        measured: Measured,
        fresh: Sequence[FreshPair],
        *,
        fell: bool,
        baseline: bool,
        needed: float,
    ) -> None:
        self.task, self.fell, self._baseline, self._needed = task, fell, baseline, needed
        metric, own = measured.metric, slice(*measured.pairs.task.searchsorted([task, task + 1]))
        before, after = measured.control[own].tolist(), measured.candidate[own].tolist()
        middle = fmean(metric.bounds or (0, 1))

        def good(value: float) -> bool:
            return metric.sign * (value - middle) > 0

        def counted(values: Sequence[float]) -> Count:
            return Count(sum(good(value) == fell for value in values), len(values))

        known = [pair for pair in fresh if pair.known]
        informative = [pair for pair in known if pair.informative]
        self.seeds, self.lost = len(informative), len(fresh) - len(informative)
        self.differences = [(p.seed, good(p.candidate) - good(p.control)) for p in known]
        # Counts are the control's, then the candidate's. The planned trials picked the suspect, so
        # the test uses them only for want of others. All that were seen may clear it.
        self._tested = (
            counted(before if baseline else [pair.control for pair in known]),
            counted([pair.candidate for pair in known]),
        )
        self._seen = (
            counted(before + [pair.control for pair in informative if not baseline]),
            counted(after + [pair.candidate for pair in informative]),
        )
        self.evidence = self._evidence_after(0, 0)
        self.state = self._state_after(0, 0)

    def seeds_wanted(self) -> int:
        """The fewest further seeds that are likely to settle it. They can all run at once."""
        return next(
            seeds
            for seeds in count(1)
            if self._state_after(seeds, 0) != "open" or self._state_after(seeds, seeds) != "open"
        )

    def _state_after(self, seeds: int, recoveries: int) -> State:
        """Had it so many more seeds, on all of which but the `recoveries` the move repeated."""
        if self._evidence_after(seeds, recoveries) >= self._needed:
            return "confirmed"
        done = self.seeds + seeds
        control, candidate = self._extended(self._seen, seeds, recoveries)
        # Against a baseline only a near total break can be confirmed, so less is not pursued.
        lasting = SUSPECT_MOVE if self._baseline else _LASTING_MOVE
        if done and control.rate - candidate.rate < lasting:
            return "cleared"
        if self.lost >= MOST_LOST and self.lost > done:
            return "lost"
        left = max(0, (_MOST_SEEDS_WITH_BASELINE if self._baseline else _MOST_SEEDS) - done)
        fewest = _FEWEST_SEEDS_TO_OFFSET if self._baseline and not self.fell else _FEWEST_SEEDS
        if done >= fewest and self._evidence_after(seeds + left, recoveries) < self._needed:
            return "stuck"
        return "open"

    def _evidence_after(self, seeds: int, recoveries: int) -> float:
        prior = TOTAL_BREAK if self._baseline else ANY_BREAK
        return gap_evidence(*self._extended(self._tested, seeds, recoveries), prior)

    def _extended(
        self, counts: tuple[Count, Count], seeds: int, recoveries: int
    ) -> tuple[Count, Count]:
        control = counts[0] if self._baseline else counts[0].plus(seeds, seeds)
        return control, counts[1].plus(recoveries, seeds)
