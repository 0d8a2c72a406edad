"""The tables of figures: gates, estimates, candidates, arms, errors and misses."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import NamedTuple

from pytest_convergence.model.result import Arm, Bucket, Comparison, Estimate, Gate, Result
from pytest_convergence.report import cells
from pytest_convergence.report.cells import Badge, DisplayTable, metric_name, table
from pytest_convergence.report.decision import beyond_summary, ordered_gates
from pytest_convergence.report.tasks.movement import gain_of
from pytest_convergence.report.wording.phrases import sentence_case
from pytest_convergence.text import clip, dollars, listed, p_value, percent, quoted

_MESSAGE_CHARS = 160
_MOST_PARAMS = 8


class Measure(NamedTuple):
    """A row of estimates: its label, the metric whose units it has, and the figures."""

    label: str
    metric: str
    estimate: Estimate


def gate_table(result: Result) -> DisplayTable:
    def row(gate: Gate) -> list[str]:
        outcome = Badge("passed" if gate.passed else "failed" if gate.blocking else "not met")
        return [outcome, quoted(gate.name), beyond_summary(gate, result) or gate.reason]

    return table(["Result", "Gate", "Why"], map(row, ordered_gates(result)), numeric=range(0))


def estimate_table(
    subject: str, measures: Sequence[Measure], comparison: Comparison, *, tasks: bool = False
) -> DisplayTable:
    arms = quoted(comparison.control, 40), quoted(comparison.candidate, 40)
    rows = (
        [label, f"{estimate.tasks:,}" if tasks else "", *cells.estimate_cells(metric, estimate)]
        for label, metric, estimate in measures
    )
    headers = [subject, "Tasks", *arms, "Change", "95% interval", "Finding"]
    return table(headers, rows, numeric=range(1, 6))


def ranked_candidates(result: Result) -> list[tuple[Comparison, Estimate]]:
    """Each candidate with its primary metric, the largest gain first."""
    unknown = Estimate(control=None, candidate=None)
    pairs = ((each, each.metrics.get(result.primary, unknown)) for each in result.comparisons)
    return sorted(pairs, key=lambda pair: (pair[1].delta is None, -gain_of(pair[1])))


def candidate_cost(comparison: Comparison) -> str:
    """Dollars for a trial, or else tokens, with the change from the control."""
    for name, unit in (("cost_usd", ""), ("tokens", " tokens")):
        if (cost := comparison.metrics.get(name)) and cost.candidate is not None:
            share = cells.relative(cost.control, cost.candidate)
            return cells.level(name, cost.candidate) + unit + (share and f" ({share})")
    return ""


def candidate_table(result: Result) -> DisplayTable:
    def row(comparison: Comparison, estimate: Estimate) -> list[str]:
        p = estimate.suite_p_value if comparison.verdict == "worse" else estimate.p_value
        return [
            quoted(comparison.candidate),
            *cells.estimate_cells(result.primary, estimate)[1:4],
            "" if p is None else p_value(p).removeprefix("p ").removeprefix("= "),
            candidate_cost(comparison),
            Badge(comparison.verdict),
            Badge("passed" if comparison.passed else "failed"),
        ]

    primary = sentence_case(metric_name(result.primary))
    headers = ["Candidate", primary, "Change", "95% interval", "Unadjusted p", "Cost per trial"]
    rows = (row(*pair) for pair in ranked_candidates(result))
    return table([*headers, "Verdict", "Gates"], rows, numeric=range(1, 6))


def arm_table(result: Result) -> DisplayTable:
    retried = any(arm.retries for arm in result.arms.values())
    split = any(comparison.heldout for comparison in result.comparisons)

    def row(name: str, arm: Arm) -> list[str]:
        counts = arm.planned, arm.passed + arm.missed, arm.passed, arm.missed, arm.errored, arm.void
        params = [clip(f"{key}: {reprlib.repr(value)}", 60) for key, value in arm.params.items()]
        spent = arm.spent_usd if result.trials.reused else None
        return [
            quoted(name),
            f"{arm.tasks:,}" if split else "",
            *(f"{count:,}" for count in counts),
            f"{arm.retries:,}" if retried else "",
            *("" if amount is None else dollars(amount) for amount in (spent, arm.cost_usd)),
            listed(arm.models),
            listed(arm.judges),
            listed(params, _MOST_PARAMS),
        ]

    counts = ["Planned", "Scored", "Passed", "Missed", "Errored", "Void", "Retries"]
    headers = ["Arm", "Tasks", *counts, "Spent now", "Total cost", "Models", "Judges", "Settings"]
    rows = (row(*pair) for pair in result.arms.items())
    return cells.without_constants(table(headers, rows, numeric=range(1, 11)), keep=["Arm"])


def error_table(result: Result) -> DisplayTable:
    """Errored and void trials by cause, the commonest first."""
    causes = [(name, bucket) for name, arm in result.arms.items() for bucket in arm.errors]
    rows = (
        [quoted(name), f"{bucket.misses:,}", quoted(bucket.name, _MESSAGE_CHARS), _some(bucket)]
        for name, bucket in sorted(causes, key=lambda cause: -cause[1].misses)
    )
    return table(["Arm", "Trials", "Cause", "Tasks such as"], rows, numeric=range(1, 2))


def miss_table(buckets: Sequence[Bucket]) -> DisplayTable:
    rows = (
        [
            f"{bucket.by} {quoted(bucket.name, _MESSAGE_CHARS)}",
            f"{bucket.misses:,}",
            percent(round(bucket.share, 2)),
            _some(bucket),
        ]
        for bucket in buckets
    )
    return table(["In common", "Misses", "Share", "Tasks such as"], rows, numeric=range(1, 3))


def _some(bucket: Bucket) -> str:
    return ", ".join(quoted(label, 60) for label in bucket.tasks[:3])
