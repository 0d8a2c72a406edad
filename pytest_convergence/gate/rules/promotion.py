"""The rule of `--gate promote`: the candidate must be shown to be better."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import NormalDist

from pytest_convergence.gate import account, levels
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.findings import about_change, about_tasks
from pytest_convergence.gate.forecast import HOPELESS, UNKNOWN, Clearance, Forecaster, Size
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.promotion import holdout_budget
from pytest_convergence.gate.recheck import to_recheck
from pytest_convergence.gate.rules.base import Rule, in_worst_case, is_gated
from pytest_convergence.model.result import Finding

# The chance of a promotion below which a candidate is given up, halfway through the plan. It is
# less near the start, where even a large gain can look poor, and near the end, with little to save.
_FUTILE = 0.0625


class Promotion(Rule):
    kind = "promotion"
    level = levels.PROMOTION

    def applies(self, arm: ArmData) -> bool:
        return arm.settings.gate == "promote" and is_gated(arm)

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        evidence, measured, run = contrast.evidence, contrast.evidence.measured, contrast.run
        if run.promotion_veto:
            yield Finding(kind="vetoed", detail=run.promotion_veto)
            return
        if contrast.worse or not evidence.better:
            p_value, level = measured.promotion_test.p_value, 2 * evidence.alpha
            yield about_change("not_better", measured, p_value=p_value, level=level, tasks=())
            return
        floor = contrast.settings.min_sigma * measured.noise_floor
        if measured.gain <= floor:
            yield about_change("within_noise", measured, threshold=floor, tasks=())
            return
        if lacking := account.worst_case(contrast.pairs, run, promoting=True):
            pairs = lacking.pairs.heldout() if contrast.table.heldout.any() else lacking.pairs
            worst = pairs.primary
            if worst.p_better > evidence.alpha or worst.gain <= floor:
                yield in_worst_case(about_change("not_better", worst), lacking)
                return
        if run.source != "compare" and len(tasks := to_recheck(contrast)):
            yield about_tasks("not_rechecked", contrast.table, tasks)

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        if ahead.contrast.settings.gate == "promote":
            yield self._clearance(ahead)

    def doomed(self, ahead: Forecaster) -> bool:
        if not 0 < ahead.done < 1:
            return False
        bar = NormalDist().inv_cdf(_FUTILE * 4 * ahead.done * (1 - ahead.done))
        return any(each.high < bar for each in self.forecast(ahead))

    def _clearance(self, ahead: Forecaster) -> Clearance:
        contrast, population = ahead.contrast, ahead.population
        if contrast.run.promotion_veto:
            return HOPELESS
        lacking = account.worst_case(contrast.pairs, contrast.run, promoting=True)
        pairs = lacking.pairs if lacking else contrast.pairs
        if not population.heldout.tasks:
            strict = self.level / contrast.candidates
            lenient = self.level / (contrast.candidates - ahead.rivals)
            return _gain(ahead, pairs, population.whole, strict, lenient)
        budget = holdout_budget(contrast.table, contrast.run)
        if budget.looks_used >= budget.looks_allowed:
            return HOPELESS
        gains = ahead.changes(pairs.visible(), pairs.table.primary_metric, population.visible)
        visible = gains.gain(levels.EARNS_A_LOOK, by_pair=contrast.settings.scope == "suite")
        if contrast.evidence.withheld or not contrast.table.heldout.any():
            # No look is being spent, so the held-out results must not steer the run either.
            return Clearance(-math.inf, visible.high)
        alpha = contrast.evidence.alpha
        hidden = _gain(ahead, pairs.heldout(), population.heldout, alpha, alpha)
        return Clearance(min(visible.low, hidden.low), min(visible.high, hidden.high))


def _gain(ahead: Forecaster, pairs: Pairs, size: Size, strict: float, lenient: float) -> Clearance:
    measured, primary, settings = pairs.primary, pairs.table.primary_metric, pairs.table.settings
    if not len(measured.pairs):
        return UNKNOWN
    gains, by_pair = ahead.changes(pairs, primary, size), settings.scope == "suite"
    shrunk = math.sqrt(len(measured.by_unit[0]) / size.units)
    floor = settings.min_sigma * measured.noise_floor * shrunk * size.tasks
    # The spread of the control's task means falls as they gain seeds; a rate's floor does not.
    seeded = 1 if primary.rate else len(pairs) / len(measured.by_task[0]) / settings.seeds
    return Clearance(
        gains.gain(strict, by_pair=by_pair, floor=floor).low,
        gains.gain(lenient, by_pair=by_pair, floor=floor * math.sqrt(seeded)).high,
    )
