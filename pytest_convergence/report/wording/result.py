"""Fill in every sentence that a result keeps."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_convergence.model.result import Comparison, Finding, Gate, Result
from pytest_convergence.report.wording.base import Wording, explain, metric_name, value_text
from pytest_convergence.report.wording.comparison import (
    claim,
    cost_sentences,
    headline,
    heldout_sentences,
    tests_used,
    with_cost,
)
from pytest_convergence.report.wording.preference import preference_sentence
from pytest_convergence.text import counted, listed, quoted

_IN_A_REASON = 5
_IN_THE_SUMMARY = 2
_PASSED = {
    "regression": "It is not shown to be worse.",
    "guardrails": "No gating metric, slice or share of lost trials is shown to be worse.",
    "harm": "No new kind of harmful event.",
    "limits": "No metric passed its limits.",
}
_NOTES = ("tasks_left_out", "pairs_left_out", "not_judged")
_STATE_THE_VERDICT = (
    "loss",
    "breaks",
    "not_better",
    "beyond_margin",
    "margin_open",
    "margin_out_of_reach",
)


def worded(result: Result) -> Result:
    result = replace(result, comparisons=tuple(_comparison(c, result) for c in result.comparisons))
    title, summary, next_step = _decision(result)
    return replace(
        result,
        headline=title,
        summary=summary,
        next_step=next_step or None,
        gates=tuple(replace(gate, reason=_reason(gate, result)) for gate in result.gates),
        notes=(*result.run.notes, *(explain(found, result).why for found in result.findings)),
    )


def _in_full(findings: Iterable[Finding], result: Result) -> str:
    return " ".join(dict.fromkeys(explain(found, result).in_full for found in findings))


def _failures(result: Result, arm: str) -> list[Finding]:
    """That it is not better goes without saying where anything else fails."""
    found = [f for gate in result.gates if gate.arm == arm for f in gate.findings if f.fails]
    return [each for each in found if each.kind != "not_better"] or found


def _comparison(comparison: Comparison, result: Result) -> Comparison:
    confirmation, margin = comparison.confirmation, comparison.margin
    cost, held, findings = comparison.cost, comparison.heldout, comparison.findings
    judged, failures = comparison.preference, _failures(result, comparison.candidate)
    breaks = [found for found in failures if found.kind == "breaks"]
    if comparison.verdict == "not-verified":
        summary = _in_full(failures[:1], result)
    elif breaks:
        summary = explain(breaks[0], result).why
    else:
        summary = claim(comparison, result, with_test=True)
    return replace(
        comparison,
        headline=headline(comparison),
        summary=summary,
        test=tests_used(comparison),
        advice=_in_full((f for f in findings if f.kind == "advice"), result) or None,
        cost=cost and replace(cost, sentence=" ".join(cost_sentences(cost))),
        confirmation=confirmation
        and replace(confirmation, sentence=_in_full(confirmation.findings, result)),
        margin=margin
        and replace(
            margin, sentence=" ".join(explain(found, result).why for found in margin.findings)
        ),
        preference=judged and replace(judged, sentence=preference_sentence(judged)),
        heldout=held and replace(held, sentence=" ".join(heldout_sentences(held, result))),
        notes=tuple(explain(found, result).why for found in findings if found.kind in _NOTES),
    )


def _reason(gate: Gate, result: Result) -> str:
    shown = [found for found in gate.findings if found.fails or gate.passed]
    reason = _in_full(shown[:_IN_A_REASON], result) or _PASSED.get(gate.kind, "")
    if len(shown) > _IN_A_REASON:
        reason += f" There are {len(shown) - _IN_A_REASON:,} more."
    comparison = next((c for c in result.comparisons if c.candidate == gate.arm), None)
    if gate.passed and comparison and gate.kind == "promotion":
        return comparison.summary
    if gate.passed and comparison and comparison.confirmation and gate.kind == "regression":
        return f"{reason} {comparison.confirmation.sentence}"
    return reason


def _decision(result: Result) -> tuple[str, str, str]:
    """The heading, why, and what to do next."""
    comparison = next((c for c in result.comparisons if c.candidate == result.deciding), None)
    failures = _failures(result, result.deciding or result.run.arms[0])
    if result.verdict == "not-verified":
        first = explain(failures[0], result)
        return first.title, first.why, first.next_step
    if not failures:
        outcome = _outcome(comparison, result)
        return outcome.title, outcome.why, outcome.next_step
    if any(found.kind in ("loss", "breaks") for found in failures):
        failures = [found for found in failures if found.kind != "drop"]
    if any(found.kind == "beyond_margin" for found in failures):
        failures = [f for f in failures if f.kind not in ("margin_open", "margin_out_of_reach")]
    wordings = [explain(found, result) for found in failures]
    whys = [each.why for each in wordings[:_IN_THE_SUMMARY]]
    stated = any(found.kind in _STATE_THE_VERDICT for found in failures[:_IN_THE_SUMMARY])
    if comparison and comparison.verdict in ("better", "worse") and not stated:
        if comparison.verdict == "better":
            whys.insert(0, f"{claim(comparison, result)} But it does not pass.")
        else:
            whys.append(claim(comparison, result))
    title = wordings[0].title
    if comparison and failures[0].kind in ("loss", "not_better"):
        title = with_cost(title, comparison)
    return title, " ".join(whys), next(filter(None, (each.next_step for each in wordings)), "")


def _outcome(comparison: Comparison | None, result: Result) -> Wording:
    """What a run that can be trusted shows, failures aside."""
    if comparison is None:
        name, arm = next(iter(result.arms.items()))
        value = value_text(arm.metrics.get(result.primary), result.primary in arm.rates)
        return Wording(
            f"For {quoted(name)}, {metric_name(result.primary)} is {value} over "
            f"{counted(arm.tasks, 'task')}.",
            "One arm, nothing compared",
        )
    against = result.run.against
    if against and not against.changed:
        why = f"The working tree is the same as {quoted(against.ref)}."
        if against.changed_evals:
            why = (
                f"Only the evals changed, and both sides ran them: {listed(against.changed_evals)}."
            )
        return Wording(why, "Nothing was compared")
    why, title = claim(comparison, result), comparison.headline
    if result.gate == "no-regression" and comparison.verdict == "inconclusive":
        title = with_cost("No regression found", comparison)
    if comparison.margin and comparison.margin.ruled_out:
        within = [explain(found, result) for found in comparison.margin.findings]
        if (
            comparison.verdict != "better"
            and comparison.margin.findings[0].subject == result.primary
        ):
            why, title = within[0].in_full, with_cost(within[0].title, comparison)
            within = within[1:]
        why = " ".join([why, *(each.why for each in within[:_IN_THE_SUMMARY])])
    if comparison.confirmation:
        listing = [
            f
            for f in comparison.confirmation.findings
            if f.kind in ("broken", "fixed", "unconfirmed")
        ]
        why = " ".join([why, *(explain(found, result).why for found in listing[:_IN_THE_SUMMARY])])
    moved = [explain(found, result) for found in comparison.findings if found.kind == "not_judged"]
    if not moved:
        return Wording(why, title)
    if result.primary == "passed" and not any(arm.missed for arm in result.arms.values()):
        # Such a metric may be all that the eval measures.
        title = f"No trial missed, but {moved[0].title}"
    why = " ".join([why, *(each.why for each in moved[:_IN_THE_SUMMARY])])
    return Wording(why, title, moved[0].next_step)
