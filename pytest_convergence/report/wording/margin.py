"""What was found about a loss as large as the margin."""

from __future__ import annotations

from pytest_convergence.model.result import Finding, Result
from pytest_convergence.report.wording.base import (
    Wording,
    change_text,
    metric_name,
    sentence_case,
    words,
)
from pytest_convergence.text import counted, quoted

_FIX = "Fix the tasks that got worse, or widen the margin."


def _margin(found: Finding) -> str:
    return change_text(found.threshold, found.rate)


def _seen(found: Finding) -> str:
    """'The pass rate is 2 points worse over 6 seeds'."""
    moved = "unchanged"
    if found.observed:
        size = change_text(abs(found.observed), found.rate)
        moved = f"{size} {'worse' if found.observed > 0 else 'better'}"
    seeds = f" over {found.count:,} seeds" if found.count > 1 else ""
    return f"{sentence_case(metric_name(found.subject))} is {moved}{seeds}"


@words("within_margin")
def _within(found: Finding, result: Result) -> Wording:
    why = f"{_seen(found)}, and a loss of {_margin(found)} is ruled out."
    if found.observed is None:
        why = f"A loss of {_margin(found)} in {metric_name(found.subject)} is ruled out."
    return Wording(why, f"Not worse by more than {_margin(found)}")


@words("beyond_margin")
def _beyond(found: Finding, result: Result) -> Wording:
    why = f"{_seen(found)}, which is more than the margin of {_margin(found)}."
    return Wording(why, "Worse by more than the margin", _FIX)


@words("margin_open", "margin_out_of_reach")
def _undecided(found: Finding, result: Result) -> Wording:
    why = f"{_seen(found)}, and may be up to {change_text(found.bound, found.rate)} worse. "
    if found.cap:
        why += f"That puts a pass out of reach within the cap of {counted(found.cap, 'seed')}."
    else:
        why += f"These trials are too few to rule out a loss of {_margin(found)}."
    next_step = _FIX
    if found.total:
        how = "Raise `max_seeds` to that" if found.cap else "Give both arms that many"
        needed = max(found.total, found.cap + 1)
        next_step = f"At this rate a pass takes about {needed:,} seeds. {how}, or widen the margin."
    return Wording(why, f"A loss of {_margin(found)} is not ruled out", next_step)


@words("margin_needs_range")
def _needs_range(found: Finding, result: Result) -> Wording:
    return Wording(
        f"A margin is a share of a metric's range, and {quoted(found.subject)} lacks a range or "
        "a direction.",
        "The margin cannot be checked",
        "Give it `range` and `better` under `metrics`.",
    )
