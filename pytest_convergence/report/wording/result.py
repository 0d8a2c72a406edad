"""Fill in every sentence that a result keeps."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_convergence.model.result import Comparison, Finding, Gate, Preference, Result
from pytest_convergence.report.wording.comparison import (
    advice,
    claim,
    cost_sentences,
    headline,
    heldout_sentences,
    tests_used,
    with_cost,
)
from pytest_convergence.report.wording.fresh_seeds import CONFIRMATION, MARGIN
from pytest_convergence.report.wording.integrity import NOTES, PROBLEMS, order_mattered
from pytest_convergence.report.wording.phrases import (
    Phrases,
    Wording,
    joined,
    metric_name,
    value_text,
)
from pytest_convergence.report.wording.rules import RULES
from pytest_convergence.report.wording.signals import signal_wording
from pytest_convergence.text import counted, listed, quoted

_KINDS = {**PROBLEMS, **NOTES, **RULES, **CONFIRMATION, **MARGIN, "signal": signal_wording}
_IN_A_REASON = 5
_IN_THE_SUMMARY = 2
_PASSED = {
    "regression": "It is not shown to be worse.",
    "guardrails": "No gating metric, slice or share of lost trials is shown to be worse.",
    "harm": "No new kind of harmful event.",
    "limits": "No metric passed its limits.",
}
_MARGIN_UNDECIDED = ("margin_open", "margin_out_of_reach")
_STATE_THE_VERDICT = ("loss", "breaks", "not_better", "beyond_margin", *_MARGIN_UNDECIDED)


def explain(finding: Finding, result: Result) -> Wording:
    return _KINDS[finding.kind](Phrases(finding, result))


def worded(result: Result) -> Result:
    result = replace(result, comparisons=tuple(_comparison(c, result) for c in result.comparisons))
    decision, against, untested = _decision(result), result.run.against, ""
    if against and against.untested and against.changed:
        files = listed(against.changed_evals) or "the evals"
        untested = f"The edit to {files} reached both sides, and was not tested."
    return replace(
        result,
        headline=decision.title,
        summary=joined(decision.why, untested),
        next_step=decision.next_step or None,
        gates=tuple(replace(gate, reason=_reason(gate, result)) for gate in result.gates),
        notes=(*result.run.notes, *_whys(result.findings, result)),
    )


def _whys(findings: Iterable[Finding], result: Result) -> tuple[str, ...]:
    return tuple(explain(found, result).why for found in findings)


def _in_full(findings: Iterable[Finding], result: Result) -> str:
    return " ".join(dict.fromkeys(explain(found, result).in_full for found in findings))


def _of_kind(findings: Iterable[Finding], *kinds: str) -> list[Finding]:
    return [found for found in findings if found.kind in kinds]


def _failures(result: Result, arm: str) -> list[Finding]:
    """That it is not better goes without saying where anything else fails."""
    found = [f for gate in result.gates if gate.arm == arm for f in gate.findings if f.fails]
    return [each for each in found if each.kind != "not_better"] or found


def _comparison(comparison: Comparison, result: Result) -> Comparison:
    confirmation, margin = comparison.confirmation, comparison.margin
    cost, held, judged = comparison.cost, comparison.heldout, comparison.preference
    failures = _failures(result, comparison.candidate)
    if comparison.verdict == "not-verified":
        summary = _in_full(failures[:1], result)
    elif breaks := _of_kind(failures, "breaks"):
        summary = explain(breaks[0], result).why
    else:
        summary = claim(comparison, result, with_test=True)
    return replace(
        comparison,
        headline=headline(comparison),
        summary=summary,
        test=tests_used(comparison),
        advice=advice(comparison, result) or None,
        cost=cost and replace(cost, sentence=joined(*cost_sentences(cost))),
        confirmation=confirmation
        and replace(confirmation, sentence=_in_full(confirmation.findings, result)),
        margin=margin and replace(margin, sentence=joined(*_whys(margin.findings, result))),
        preference=judged and replace(judged, sentence=_preference(judged)),
        heldout=held and replace(held, sentence=joined(*heldout_sentences(held, result))),
        notes=_whys(_of_kind(comparison.findings, *NOTES), result),
    )


def _preference(judged: Preference) -> str:
    text = f"The candidate won {judged.wins:,}, lost {judged.losses:,} and tied {judged.ties:,}."
    return f"{text} {order_mattered(judged.flipped, judged.differing)}" if judged.flipped else text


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


def _decision(result: Result) -> Wording:
    """The heading, why, and what to do next."""
    comparison = next((c for c in result.comparisons if c.candidate == result.deciding), None)
    failures = _failures(result, result.deciding or result.run.arms[0])
    if result.verdict == "not-verified":
        return explain(failures[0], result)
    if failures:
        return _failure(failures, comparison, result)
    if comparison is None:
        name, arm = next(iter(result.arms.items()))
        value = value_text(arm.metrics.get(result.primary), result.primary in arm.rates)
        why = f"For {quoted(name)}, {metric_name(result.primary)} is {value}"
        return Wording(f"{why} over {counted(arm.tasks, 'task')}.", "One arm, nothing compared")
    if (against := result.run.against) and not against.changed:
        why = f"The working tree is the same as {quoted(against.ref)}."
        if files := listed(against.changed_evals):
            why = f"Only the evals changed, and both sides ran them: {files}."
        return Wording(why, "Nothing was compared")
    return _pass(comparison, result)


def _failure(failures: list[Finding], comparison: Comparison | None, result: Result) -> Wording:
    if _of_kind(failures, "loss", "breaks"):
        failures = [found for found in failures if found.kind not in ("drop", "worst_case")]
    if _of_kind(failures, "beyond_margin"):
        failures = [found for found in failures if found.kind not in _MARGIN_UNDECIDED]
    wordings = [explain(found, result) for found in failures]
    why, title = joined(*(each.why for each in wordings[:_IN_THE_SUMMARY])), wordings[0].title
    if comparison and not _of_kind(failures[:_IN_THE_SUMMARY], *_STATE_THE_VERDICT):
        if comparison.verdict == "better":
            why = f"{claim(comparison, result)} But it does not pass. {why}"
        elif comparison.verdict == "worse":
            why = f"{why} {claim(comparison, result)}"
    if comparison and failures[0].kind in ("loss", "not_better"):
        title = with_cost(title, comparison)
    return Wording(why, title, next(filter(None, (each.next_step for each in wordings)), ""))


def _pass(comparison: Comparison, result: Result) -> Wording:
    why, title, next_step = claim(comparison, result), comparison.headline, ""
    if result.gate == "no-regression" and comparison.verdict == "inconclusive":
        title = with_cost("No regression found", comparison)
    within = comparison.margin.findings if comparison.margin and comparison.margin.ruled_out else ()
    if within and within[0].subject == result.primary and comparison.verdict != "better":
        first, within = explain(within[0], result), within[1:]
        why, title = first.why, with_cost(first.title, comparison)
    confirmed = comparison.confirmation.findings if comparison.confirmation else ()
    moved = _of_kind(comparison.findings, "not_judged")
    for findings in (within, _of_kind(confirmed, "broken", "fixed", "unconfirmed"), moved):
        why = joined(why, *_whys(findings[:_IN_THE_SUMMARY], result))
    if moved:
        first = explain(moved[0], result)
        next_step = first.next_step
        if result.primary == "passed" and not any(arm.missed for arm in result.arms.values()):
            # Such a metric may be all that the eval measures.
            title = f"No trial missed, but {first.title}"
    return Wording(why, title, next_step)
