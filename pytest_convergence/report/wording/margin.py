"""What was found about a loss as large as the margin."""

from __future__ import annotations

from pytest_convergence.model.result import Finding, Result
from pytest_convergence.report.wording.base import Wording, change_text, metric_name, words
from pytest_convergence.text import counted, quoted


def _loss(found: Finding) -> str:
    return f"loss of {change_text(found.threshold, found.rate)} in {metric_name(found.subject)}"


def _seen(found: Finding) -> str:
    size = change_text(abs(found.observed or 0), found.rate)
    it = f"Over {found.count:,} seeds it" if found.count > 1 else "It"
    if not found.observed:
        return f"{it} is unchanged"
    return f"{it} is {size} {'worse' if found.observed > 0 else 'better'}"


@words("within_margin")
def _within(found: Finding, result: Result) -> Wording:
    seen = f"{_seen(found)}." if found.observed is not None else ""
    title = f"Not worse by more than {change_text(found.threshold, found.rate)}"
    return Wording(f"A {_loss(found)} is ruled out.", title, technical=seen)


@words("beyond_margin")
def _beyond(found: Finding, result: Result) -> Wording:
    return Wording(
        f"More than the margin, a {_loss(found)}, is shown. {_seen(found)}.",
        "Worse by more than the margin",
        "Fix the tasks that got worse, or widen the margin.",
    )


@words("margin_open", "margin_out_of_reach")
def _undecided(found: Finding, result: Result) -> Wording:
    cap, needed = found.cap, found.total
    why = (
        f"A {_loss(found)} is not ruled out{'' if cap else ': these trials are too few'}. "
        f"{_seen(found)}, and it may be up to {change_text(found.bound, found.rate)} worse."
    )
    if cap:
        why += f" That puts a pass out of reach within the cap of {counted(cap, 'seed')}."
    if not needed:
        next_step = "Fix the tasks that got worse, or widen the margin."
    else:
        how = "Raise `max_seeds` to that" if cap else "Give both arms that many"
        needed = max(needed, cap + 1)
        next_step = f"At this rate a pass takes about {needed:,} seeds. {how}, or widen the margin."
    return Wording(
        why, f"A loss of {change_text(found.threshold, found.rate)} is not ruled out", next_step
    )


@words("margin_needs_range")
def _needs_range(found: Finding, result: Result) -> Wording:
    return Wording(
        f"A margin is a share of a metric's range, and {quoted(found.subject)} lacks a range or "
        "a direction.",
        "The margin cannot be checked",
        "Give it `range` and `better` under `metrics`.",
    )
