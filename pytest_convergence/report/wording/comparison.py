"""A comparison's verdict, tests, cost, confirmation and held-out tasks."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_convergence.model.result import Comparison, Cost, Finding, HeldOut, Result, Verdict
from pytest_convergence.report.wording.base import (
    Wording,
    change_of,
    change_text,
    from_to,
    metric_name,
    task_list,
    value_text,
    words,
)
from pytest_convergence.report.wording.integrity import NOT_VERIFIED, RUN_AGAIN
from pytest_convergence.text import counted, dollars, p_value, percent, quoted

_SAME_COST = 0.1
_HEADLINES: dict[Verdict, str] = {
    "better": "Better results",
    "worse": "Worse results",
    "tie": "Same results",
    "inconclusive": "Inconclusive: no clear difference",
    "not-verified": NOT_VERIFIED,
}
_NO_LOOK = {
    "not_earned": "the candidate did not first win on the visible tasks",
    "cannot_promote": "this run cannot promote",
    "too_few": "they are too few, since a promotion takes at least {}. "
    "Add tasks, or raise `holdout`",
    "spent": "their looks are spent. Add new tasks until over half of the held-out ones are new, "
    "or, if this eval is unrelated to the earlier runs, set its own `suite`",
    "not_promoting": "they passed the gates, and only a run under `promote` shows their figures",
}
_UNCONFIRMED = {
    "capped": "To rerun more, raise `max_confirm_trials`.",
    "few_seeds": "The baseline has too few passes to tell: save it with more seeds.",
}


def headline(comparison: Comparison) -> str:
    if any(each.kind == "repeatable_gain" for each in comparison.findings):
        return with_cost("Inconclusive: a gain repeatable on this suite only", comparison)
    return with_cost(_HEADLINES[comparison.verdict], comparison)


def with_cost(title: str, comparison: Comparison) -> str:
    cost = comparison.metrics.get("cost_usd")
    if comparison.verdict == "not-verified" or cost is None or cost.delta is None:
        return title
    if abs(cost.delta) <= _SAME_COST * (cost.control or 0):
        return f"{title}, at similar cost"
    return f"{title}, at {'higher' if cost.delta > 0 else 'lower'} cost"


def claim(comparison: Comparison, result: Result, *, with_test: bool = False) -> str:
    """The verdict of a run that can be trusted, and the change in the primary metric."""
    found = next(each for each in comparison.findings if each.kind in ("change", "ahead"))
    width = change_text(found.threshold, found.rate)
    relation = {
        "better": "is better than",
        "worse": "is worse than",
        "ahead": "is ahead of",
        "tie": f"is within {width} of" if found.threshold else "is level with",
    }.get("ahead" if found.kind == "ahead" else comparison.verdict)
    relation = relation or "is not shown to be better or worse than"
    start = f"{quoted(comparison.candidate)} {relation} {quoted(comparison.control)}"
    if found.control is None:
        return f"{start}."
    figures = [p_value(found.p_value or 0)] if with_test else []
    moved = f"stayed at {value_text(found.control, found.rate)}"
    if change := change_of(found):
        moved = f"went {from_to(found)}"
        figures.insert(0, change_text(change, found.rate, signed=True))
    where = f" on the {found.detail} tasks" if found.detail else ""
    brackets = f" ({', '.join(figures)})" if figures else ""
    return f"{start}{where}: {metric_name(found.subject)} {moved}{brackets}."


def tests_used(comparison: Comparison) -> str:
    unit = "task" if comparison.clusters is None else "cluster"
    scopes = {
        "task_test": ("On tasks like these", unit),
        "suite_test": ("On this very suite", "pair"),
    }
    parts = []
    for found in comparison.findings:
        if found.kind in scopes:
            scope, noun = scopes[found.kind]
            test = "paired sign-flip test"
            if found.observed is not None:
                counts = f"{found.observed:,.0f} fixed and {found.count:,} regressed"
                test = f"McNemar's exact test, {counts}"
            parts.append(
                f"{scope} ({counted(found.total, noun)}): {test}, {p_value(found.p_value or 0)}."
            )
    return " ".join(parts) or "No pair could be tested."


def cost_sentences(cost: Cost) -> Iterator[str]:
    before, after = cost.control_per_success, cost.candidate_per_success
    if before and after is not None:
        change = percent(after / before - 1, signed=True)
        yield f"Cost per success went from {dollars(before)} to {dollars(after)} ({change})."
    if cost.per_extra_success is None:
        return
    if before is not None and after is not None and after <= before:
        yield "So the higher cost is justified, if the gain holds."
    else:
        yield f"Each extra success costs {dollars(cost.per_extra_success)}."


def no_look(found: Finding) -> str:
    return _NO_LOOK[found.detail].format(found.count)


def heldout_sentences(held: HeldOut, result: Result) -> Iterator[str]:
    subject, rate, budget = (
        counted(held.tasks, "held-out task"),
        held.visible.rate,
        result.run.ladder,
    )
    for found in held.findings:
        yield f"No look at the {subject}: {no_look(found)}."
    if held.heldout and held.heldout.delta is not None:
        yield f"On {subject} the change is {change_text(held.heldout.delta, rate, signed=True)}."
    if held.gap:
        yield (
            f"The gain on the visible tasks is {change_text(abs(held.gap), rate)} "
            + ("larger; a wide gap is a sign of overfitting." if held.gap > 0 else "smaller.")
        )
    if held.optimism:
        tried = len(result.comparisons) + (budget.candidates_tried if budget else 0)
        yield (
            f"Luck alone gives the best of {tried:,} candidates about "
            f"{change_text(held.optimism, rate)} on the visible tasks."
        )
    if budget:
        yield f"Looks left: {held.looks_left} of {budget.looks_allowed}."


@words("not_judged")
def _not_judged(found: Finding, result: Result) -> Wording:
    name = quoted(found.subject)
    lacks = "does not gate" if found.detail else "has no direction"
    rule = f"`better: {found.detail}`" if found.detail else "`better: higher` or `better: lower`"
    return Wording(
        f"{name} went {from_to(found)}, but it {lacks}, so it was not judged.",
        f"{name} moved and was not judged",
        f"To gate on {name}, give it {rule} under `metrics`.",
    )


@words("broken")
def _broken(found: Finding, result: Result) -> Wording:
    tasks = counted(found.count, "task")
    return Wording(f"Fresh seeds confirm {tasks} as broken: {task_list(found)}.")


@words("fixed")
def _fixed(found: Finding, result: Result) -> Wording:
    return Wording(f"Confirmed as fixed: {task_list(found)}.")


@words("pooled_loss")
def _pooled_loss(found: Finding, result: Result) -> Wording:
    return Wording(
        "Taken together, the tasks that moved are worse on fresh seeds too.",
        technical=f"One-sided, {p_value(found.p_value or 0)}.",
    )


@words("cleared")
def _cleared(found: Finding, result: Result) -> Wording:
    tasks = counted(found.count, "task")
    return Wording(f"{tasks} that looked broken did not stay so on fresh seeds.")


@words("drop_cleared", "drop_stands")
def _drop_rerun(found: Finding, result: Result) -> Wording:
    change = change_text(found.observed, found.rate, signed=True)
    return Wording(
        f"On {counted(found.count, 'fresh pair')} the change is {change}, so the large fall "
        f"{'is cleared' if found.kind == 'drop_cleared' else 'stands'}."
    )


@words("unsettled")
def _unsettled(found: Finding, result: Result) -> Wording:
    cause = "errored or were void" if found.detail == "lost" else "did not run"
    return Wording(
        f"{counted(found.count, 'task')} may be broken, but the trials to confirm that {cause}: "
        f"{task_list(found)}.",
        NOT_VERIFIED,
        RUN_AGAIN,
    )


@words("unconfirmed")
def _unconfirmed(found: Finding, result: Result) -> Wording:
    why = f"{counted(found.count, 'task')} may be broken, unconfirmed: {task_list(found)}."
    return Wording(why, next_step=_UNCONFIRMED.get(found.detail, ""))
