"""What further seeds showed: whether suspected breaks are real, and a loss is within the margin."""

from __future__ import annotations

from pytest_convergence.report.wording.phrases import (
    RUN_AGAIN,
    Phrases,
    Wording,
    WordingByKind,
    sentence_case,
    unverified,
)
from pytest_convergence.text import counted

_FIX_OR_WIDEN = "Fix the tasks that got worse, or widen the margin."
_TO_CONFIRM = {
    "capped": "To rerun more, raise `max_confirm_trials`.",
    "few_seeds": "The baseline has too few passes to tell: save it with more seeds.",
}


def _drop_rerun(it: Phrases, outcome: str) -> Wording:
    change = it.change(it.found.observed, signed=True)
    return Wording(
        f"On {it.count('fresh pair')} the change is {change}, so the large fall {outcome}."
    )


def _loss_seen(it: Phrases) -> str:
    """'The pass rate is 2 points worse over 6 seeds'."""
    moved = "unchanged"
    if loss := it.found.observed:
        moved = f"{it.change(abs(loss))} {'worse' if loss > 0 else 'better'}"
    seeds = f" over {it.count('seed')}" if it.found.count > 1 else ""
    return f"{sentence_case(it.metric)} is {moved}{seeds}"


def _margin_undecided(it: Phrases) -> Wording:
    found = it.found
    why = f"{_loss_seen(it)}, and may be up to {it.change(found.bound)} worse. "
    if found.cap:
        why += f"That puts a pass out of reach within the cap of {counted(found.cap, 'seed')}."
    else:
        why += f"These trials are too few to rule out a loss of {it.threshold}."
    next_step = _FIX_OR_WIDEN
    if found.total:
        how = "Raise `max_seeds` to that" if found.cap else "Give both arms that many"
        needed = max(found.total, found.cap + 1)
        next_step = f"At this rate a pass takes about {needed:,} seeds. {how}, or widen the margin."
    return Wording(why, f"A loss of {it.threshold} is not ruled out", next_step)


CONFIRMATION: WordingByKind = {
    "broken": lambda it: Wording(
        f"Fresh seeds confirm {it.count('task')} as broken: {it.tasks()}."
    ),
    "fixed": lambda it: Wording(f"Confirmed as fixed: {it.tasks()}."),
    "pooled_loss": lambda it: Wording(
        "Taken together, the tasks that moved are worse on fresh seeds too.",
        technical=f"One-sided, {it.p}.",
    ),
    "cleared": lambda it: Wording(
        f"{it.count('task')} that looked broken did not stay so on fresh seeds."
    ),
    "drop_cleared": lambda it: _drop_rerun(it, "is cleared"),
    "drop_stands": lambda it: _drop_rerun(it, "stands"),
    "unsettled": lambda it: unverified(
        f"{it.count('task')} may be broken, but the trials to confirm that "
        f"{'errored or were void' if it.found.detail == 'lost' else 'did not run'}: {it.tasks()}.",
        RUN_AGAIN,
    ),
    "unconfirmed": lambda it: Wording(
        f"{it.count('task')} may be broken, unconfirmed: {it.tasks()}.",
        next_step=_TO_CONFIRM.get(it.found.detail, ""),
    ),
}

MARGIN: WordingByKind = {
    "within_margin": lambda it: Wording(
        f"A loss of {it.threshold} in {it.metric} is ruled out."
        if it.found.observed is None
        else f"{_loss_seen(it)}, and a loss of {it.threshold} is ruled out.",
        f"Not worse by more than {it.threshold}",
    ),
    "beyond_margin": lambda it: Wording(
        f"{_loss_seen(it)}, which is more than the margin of {it.threshold}.",
        "Worse by more than the margin",
        _FIX_OR_WIDEN,
    ),
    "margin_open": _margin_undecided,
    "margin_out_of_reach": _margin_undecided,
    "margin_needs_range": lambda it: Wording(
        f"A margin is a share of a metric's range, and {it.subject} lacks a range or a direction.",
        "The margin cannot be checked",
        "Give it `range` and `better` under `metrics`.",
    ),
}
