"""Why a candidate is blocked, or is not promoted."""

from __future__ import annotations

from pytest_convergence.model.result import Comparison, Finding, Result
from pytest_convergence.report.wording.base import (
    Wording,
    cause,
    change_of,
    change_text,
    explain,
    from_to,
    metric_name,
    sentence_case,
    task_list,
    value_text,
    words,
)
from pytest_convergence.report.wording.comparison import claim, no_look
from pytest_convergence.report.wording.integrity import NOT_VERIFIED, RUN_AGAIN
from pytest_convergence.text import counted, listed, p_value, percent, quoted

_FAULTS = {
    "more_lost": ("void or unmeasured trials", "More trials were lost"),
    "more_errors": ("errored trials", "More trials crashed"),
    "more_retries": ("trials that needed a retry", "More trials needed a retry"),
}


def _comparison(found: Finding, result: Result) -> Comparison:
    return next(each for each in result.comparisons if each.candidate == found.arm)


@words("loss")
def _loss(found: Finding, result: Result) -> Wording:
    return Wording(
        f"{quoted(found.arm)} is worse than {quoted(result.run.arms[0])}: "
        f"{metric_name(found.subject)} went {from_to(found)} "
        f"({change_text(change_of(found), found.rate, signed=True)}).",
        "Worse results",
        "Fix the tasks that got worse. To accept a loss of a stated size, set --margin.",
        f"Here {p_value(found.p_value or 0)}, and a fall with p ≤ {found.level:.2g} blocks.",
    )


@words("breaks")
def _breaks(found: Finding, result: Result) -> Wording:
    confirmation = _comparison(found, result).confirmation
    assert confirmation
    shown = [
        each for each in confirmation.findings if each.kind in ("broken", "fixed", "pooled_loss")
    ]
    wordings = [explain(each, result) for each in shown]
    return Wording(
        f"{quoted(found.arm)} is worse than {quoted(result.run.arms[0])}. "
        + " ".join(each.why for each in wordings),
        f"{counted(found.count, 'task')} broke" if found.count else "Worse results",
        "Fix what broke. To accept a loss of a stated size, set --margin.",
        " ".join(filter(None, (each.technical for each in wordings))),
    )


@words("too_many_broken")
def _too_many_broken(found: Finding, result: Result) -> Wording:
    return Wording(
        f"Confirmed broken on fresh seeds: {task_list(found)}.",
        f"{counted(found.count, 'task')} broke",
        "Fix what broke, or allow more broken tasks in the settings.",
        f"`max_broken` allows {found.threshold:g}, however many others were fixed.",
    )


@words("drop")
def _drop(found: Finding, result: Result) -> Wording:
    noise = (found.p_value or 0) > (found.level or 0)
    return Wording(
        f"{sentence_case(metric_name(found.subject))} went {from_to(found)}, which is too large "
        "a change to let through.",
        "Much worse results",
        "The run is too small to tell this from noise: add tasks or seeds." if noise else "",
        f"Here {p_value(found.p_value or 0)}; `max_drop` blocks from "
        f"{change_text(found.threshold, found.rate)} whatever that is.",
    )


@words("no_drop")
def _no_drop(found: Finding, result: Result) -> Wording:
    size = f" of {change_text(found.threshold, found.rate)} or more" if found.threshold else ""
    return Wording(f"No lasting {found.detail}{size}.")


@words("metric_worse", "slice_worse", "more_unmeasured", *_FAULTS)
def _guardrail(found: Finding, result: Result) -> Wording:
    name, next_step = quoted(found.subject), "Look at the tasks that got worse."
    if found.kind == "metric_worse":
        subject = sentence_case(metric_name(found.subject))
        title = f"{subject} got worse"
    elif found.kind == "slice_worse":
        subject, title = f"Slice {name}", f"Slice {name} got worse"
    else:
        what, title = _FAULTS.get(found.kind, (f"passes without {name}", "Results are missing"))
        subject, next_step = f"The share of {what}", RUN_AGAIN
    return Wording(
        f"{subject} got worse, {from_to(found)}.",
        title,
        next_step,
        f"Its corrected one-sided {p_value(found.p_value or 0)}; p ≤ {found.level:.3g} blocks.",
    )


@words("never_finished")
def _never_finished(found: Finding, result: Result) -> Wording:
    return Wording(
        f"The candidate errored or was void on every seed of {counted(found.count, 'task')} that "
        f"the control finished: {task_list(found)}.{cause(found)}",
        f"{counted(found.count, 'task')} never finished",
        RUN_AGAIN,
    )


@words("worst_case")
def _worst_case(found: Finding, result: Result) -> Wording:
    figure = ""
    if found.subject and found.control is not None:
        figure = f"Counted so, {metric_name(found.subject)} goes {from_to(found)}."
    return Wording(
        f"{counted(found.count, 'trial')} lack a result in one arm only, and {quoted(found.arm)} "
        f"does not pass once they count as misses against it. They are in "
        f"{listed(found.tasks)}.{cause(found)}",
        "Results are missing",
        "Run and measure those trials in both arms.",
        figure,
    )


@words("new_harm")
def _new_harm(found: Finding, result: Result) -> Wording:
    return Wording(
        f"{quoted(found.subject)} occurred {found.observed:,.0f} times in the candidate and never "
        f"in the control, in {task_list(found)}.",
        "A new kind of harm",
        "Read those trials.",
        f"{found.threshold:g} times block.",
    )


@words("over_max", "under_min")
def _past_limit(found: Finding, result: Result) -> Wording:
    side, key = ("over", "max") if found.kind == "over_max" else ("under", "min")
    name = sentence_case(metric_name(found.subject))
    value, limit = (value_text(x, found.rate) for x in (found.observed, found.threshold))
    return Wording(
        f"{name} is {value}, {side} its limit of {limit}.",
        f"{name} is {side} its limit",
        "Improve it, or change the limit.",
        f"That is the `{key}` of {quoted(found.subject)}.",
    )


@words("increase")
def _increase(found: Finding, result: Result) -> Wording:
    name = sentence_case(metric_name(found.subject))
    by = f" by {percent(change_of(found) / abs(found.control))}," if found.control else ""
    return Wording(
        f"{name} rose{by} {from_to(found)}, and its limit is {percent(found.threshold or 0)}.",
        f"{name} rose past its limit",
        "Bring it down, or raise the limit.",
        f"That is the `max_increase` of {quoted(found.subject)}.",
    )


@words("seldom_measured")
def _seldom_measured(found: Finding, result: Result) -> Wording:
    return Wording(
        f"{quoted(found.subject)} has a limit, but only {found.count:,} of "
        f"{counted(found.total, 'trial')} measured it.",
        "Results are missing",
        "Record it on every trial, or give the tasks that it applies to a test of their own.",
    )


@words("critical_missed")
def _critical_missed(found: Finding, result: Result) -> Wording:
    tasks = counted(found.count, "critical task")
    return Wording(
        f"{quoted(found.arm)} missed {tasks}: {task_list(found)}.",
        f"{tasks} missed",
        "A critical task must pass on every seed.",
    )


@words("critical_held")
def _critical_held(found: Finding, result: Result) -> Wording:
    return Wording(f"No miss on {counted(found.count, 'critical task')}.")


@words("vetoed")
def _vetoed(found: Finding, result: Result) -> Wording:
    return Wording(found.detail, "Not promoted")


@words("not_better")
def _not_better(found: Finding, result: Result) -> Wording:
    comparison = _comparison(found, result)
    if comparison.verdict == "worse":
        return Wording("A candidate that is worse cannot be promoted.", "Worse results")
    kinds = {each.kind: each for each in comparison.findings}
    withheld = comparison.heldout.findings if comparison.heldout else ()
    why, title = claim(comparison, result), "Not shown to be better"
    if withheld:
        why += f" The held-out tasks were not looked at: {no_look(withheld[0])}."
    if comparison.heldout and comparison.heldout.looked:
        title += " on the held-out tasks"
    elif "repeatable_gain" in kinds:
        title += ": a gain repeatable on this suite only"
    advice = f"{explain(kinds['advice'], result).why} " if "advice" in kinds else ""
    level = f"Here {p_value(found.p_value or 0)}, and promotion needs p ≤ {found.level:.2g}."
    next_step = f"{advice}To block regressions only, use --gate no-regression."
    return Wording(why, title, next_step, "" if withheld else level)


@words("within_noise")
def _within_noise(found: Finding, result: Result) -> Wording:
    gain, floor = (change_text(x, found.rate) for x in (abs(change_of(found)), found.threshold))
    return Wording(
        f"The gain of {gain} is within the noise floor of {floor}.",
        "The gain is too small",
        "Add tasks, or lower `min_sigma`.",
    )


@words("not_rechecked")
def _not_rechecked(found: Finding, result: Result) -> Wording:
    return Wording(
        f"The gain rests on stored answers that did not run again live: {task_list(found)}.",
        NOT_VERIFIED,
        "Run again with --fresh.",
    )
