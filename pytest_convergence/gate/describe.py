"""A comparison's figures, as the result states them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_convergence.gate import integrity, levels, preference
from pytest_convergence.gate.advice import Adviser
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.estimates import (
    TIE,
    estimate,
    every_seed_estimate,
    floor_of,
    scale,
    slice_estimate,
)
from pytest_convergence.gate.findings import about_change, about_tasks
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.promotion import describe_heldout
from pytest_convergence.gate.task_rows import task_rows
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.result import Comparison, Cost, Finding, MarginOutcome


def describe(contrast: Contrast, *, passed: bool) -> Comparison:
    table, primary, measured = contrast.table, contrast.primary, contrast.measured
    metrics = {
        name: contrast.primary_estimate if metric is primary else estimate(measured[name], metric)
        for name, metric in table.metrics.items()
    }
    moved = measured["passed"].task_differences
    arms = contrast.control, contrast.candidate
    rows, omitted = task_rows(contrast.pairs, arms, measured, contrast.candidates)
    deciding, adviser = contrast.evidence.measured, Adviser(contrast)
    return Comparison(
        control=contrast.control,
        candidate=contrast.candidate,
        verdict=contrast.verdict,
        passed=passed,
        tasks=len(moved),
        seeds=int(np.bincount(contrast.shown.task).max(initial=0)),
        pairs=len(measured["passed"].pairs),
        clusters=len(measured[primary.name].by_unit[0]) if table.clustered else None,
        fixed=int((moved > 0).sum()),
        regressed=int((moved < 0).sum()),
        metrics=metrics,
        pass_k=every_seed_estimate(contrast.shown),
        noise_floor=floor_of(deciding, primary) if len(deciding.pairs) else None,
        detectable=adviser.detectable,
        cost=_cost_of_success(contrast.shown),
        # Visible tasks only: a small slice would give a held-out task's result away.
        slices={
            name: slice_estimate(visible, primary)
            for name, members in contrast.slices.items()
            if len((visible := _visible(members)).pairs)
        },
        confirmation=contrast.confirmation,
        heldout=describe_heldout(contrast.pairs, contrast.evidence, contrast.run),
        rows=rows,
        rows_omitted=omitted,
        margin=_margin(contrast),
        possible_loss=_possible_loss(contrast) if passed else None,
        preference=preference.tally(contrast.shown),
        findings=(*_findings(contrast, adviser), *(_not_judged(contrast) if passed else ())),
    )


def _findings(contrast: Contrast, adviser: Adviser) -> Iterator[Finding]:
    primary, verdict, evidence = contrast.primary, contrast.verdict, contrast.evidence
    on_all = contrast.measured[primary.name]
    yield from _tests(on_all if contrast.worse else evidence.measured)
    if contrast.problems:
        return

    # It won on the visible tasks, and something else kept it from the held-out ones.
    won = evidence.measured.promotion_test.toward(primary.sign) <= levels.EARNS_A_LOOK
    ahead = won and bool(evidence.withheld) and verdict in ("inconclusive", "tie")
    measured = on_all if verdict in ("worse", "tie") and not ahead else evidence.measured
    test = measured.suite_test if verdict == "worse" else measured.promotion_test
    hidden = contrast.table.heldout[measured.by_task[0]]
    side = "held-out" if hidden.all() else "" if hidden.any() else "visible"
    width = contrast.margins.get(primary.name, TIE) if contrast.suite_worse else TIE
    yield about_change(
        "ahead" if ahead else "change",
        measured,
        primary,
        fails=False,
        threshold=width * scale(measured, primary),
        p_value=test.p_value,
        tasks=(),
        detail=side if contrast.table.heldout.any() else "",
    )
    if verdict == "inconclusive" and on_all.suite_test.toward(primary.sign) <= levels.PROMOTION:
        yield Finding(kind="repeatable_gain", fails=False)
    # Under a margin the question is another, and the margin's own finding says what is missing.
    if verdict == "inconclusive" and not ahead and primary.name not in contrast.margins:
        yield adviser.advice

    arms = contrast.control, contrast.candidate
    unpaired, _ = integrity.unpaired_tasks(contrast.pairs, *arms, contrast.run)
    if len(unpaired):
        yield about_tasks("tasks_left_out", contrast.table, unpaired, fails=False)
    if void := len(contrast.shown) - len(contrast.measured["passed"].pairs):
        yield Finding(kind="pairs_left_out", fails=False, count=void)


def _not_judged(contrast: Contrast) -> Iterator[Finding]:
    """The metrics that no rule reads, and that moved in what may be the wrong direction."""
    settings, judged = contrast.settings, integrity.required_metrics(contrast.table)
    for name, metric in contrast.table.metrics.items() if settings.gate != "none" else ():
        measured = contrast.measured[name]
        # Every report states the cost and the time by themselves.
        if name in judged or built_in(name).usage or not len(measured.pairs):
            continue
        p_value = min(measured.task_test.p_value, measured.suite_test.p_value)
        large = abs(measured.delta) >= settings.max_drop * scale(measured, metric)
        if (
            measured.delta
            and metric.sign * measured.delta <= 0
            and (large or p_value <= 2 * levels.REGRESSION)
        ):
            better = settings.direction(name) or ""
            yield about_change("not_judged", measured, metric, fails=False, tasks=(), detail=better)


def _tests(measured: Measured) -> Iterator[Finding]:
    """Where the test is McNemar's, the units that it counts as fixed and as regressed."""
    table = measured.pairs.table
    metric = table.metrics[table.primary]
    if not len(measured.pairs):
        return
    tests = [("task_test", measured.by_unit[0], measured.task_test)]
    if measured.suite_test is not measured.task_test:
        tests.append(("suite_test", measured.candidate - measured.control, measured.suite_test))
    for kind, differences, test in tests:
        up, down = (int((differences == side * metric.sign).sum()) for side in (1, -1))
        exact = metric.binary and not table.clustered and up + down == np.count_nonzero(differences)
        yield Finding(
            kind=kind,
            fails=False,
            total=len(differences),
            p_value=test.p_value,
            observed=up if exact else None,
            count=down if exact else 0,
        )


def _margin(contrast: Contrast) -> MarginOutcome | None:
    if contrast.problems or not contrast.margins:
        return None
    arms = contrast.control, contrast.candidate
    return MarginOutcome(
        ruled_out=not any(finding.fails for finding in contrast.margin_findings),
        trials=sum(t.purpose == "margin" and t.arm in arms for t in contrast.data.fresh),
        findings=tuple(contrast.margin_findings),
    )


def _possible_loss(contrast: Contrast) -> float | None:
    """The bad end of the interval that the report shows."""
    interval, primary = contrast.primary_estimate.ci, contrast.primary
    if contrast.settings.gate != "no-regression" or primary.name in contrast.margins:
        return None
    if interval is None:
        return primary.span if primary.bounds else None
    return max(0.0, *(-primary.sign * end for end in interval))


def _visible(measured: Measured) -> Measured:
    pairs = measured.pairs.visible()
    if len(pairs) == len(measured.pairs):
        return measured
    return pairs.measured(pairs.table.metrics[pairs.table.primary])


def _cost_of_success(pairs: Pairs) -> Cost | None:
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
    return Cost(control_per_success=before, candidate_per_success=after, per_extra_success=extra)
