"""What a run could detect, and what would decide one that did not. `plan` gives the same."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.estimates import TIE
from pytest_convergence.gate.power import sizing
from pytest_convergence.gate.power.sizing import POWER, Goal
from pytest_convergence.gate.power.suite import SuiteModel, fit_suite
from pytest_convergence.model.result import Finding

_MOST_SEEDS = 20


@dataclass(frozen=True)
class Adviser:
    contrast: Contrast

    @cached_property
    def _suite(self) -> SuiteModel | None:
        return fit_suite(self.contrast.pairs)

    @cached_property
    def detectable(self) -> float | None:
        return sizing.smallest_change(self._suite, "gain", POWER) if self._suite else None

    @property
    def advice(self) -> Finding:
        """How many more tasks (`count`) or seeds in all (`total`) show the gain `observed`."""
        contrast, suite = self.contrast, self._suite
        found = Finding(kind="advice", arm=contrast.arm, fails=False, rate=contrast.primary.rate)
        if not suite or not len(contrast.evidence.measured.pairs):
            return found
        seen = contrast.evidence.measured.gain
        gain = seen or min(TIE * suite.scale, suite.largest_gain)
        goal: Goal = "fall" if gain < 0 else "gain"
        change = min(abs(gain), sizing.largest_change(suite, goal))
        if change <= 0:
            return replace(found, detail="no_room" if goal == "gain" else "")
        tasks = sizing.tasks_needed(suite, goal, change, POWER)
        more = _rounded(max(tasks - suite.tasks, 1)) if tasks else 0
        if not seen:
            return replace(found, observed=gain, count=more, detail="no_change")

        # Seeds are units of the suite test, which decides a fall, and under `scope: suite` a gain.
        by_pair = goal == "fall" or contrast.settings.scope == "suite"
        agree = not (by_pair or suite.difference.between_seeds) or all(
            map(contrast.table.repeats_itself, contrast.pairs.arms)
        )
        repeated, seeds = suite.seeds > 1 and suite.seeds_are_units, None
        if repeated and not agree and not contrast.run.baseline:
            seeds = sizing.seeds_needed(suite, goal, change, POWER, _MOST_SEEDS)
        return replace(
            found,
            observed=gain,
            count=more,
            total=max(seeds, suite.seeds + 1) if seeds else 0,
            detail="seeds_agree" if repeated and agree else "",
        )


def _rounded(count: int) -> int:
    """Up, to two significant digits: an estimate should not look exact."""
    step: int = 10 ** max(0, len(str(count)) - 2)
    return -(-count // step) * step
