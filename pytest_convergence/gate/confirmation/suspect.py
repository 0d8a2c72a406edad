"""One task that moved far, and where its fresh seeds leave it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pytest_convergence.gate.confirmation.evidence import (
    ANY_BREAK,
    TOTAL_BREAK,
    Count,
    gap_evidence,
)
from pytest_convergence.gate.confirmation.fresh import MOST_LOST

SUSPECT_MOVE = 2 / 3 - 1e-9

# "stuck": it has not come back, but no affordable number of seeds could confirm it.
State = Literal["open", "confirmed", "cleared", "stuck", "lost"]

_LASTING_MOVE = 0.5 - 1e-9
_FEWEST_SEEDS = 7  # before a task is left as stuck
_MOST_SEEDS = 20
_MOST_SEEDS_ALONE = 150


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """Counts are the control's, then the candidate's. For a task that rose, misses are counted."""

    task: int
    fell: bool
    alone: bool  # the control is a baseline, so only the candidate is rerun
    needed: float  # the evidence that confirms it
    tested: tuple[Count, Count]  # what the test may use
    seen: tuple[Count, Count]  # with the plan's trials: this only ever ends the rerunning
    seeds: int = 0  # fresh ones that told something
    lost: int = 0
    differences: tuple[tuple[int, int], ...] = ()  # for each fresh seed, candidate minus control

    @property
    def evidence(self) -> float:
        return gap_evidence(*self.tested, TOTAL_BREAK if self.alone else ANY_BREAK)

    @cached_property
    def state(self) -> State:
        if self.evidence >= self.needed:
            return "confirmed"
        # Against a baseline only a near total break can be confirmed, so less is not pursued.
        lasting = SUSPECT_MOVE if self.alone else _LASTING_MOVE
        if self.seeds and self.seen[0].rate - self.seen[1].rate < lasting:
            return "cleared"
        if self.lost >= MOST_LOST and self.lost > self.seeds:
            return "lost"
        left = max(0, (_MOST_SEEDS_ALONE if self.alone else _MOST_SEEDS) - self.seeds)
        if self.seeds >= _FEWEST_SEEDS and self._after(left, moved=True).evidence < self.needed:
            return "stuck"
        return "open"

    def seeds_wanted(self) -> int:
        """The fewest further seeds that are likely to settle it. They can all run at once."""
        count = 1
        while all(self._after(count, moved=moved).state == "open" for moved in (True, False)):
            count += 1
        return count

    def _after(self, seeds: int, *, moved: bool) -> Suspect:
        """As it would stand if the move repeated on all of these seeds, or on none."""
        control = 0 if self.alone else seeds

        def extended(counts: tuple[Count, Count]) -> tuple[Count, Count]:
            return counts[0].plus(control, control), counts[1].plus(0 if moved else seeds, seeds)

        return replace(
            self, tested=extended(self.tested), seen=extended(self.seen), seeds=self.seeds + seeds
        )
