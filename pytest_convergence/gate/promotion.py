"""The evidence for promoting each candidate: on which tasks it rests, and at what level."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pytest_convergence.gate import integrity, levels
from pytest_convergence.gate.estimates import change_text, estimate, floor_of
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import HeldOut
from pytest_convergence.model.run import HoldoutBudget, Run
from pytest_convergence.stats.multiple import expected_best, holm
from pytest_convergence.stats.signflip import fewest_units
from pytest_convergence.text import counted


@dataclass(frozen=True)
class Evidence:
    """The primary metric on the tasks that decide."""

    measured: Measured
    pairs: Pairs
    alpha: float  # the one-sided level that this candidate had to reach
    better: bool
    withheld: str = ""  # why the held-out tasks were not looked at
    looks_left: int | None = None  # after this run, if it could take any


def weigh(table: TrialTable, pairs: Mapping[str, Pairs], run: Run) -> dict[str, Evidence]:
    promoting = table.settings.gate == "promote"
    if not table.heldout.any() and not (promoting and table.settings.holdout):
        return _corrected(table, pairs)
    if table.heldout.any() and not (promoting and run.ladder):
        return _corrected(table, {name: each.heldout() for name, each in pairs.items()})

    # On a ladder every look takes an equal share of one budget, whichever run it falls in.
    ladder = run.ladder or HoldoutBudget(looks_allowed=1)
    primary = table.metrics[table.primary]
    alpha = levels.per_look(ladder.looks_allowed)
    left = ladder.looks_allowed - ladder.looks_used
    visible = {name: each.visible().measured(primary) for name, each in pairs.items()}
    evidence = {}
    for name in sorted(pairs, key=lambda name: _p_better(visible[name])):
        hidden, free = pairs[name].heldout(), name in ladder.seen
        withheld = _why_not_look(name, visible[name], hidden, run, alpha)
        if not withheld and not free and left <= 0:
            withheld = (
                "their looks are spent. Add new tasks until over half of the held-out ones are "
                "new, or, if this eval is unrelated to the earlier runs, set its own `suite`"
            )
        if withheld:
            shown = pairs[name].visible()
            evidence[name] = Evidence(visible[name], shown, levels.EARNS_A_LOOK, False, withheld)
        else:
            left -= not free
            measured = hidden.measured(primary)
            evidence[name] = Evidence(measured, hidden, alpha, _p_better(measured) <= alpha)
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
    withheld = "they passed the gates, and only a run under `promote` shows their figures"
    better = _p_better(measured) <= evidence.alpha
    return Evidence(measured, visible, evidence.alpha, better, withheld)


def objections(evidence: Evidence, run: Run) -> Iterator[str]:
    """Why a candidate that tested better still cannot be promoted."""
    table = evidence.pairs.table
    primary, sigmas = table.metrics[table.primary], table.settings.min_sigma
    floor = sigmas * floor_of(evidence.measured, primary)
    gain = primary.sign * evidence.measured.delta
    if gain <= floor:
        yield (
            f"The gain of {change_text(gain, primary)} is within the noise floor of "
            f"{change_text(floor, primary)}. Add tasks, or lower `min_sigma`."
        )
        return
    strict = _with_losses_as_misses(evidence, run)
    if _p_better(strict) > evidence.alpha or primary.sign * strict.delta <= floor:
        yield (
            "The gain does not hold once the candidate's void and missing trials count as misses "
            f"({change_text(strict.delta, primary, signed=True)}). Fix their cause and run again."
        )


def describe_heldout(
    pairs: Pairs, evidence: Evidence, run: Run, *, candidates: int
) -> HeldOut | None:
    table = pairs.table
    if not table.heldout.any():
        return None
    primary = table.metrics[table.primary]
    promoting = table.settings.gate == "promote"
    seen = pairs.visible().measured(primary)
    visible = estimate(seen, primary)
    hidden = None if evidence.withheld else estimate(evidence.measured, primary)
    tasks = int(table.heldout.sum())
    subject = counted(tasks, "held-out task")

    gap = None
    parts = [] if hidden else [f"No look at the {subject}: {evidence.withheld}."]
    if hidden and hidden.delta is not None:
        parts.append(
            f"On {subject} the change is {change_text(hidden.delta, primary, signed=True)}."
        )
        if visible.delta is not None:
            gap = round(primary.sign * (visible.delta - hidden.delta), 12)
        if gap:
            parts.append(
                f"The gain on the visible tasks is {change_text(abs(gap), primary)} "
                + ("larger; a wide gap is a sign of overfitting." if gap > 0 else "smaller.")
            )

    tried = candidates + (run.ladder.candidates_tried if run.ladder else 0)
    sums, sizes = seen.by_unit
    optimism = None
    if promoting and tried > 1 and len(sums) > 1:
        error = float(sums.std(ddof=1) / sizes.mean()) / math.sqrt(len(sums))
        optimism = expected_best(tried) * error
    if optimism:
        parts.append(
            f"Luck alone gives the best of {tried:,} candidates about "
            f"{change_text(optimism, primary)} on the visible tasks."
        )
    left = None
    if run.ladder:
        unspent = run.ladder.looks_allowed - run.ladder.looks_used
        left = unspent if evidence.looks_left is None else evidence.looks_left
        parts.append(f"Looks left: {left} of {run.ladder.looks_allowed}.")
    return HeldOut(
        visible=visible,
        heldout=hidden,
        tasks=tasks,
        gap=gap,
        looked=promoting and not evidence.withheld,
        looks_left=left,
        optimism=optimism,
        sentence=" ".join(parts),
    )


def holm_levels(p_values: Mapping[str, float], alpha: float) -> dict[str, tuple[float, bool]]:
    """For each candidate, the level that Holm's method holds it to, and whether it is found."""
    ranked = sorted(p_values, key=p_values.__getitem__)
    found = [p <= alpha for p in holm([p_values[name] for name in ranked])]
    return {
        name: (alpha / (len(ranked) - min(rank, sum(found))), found[rank])
        for rank, name in enumerate(ranked)
    }


def _why_not_look(name: str, visible: Measured, hidden: Pairs, run: Run, alpha: float) -> str:
    """A look is spent only where it could end in a promotion."""
    table = hidden.table
    if _p_better(visible) > levels.EARNS_A_LOOK:
        return "the candidate did not first win on the visible tasks"
    nobody = np.zeros(len(table.tasks), dtype=bool)
    if (
        run.promotion_veto
        or (run.stop and run.stop.kind == "budget")
        or any(integrity.run_problems(table, run))
        or any(integrity.arm_problems(table, name, nobody))
    ):
        return "this run cannot promote"
    units = table.unit[hidden.task]
    if table.settings.scope == "suite":
        units = np.column_stack([units, table.seed[hidden.control]])
    if len(np.unique(units, axis=0)) < fewest_units(alpha):
        return (
            f"they are too few, since a promotion takes at least {fewest_units(alpha)}. "
            "Add tasks, or raise `holdout`"
        )
    return ""


def _corrected(table: TrialTable, pairs: Mapping[str, Pairs]) -> dict[str, Evidence]:
    measured = {name: each.measured(table.metrics[table.primary]) for name, each in pairs.items()}
    found = holm_levels({name: _p_better(m) for name, m in measured.items()}, levels.PROMOTION)
    return {name: Evidence(measured[name], pairs[name], *found[name]) for name in pairs}


def _p_better(measured: Measured) -> float:
    table = measured.pairs.table
    return measured.promotion_test.toward(table.metrics[table.primary].sign)


def _with_losses_as_misses(evidence: Evidence, run: Run) -> Measured:
    """Each trial of the control, against the worst value where the candidate has none."""
    pairs, table = evidence.pairs, evidence.pairs.table
    primary = table.metrics[table.primary]
    control, values = pairs.control, primary.values[pairs.candidate]
    if not run.stop:
        rows = table.rows[table.trials[control[0]].arm]
        deciding = table.heldout[table.task[rows]] == table.heldout.any()
        absent = rows[deciding & np.isin(table.seed[rows], table.seed[control])]
        absent = np.setdiff1d(absent, control)
        control = np.append(control, absent)
        values = np.append(values, np.full(len(absent), np.nan))
    order = np.argsort(control)
    control, values = control[order], np.nan_to_num(values[order], nan=primary.worst)
    return Pairs(table, control, control).between(primary.values[control], values)
