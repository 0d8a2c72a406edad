"""A comparison's verdict, advice, tests, cost and held-out tasks."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_convergence.model.result import Comparison, Cost, Finding, HeldOut, Result, Verdict
from pytest_convergence.report.wording.phrases import NOT_VERIFIED, Phrases, change_text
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
    it = Phrases(found, result)
    relation = {
        "better": "is better than",
        "worse": "is worse than",
        "ahead": "is ahead of",
        "tie": f"is within {it.threshold} of" if found.threshold else "is level with",
        "inconclusive": "is not shown to be better or worse than",
    }["ahead" if found.kind == "ahead" else comparison.verdict]
    start = f"{quoted(comparison.candidate)} {relation} {it.control}"
    if found.control is None:
        return f"{start}."
    moved, figures = f"stayed at {it.value(found.control)}", [it.p] if with_test else []
    if it.delta:
        moved, figures = f"went {it.from_to}", [it.change(it.delta, signed=True), *figures]
    where = f" on the {found.detail} tasks" if found.detail else ""
    brackets = f" ({', '.join(figures)})" if figures else ""
    return f"{start}{where}: {it.metric} {moved}{brackets}."


def advice(comparison: Comparison, result: Result) -> str:
    """What would decide a run that showed nothing."""
    found = next((each for each in comparison.findings if each.kind == "advice"), None)
    if not found:
        return ""
    if found.detail == "no_room":
        return "The control leaves no room for a gain. Add tasks that it fails."
    if found.observed is None or not found.count:
        return "Too few tasks have a result in both arms to show a change. Add tasks."

    size = change_text(abs(found.observed), found.rate)
    more = counted(
        found.count, "more task" if comparison.clusters is None else "more clustered task"
    )
    if comparison.heldout:
        more += ", visible and held out in the present shares" + "," * (found.detail != "no_change")
    if found.detail == "no_change":
        return f"No change was seen. To find a gain of {size}, add about {more}."
    change = "gain" if found.observed > 0 else "loss"
    text = f"If the {change} of {size} is real, about {more} would show it."
    if found.total and result.run.source == "compare":
        text += f" So would {found.total} runs of each task."
    elif found.total:
        text += f" So would --seeds {found.total} on these tasks."
    elif found.detail == "seeds_agree":
        text += " The seeds agree, so add tasks, not seeds."
    return text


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
    subject = counted(held.tasks, "held-out task")
    rate, budget = held.visible.rate, result.run.ladder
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
