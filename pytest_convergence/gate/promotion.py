"""The evidence for promoting each candidate: on which tasks it rests, and at what level."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate import integrity, levels
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import Finding
from pytest_convergence.model.run import HoldoutBudget, Run
from pytest_convergence.stats.multiple import holm
from pytest_convergence.stats.signflip import fewest_units


class Evidence(NamedTuple):
    """The primary metric on the tasks that decide."""

    measured: Measured
    alpha: float  # the one-sided level that this candidate had to reach
    better: bool
    withheld: Finding | None = None  # why the held-out tasks were not looked at
    looks_left: int | None = None  # after this run, if it could take any


def holdout_budget(table: TrialTable, run: Run) -> HoldoutBudget:
    """Without a history, a run counts as the first to look."""
    return run.ladder or HoldoutBudget(looks_allowed=table.settings.looks)


def weigh(table: TrialTable, pairs: Mapping[str, Pairs], run: Run) -> dict[str, Evidence]:
    hiding = table.heldout.any()
    if table.settings.gate == "promote" and (hiding or table.settings.holdout):
        return _within_the_looks(table, pairs, run)
    measured = {name: (each.heldout() if hiding else each).primary for name, each in pairs.items()}
    alpha = holm_levels({name: each.p_better for name, each in measured.items()}, levels.PROMOTION)
    return {
        name: Evidence(each, alpha[name], each.p_better <= alpha[name])
        for name, each in measured.items()
    }


def _within_the_looks(
    table: TrialTable, pairs: Mapping[str, Pairs], run: Run
) -> dict[str, Evidence]:
    """Every look takes an equal share of one budget, whichever run it falls in."""
    budget = holdout_budget(table, run)
    alpha = levels.per_look(budget.looks_allowed)
    left = budget.looks_allowed - budget.looks_used
    visible = {name: each.visible().primary for name, each in pairs.items()}
    evidence = {}
    for name in sorted(pairs, key=lambda name: visible[name].p_better):
        hidden, free = pairs[name].heldout(), name in budget.seen
        withheld = _why_not_look(visible[name], hidden, run, alpha)
        if not withheld and not free and left <= 0:
            withheld = _no_look("spent")
        if withheld:
            evidence[name] = Evidence(visible[name], levels.EARNS_A_LOOK, False, withheld)
        else:
            left -= not free
            measured = hidden.primary
            evidence[name] = Evidence(measured, alpha, measured.p_better <= alpha)
    return {name: each._replace(looks_left=max(0, left)) for name, each in evidence.items()}


def concealed(evidence: Evidence, pairs: Pairs) -> Evidence:
    """The same question, asked of the visible tasks alone."""
    measured, alpha = pairs.visible().primary, evidence.alpha
    return Evidence(measured, alpha, measured.p_better <= alpha, _no_look("not_promoting"))


def holm_levels(p_values: Mapping[str, float], alpha: float) -> dict[str, float]:
    """For each candidate, the level that Holm's method holds it to."""
    ranked = sorted(p_values, key=p_values.__getitem__)
    found = sum(p <= alpha for p in holm([p_values[name] for name in ranked]))
    return {name: alpha / (len(ranked) - min(rank, found)) for rank, name in enumerate(ranked)}


def _no_look(why: str, count: int = 0) -> Finding:
    return Finding(kind="no_look", fails=False, detail=why, count=count)


def _why_not_look(visible: Measured, hidden: Pairs, run: Run, alpha: float) -> Finding | None:
    """A look is spent only where it could end in a promotion."""
    table = hidden.table
    if visible.p_better > levels.EARNS_A_LOOK:
        return _no_look("not_earned")
    if run.promotion_veto or run.failures or integrity.lone_problems(table, hidden.arms[1], run):
        return _no_look("cannot_promote")
    units = table.unit[hidden.task]
    if table.settings.scope == "suite":
        units = np.column_stack([units, table.seed[hidden.control]])
    if len(np.unique(units, axis=0)) < fewest_units(alpha):
        return _no_look("too_few", fewest_units(alpha))
    return None
