"""The evidence for promoting each candidate: on which tasks it rests, and at what level."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pytest_convergence.gate import integrity, levels
from pytest_convergence.gate.estimates import estimate
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import Finding, HeldOut
from pytest_convergence.model.run import HoldoutBudget, Run
from pytest_convergence.stats.multiple import expected_best, holm
from pytest_convergence.stats.signflip import fewest_units


@dataclass(frozen=True)
class Evidence:
    """The primary metric on the tasks that decide."""

    measured: Measured
    pairs: Pairs
    alpha: float  # the one-sided level that this candidate had to reach
    better: bool
    withheld: Finding | None = None  # why the held-out tasks were not looked at
    looks_left: int | None = None  # after this run, if it could take any


def holdout_budget(table: TrialTable, run: Run) -> HoldoutBudget:
    """Without a history, a run counts as the first to look."""
    return run.ladder or HoldoutBudget(looks_allowed=table.settings.looks)


def weigh(table: TrialTable, pairs: Mapping[str, Pairs], run: Run) -> dict[str, Evidence]:
    promoting = table.settings.gate == "promote"
    if not table.heldout.any() and not (promoting and table.settings.holdout):
        return _corrected(table, pairs)
    if not promoting:
        return _corrected(table, {name: each.heldout() for name, each in pairs.items()})

    # Every look takes an equal share of one budget, whichever run it falls in.
    budget = holdout_budget(table, run)
    primary = table.metrics[table.primary]
    alpha = levels.per_look(budget.looks_allowed)
    left = budget.looks_allowed - budget.looks_used
    visible = {name: each.visible().measured(primary) for name, each in pairs.items()}
    evidence = {}
    for name in sorted(pairs, key=lambda name: p_better(visible[name])):
        hidden, free = pairs[name].heldout(), name in budget.seen
        withheld = _why_not_look(name, visible[name], hidden, run, alpha)
        if not withheld and not free and left <= 0:
            withheld = _no_look("spent")
        if withheld:
            shown = pairs[name].visible()
            evidence[name] = Evidence(visible[name], shown, levels.EARNS_A_LOOK, False, withheld)
        else:
            left -= not free
            measured = hidden.measured(primary)
            evidence[name] = Evidence(measured, hidden, alpha, p_better(measured) <= alpha)
    return {name: replace(each, looks_left=max(0, left)) for name, each in evidence.items()}


def concealed(evidence: Evidence, pairs: Pairs, run: Run) -> Evidence:
    """What to show of a candidate that passed a gate other than `promote`.

    Its held-out figures would be an uncounted look, with which to pick the luckiest of many.
    """
    table = pairs.table
    if run.ladder is None or table.settings.gate == "promote" or not table.heldout.any():
        return evidence
    visible = pairs.visible()
    measured = visible.measured(table.metrics[table.primary])
    better = p_better(measured) <= evidence.alpha
    return Evidence(measured, visible, evidence.alpha, better, _no_look("not_promoting"))


def describe_heldout(pairs: Pairs, evidence: Evidence, run: Run) -> HeldOut | None:
    table = pairs.table
    if not table.heldout.any() and not evidence.withheld:
        return None
    primary = table.metrics[table.primary]
    promoting = table.settings.gate == "promote"
    seen = pairs.visible().measured(primary)
    visible = estimate(seen, primary)
    hidden = None if evidence.withheld else estimate(evidence.measured, primary)
    gap = None
    if hidden and hidden.delta is not None and visible.delta is not None:
        gap = round(primary.sign * (visible.delta - hidden.delta), 12)

    tried = len(run.arms) - 1 + (run.ladder.candidates_tried if run.ladder else 0)
    sums, sizes = seen.by_unit
    optimism = None
    if promoting and tried > 1 and len(sums) > 1:
        error = float(sums.std(ddof=1) / sizes.mean()) / math.sqrt(len(sums))
        optimism = expected_best(tried) * error
    left = None
    if run.ladder:
        unspent = run.ladder.looks_allowed - run.ladder.looks_used
        left = unspent if evidence.looks_left is None else evidence.looks_left
    return HeldOut(
        visible=visible,
        heldout=hidden,
        tasks=int(table.heldout.sum()),
        gap=gap,
        looked=promoting and not evidence.withheld,
        looks_left=left,
        optimism=optimism,
        findings=(evidence.withheld,) if evidence.withheld else (),
    )


def holm_levels(p_values: Mapping[str, float], alpha: float) -> dict[str, float]:
    """For each candidate, the level that Holm's method holds it to."""
    ranked = sorted(p_values, key=p_values.__getitem__)
    found = sum(p <= alpha for p in holm([p_values[name] for name in ranked]))
    return {name: alpha / (len(ranked) - min(rank, found)) for rank, name in enumerate(ranked)}


def p_better(measured: Measured) -> float:
    table = measured.pairs.table
    return measured.promotion_test.toward(table.metrics[table.primary].sign)


def _no_look(why: str, count: int = 0) -> Finding:
    return Finding(kind="no_look", fails=False, detail=why, count=count)


def _why_not_look(
    name: str, visible: Measured, hidden: Pairs, run: Run, alpha: float
) -> Finding | None:
    """A look is spent only where it could end in a promotion."""
    table = hidden.table
    if p_better(visible) > levels.EARNS_A_LOOK:
        return _no_look("not_earned")
    if (
        run.promotion_veto
        or run.failures
        or any(integrity.out_of_budget(run))
        or any(integrity.run_problems(table, run))
        or any(integrity.arm_problems(table, name))
    ):
        return _no_look("cannot_promote")
    units = table.unit[hidden.task]
    if table.settings.scope == "suite":
        units = np.column_stack([units, table.seed[hidden.control]])
    if len(np.unique(units, axis=0)) < fewest_units(alpha):
        return _no_look("too_few", fewest_units(alpha))
    return None


def _corrected(table: TrialTable, pairs: Mapping[str, Pairs]) -> dict[str, Evidence]:
    measured = {name: each.measured(table.metrics[table.primary]) for name, each in pairs.items()}
    p_values = {name: p_better(each) for name, each in measured.items()}
    return {
        name: Evidence(measured[name], pairs[name], level, p_values[name] <= level)
        for name, level in holm_levels(p_values, levels.PROMOTION).items()
    }
