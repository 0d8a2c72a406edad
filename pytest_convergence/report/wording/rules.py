"""Why a candidate is blocked, or is not promoted."""

from __future__ import annotations

from pytest_convergence.report.wording.comparison import advice, claim, no_look
from pytest_convergence.report.wording.fresh_seeds import CONFIRMATION
from pytest_convergence.report.wording.phrases import (
    RUN_AGAIN,
    Phrases,
    Wording,
    WordingByKind,
    joined,
    sentence_case,
    unverified,
)
from pytest_convergence.text import listed, percent

_MISSING = "Results are missing"
_OR_A_MARGIN = "To accept a loss of a stated size, set --margin."


def _breaks(it: Phrases) -> Wording:
    assert it.comparison.confirmation
    shown = [
        CONFIRMATION[found.kind](Phrases(found, it.result))
        for found in it.comparison.confirmation.findings
        if found.kind in ("broken", "fixed", "pooled_loss")
    ]
    return Wording(
        joined(f"{it.arm} is worse than {it.control}.", *(each.why for each in shown)),
        f"{it.count('task')} broke" if it.found.count else "Worse results",
        f"Fix what broke. {_OR_A_MARGIN}",
        joined(*(each.technical for each in shown)),
    )


def _drop(it: Phrases) -> Wording:
    why = (
        f"{sentence_case(it.metric)} went {it.from_to}, which is too large a change to let through."
    )
    technical = f"Here {it.p}; `max_drop` blocks from {it.threshold} whatever that is."
    if (it.found.p_value or 0) <= (it.found.level or 0):
        return Wording(why, "Much worse results", "", technical)
    next_step = "The run is too small to tell this from noise: add tasks or seeds."
    return Wording(why, "Possibly much worse results", next_step, technical)


def _guardrail(it: Phrases, what: str, title: str = "", next_step: str = "") -> Wording:
    return Wording(
        f"{what} got worse, {it.from_to}.",
        title or f"{what} got worse",
        next_step or "Look at the tasks that got worse.",
        f"Its corrected one-sided {it.p}; p ≤ {it.found.level:.3g} blocks.",
    )


def _more_faults(it: Phrases, trials: str, title: str) -> Wording:
    return _guardrail(it, f"The share of {trials}", title, RUN_AGAIN)


def _past_limit(it: Phrases, side: str, key: str) -> Wording:
    name, limit = sentence_case(it.metric), it.value(it.found.threshold)
    return Wording(
        f"{name} is {it.value(it.found.observed)}, {side} its limit of {limit}.",
        f"{name} is {side} its limit",
        "Improve it, or change the limit.",
        f"That is the `{key}` of {it.subject}.",
    )


def _increase(it: Phrases) -> Wording:
    name, before = sentence_case(it.metric), it.found.control
    by = f" by {percent(it.delta / abs(before))}," if before else ""
    return Wording(
        f"{name} rose{by} {it.from_to}, and its limit is {percent(it.found.threshold or 0)}.",
        f"{name} rose past its limit",
        "Bring it down, or raise the limit.",
        f"That is the `max_increase` of {it.subject}.",
    )


def _not_better(it: Phrases) -> Wording:
    comparison, held = it.comparison, it.comparison.heldout
    if comparison.verdict == "worse":
        return Wording("A candidate that is worse cannot be promoted.", "Worse results")
    why, title = claim(comparison, it.result), "Not shown to be better"
    technical = f"Here {it.p}, and promotion needs p ≤ {it.found.level:.2g}."
    if held and held.findings:
        why += f" The held-out tasks were not looked at: {no_look(held.findings[0])}."
        technical = ""
    if held and held.looked:
        title += " on the held-out tasks"
    elif any(found.kind == "repeatable_gain" for found in comparison.findings):
        title += ": a gain repeatable on this suite only"
    other_gate = "To block regressions only, use --gate no-regression."
    return Wording(why, title, joined(advice(comparison, it.result), other_gate), technical)


RULES: WordingByKind = {
    "loss": lambda it: Wording(
        f"{it.arm} is worse than {it.control}: {it.metric} went {it.from_to} "
        f"({it.change(it.delta, signed=True)}).",
        "Worse results",
        f"Fix the tasks that got worse. {_OR_A_MARGIN}",
        f"Here {it.p}, and a fall with p ≤ {it.found.level:.2g} blocks.",
    ),
    "breaks": _breaks,
    "too_many_broken": lambda it: Wording(
        f"Confirmed broken on fresh seeds: {it.tasks()}.",
        f"{it.count('task')} broke",
        "Fix what broke, or allow more broken tasks in the settings.",
        f"`max_broken` allows {it.found.threshold:g}, however many others were fixed.",
    ),
    "drop": _drop,
    "no_drop": lambda it: Wording(
        f"No lasting {it.found.detail} of {it.threshold} or more."
        if it.found.threshold
        else f"No lasting {it.found.detail}."
    ),
    "metric_worse": lambda it: _guardrail(it, sentence_case(it.metric)),
    "slice_worse": lambda it: _guardrail(it, f"Slice {it.subject}"),
    "more_lost": lambda it: _more_faults(it, "void or unmeasured trials", "More trials were lost"),
    "more_errors": lambda it: _more_faults(it, "errored trials", "More trials crashed"),
    "more_retries": lambda it: _more_faults(
        it, "trials that needed a retry", "More trials needed a retry"
    ),
    "more_unmeasured": lambda it: _more_faults(it, f"passes without {it.subject}", _MISSING),
    "never_finished": lambda it: Wording(
        f"The candidate errored or was void on every seed of {it.count('task')} that the control "
        f"finished: {it.tasks()}.{it.cause}",
        f"{it.count('task')} never finished",
        RUN_AGAIN,
    ),
    "worst_case": lambda it: Wording(
        f"{it.count('trial')} lack a result in one arm only, and {it.arm} does not pass once they "
        f"count as misses against it. They are in {listed(it.found.tasks)}.{it.cause}",
        _MISSING,
        "Run and measure those trials in both arms.",
        f"Counted so, {it.metric} goes {it.from_to}."
        if it.found.subject and it.found.control is not None
        else "",
    ),
    "new_harm": lambda it: Wording(
        f"{it.subject} occurred {it.found.observed:,.0f} times in the candidate and never in the "
        f"control, in {it.tasks()}.",
        "A new kind of harm",
        "Read those trials.",
        f"{it.found.threshold:g} times block.",
    ),
    "over_max": lambda it: _past_limit(it, "over", "max"),
    "under_min": lambda it: _past_limit(it, "under", "min"),
    "increase": _increase,
    "seldom_measured": lambda it: Wording(
        f"{it.subject} has a limit, but only {it.count_of_total('trial')} measured it.",
        _MISSING,
        "Record it on every trial, or give the tasks that it applies to a test of their own.",
    ),
    "critical_missed": lambda it: Wording(
        f"{it.arm} missed {it.count('critical task')}: {it.tasks()}.",
        f"{it.count('critical task')} missed",
        "A critical task must pass on every seed.",
    ),
    "critical_held": lambda it: Wording(f"No miss on {it.count('critical task')}."),
    "vetoed": lambda it: Wording(it.found.detail, "Not promoted"),
    "not_better": _not_better,
    "within_noise": lambda it: Wording(
        f"The gain of {it.change(abs(it.delta))} is within the noise floor of {it.threshold}.",
        "The gain is too small",
        "Add tasks, or lower `min_sigma`.",
    ),
    "not_rechecked": lambda it: unverified(
        f"The gain rests on stored answers that did not run again live: {it.tasks()}.",
        "Run again with --fresh.",
    ),
}
