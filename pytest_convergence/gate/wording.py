"""A comparison's verdict, test and cost, in plain sentences."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pytest_convergence.gate.estimates import TIE, change_text, level_text, scale
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import Metric
from pytest_convergence.model.result import Cost, Estimate, Verdict
from pytest_convergence.text import counted, dollars, p_value, percent, quoted

_SAME_COST = 0.1
_HEADLINES: dict[Verdict, str] = {
    "better": "Better results",
    "worse": "Worse results",
    "tie": "Same results",
    "inconclusive": "Inconclusive: no clear difference",
    "not-verified": "Not verified",
}


def headline(verdict: Verdict, metrics: Mapping[str, Estimate], *, repeatable: bool) -> str:
    result = _HEADLINES[verdict]
    if verdict == "inconclusive" and repeatable:
        result = "Inconclusive: a gain repeatable on this suite only"
    cost = metrics.get("cost_usd")
    if verdict == "not-verified" or cost is None or cost.delta is None:
        return result
    if abs(cost.delta) <= _SAME_COST * (cost.control or 0):
        return f"{result}, at similar cost"
    return f"{result}, at {'higher' if cost.delta > 0 else 'lower'} cost"


def metric_name(metric: Metric) -> str:
    return "the pass rate" if metric.name == "passed" else quoted(metric.name)


def movement(measured: Measured, metric: Metric) -> str:
    """'the pass rate went from 37.5% to 62.5% (+25 points'; the caller closes the bracket."""
    before, after = (level_text(side.mean(), metric) for side in measured.by_task[1:])
    if measured.delta == 0:
        return f"{metric_name(metric)} stayed at {before} ("
    change = change_text(measured.delta, metric, signed=True)
    return f"{metric_name(metric)} went from {before} to {after} ({change}, "


def summary(
    verdict: Verdict | Literal["ahead"], control: str, candidate: str, measured: Measured
) -> str:
    table = measured.pairs.table
    primary = table.metrics[table.primary]
    margin = TIE * scale(measured, primary)
    relation = {
        "better": "is better than",
        "worse": "is worse than",
        "ahead": "is ahead of",
        "tie": f"is within {change_text(margin, primary)} of" if margin else "is level with",
    }.get(verdict, "is not shown to be better or worse than")
    claim = f"{quoted(candidate)} {relation} {quoted(control)}"
    if not len(measured.pairs):
        return f"{claim}."
    test = measured.suite_test if verdict == "worse" else measured.promotion_test
    hidden = table.heldout[measured.by_task[0]]
    where = " on the held-out tasks" if hidden.all() else ""
    where = " on the visible tasks" if table.heldout.any() and not hidden.any() else where
    moved = movement(measured, primary)
    return f"{claim}{where}: {moved}{p_value(test.p_value)})."


def tests_used(measured: Measured) -> str:
    table = measured.pairs.table
    if not len(measured.pairs):
        return "No pair could be tested."
    noun = "cluster" if table.clustered else "task"
    parts = [
        f"On tasks like these ({counted(len(measured.by_unit[0]), noun)}): "
        + _test_text(measured, measured.by_unit[0].tolist(), measured.task_test.p_value)
    ]
    if measured.suite_test is not measured.task_test:
        differences = (measured.candidate - measured.control).tolist()
        parts.append(
            f"On this very suite ({counted(len(measured.pairs), 'pair')}): "
            + _test_text(measured, differences, measured.suite_test.p_value)
        )
    return " ".join(parts)


def cost_of_success(pairs: Pairs) -> Cost | None:
    table = pairs.table
    if "cost_usd" not in table.metrics:
        return None
    costs = pairs.measured(table.metrics["cost_usd"])
    if not len(costs.pairs):
        return None
    passes = costs.pairs.measured(table.metrics["passed"])
    before, after = (
        float(cost.mean() / passed.mean()) if passed.any() else None
        for cost, passed in zip(costs.by_task[1:], passes.by_task[1:], strict=True)
    )
    extra = costs.delta / passes.delta if costs.delta > 0 and passes.delta > 0 else None
    parts = []
    if before and after is not None:
        change = percent(after / before - 1, signed=True)
        parts.append(
            f"Cost per success went from {dollars(before)} to {dollars(after)} ({change})."
        )
    if extra is not None and before is not None and after is not None and after <= before:
        parts.append("So the higher cost is justified, if the gain holds.")
    elif extra is not None:
        parts.append(f"Each extra success costs {dollars(extra)}.")
    return Cost(
        control_per_success=before,
        candidate_per_success=after,
        per_extra_success=extra,
        sentence=" ".join(parts),
    )


def _test_text(measured: Measured, differences: list[float], p: float) -> str:
    table = measured.pairs.table
    metric = table.metrics[table.primary]
    up, down = differences.count(metric.sign), differences.count(-metric.sign)
    if (
        metric.binary
        and not table.clustered
        and up + down + differences.count(0) == len(differences)
    ):
        return f"McNemar's exact test, {up:,} fixed and {down:,} regressed, {p_value(p)}."
    return f"paired sign-flip test, {p_value(p)}."
