"""A comparison's figures, as the result states them."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pytest_convergence.gate import integrity, levels
from pytest_convergence.gate.advice import Adviser
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.estimates import TIE, estimate, preference_tally
from pytest_convergence.gate.figures.task_rows import task_rows
from pytest_convergence.gate.findings import about_change, about_tasks
from pytest_convergence.gate.pairs import Measured
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.result import (
    Comparison,
    Cost,
    Estimate,
    Finding,
    HeldOut,
    MarginOutcome,
)
from pytest_convergence.stats.multiple import expected_best

_SLICE_DRAWS = 2_000  # a run may have hundreds of slices, and no gate reads their intervals


def describe(contrast: Contrast, *, passed: bool) -> Comparison:
    table, primary, measured = contrast.table, contrast.primary, contrast.measured
    metrics = {
        name: contrast.primary_estimate if metric is primary else estimate(measured[name])
        for name, metric in table.metrics.items()
    }
    moved = measured["passed"].task_differences
    rows, omitted = task_rows(contrast)
    deciding, adviser = contrast.evidence.measured, Adviser(contrast)
    return Comparison(
        control=contrast.control,
        candidate=contrast.arm,
        verdict=contrast.verdict,
        passed=passed,
        tasks=len(moved),
        seeds=int(np.bincount(contrast.shown.task).max(initial=0)),
        pairs=len(measured["passed"].pairs),
        clusters=len(contrast.on_primary.by_unit[0]) if table.clustered else None,
        fixed=int((moved > 0).sum()),
        regressed=int((moved < 0).sum()),
        metrics=metrics,
        pass_k=_every_seed(measured["passed"]),
        noise_floor=deciding.noise_floor if len(deciding.pairs) else None,
        detectable=adviser.detectable,
        cost=_cost_of_success(measured["cost_usd"]) if "cost_usd" in measured else None,
        # Visible tasks only: a small slice would give a held-out task's result away.
        slices={
            name: estimate(visible, draws=_SLICE_DRAWS)
            for name, own in contrast.slices.items()
            if len((visible := own.pairs.visible().primary if table.heldout.any() else own).pairs)
        },
        confirmation=contrast.confirmation,
        heldout=_heldout(contrast),
        rows=rows,
        rows_omitted=omitted,
        margin=_margin(contrast),
        possible_loss=_possible_loss(contrast) if passed else None,
        preference=preference_tally(contrast.shown),
        findings=(*_findings(contrast, adviser), *(_not_judged(contrast) if passed else ())),
    )


def _findings(contrast: Contrast, adviser: Adviser) -> Iterator[Finding]:
    primary, verdict, evidence = contrast.primary, contrast.verdict, contrast.evidence
    on_all = contrast.on_primary
    yield from _tests(on_all if contrast.worse else evidence.measured)
    if contrast.problems:
        return

    # It won on the visible tasks, and something else kept it from the held-out ones.
    won = evidence.measured.p_better <= levels.EARNS_A_LOOK
    ahead = won and bool(evidence.withheld) and verdict in ("inconclusive", "tie")
    measured = on_all if verdict in ("worse", "tie") and not ahead else evidence.measured
    test = measured.suite_test if verdict == "worse" else measured.promotion_test
    hidden = contrast.table.heldout[measured.by_task[0]]
    side = "held-out" if hidden.all() else "" if hidden.any() else "visible"
    width = contrast.margins.get(primary.name, TIE) if contrast.suite_worse else TIE
    yield about_change(
        "ahead" if ahead else "change",
        measured,
        fails=False,
        threshold=width * measured.scale,
        p_value=test.p_value,
        tasks=(),
        detail=side if contrast.table.heldout.any() else "",
    )
    if verdict == "inconclusive" and on_all.suite_test.toward(primary.sign) <= levels.PROMOTION:
        yield Finding(kind="repeatable_gain", fails=False)
    # Under a margin the question is another, and the margin's own finding says what is missing.
    if verdict == "inconclusive" and not ahead and not contrast.has_margin:
        yield adviser.advice

    unpaired, _ = integrity.unpaired_tasks(contrast.pairs, contrast.run)
    if len(unpaired):
        yield about_tasks("tasks_left_out", contrast.table, unpaired, fails=False)
    if void := len(contrast.shown) - len(contrast.measured["passed"].pairs):
        yield Finding(kind="pairs_left_out", fails=False, count=void)


def _not_judged(contrast: Contrast) -> Iterator[Finding]:
    """The metrics that no rule reads, and that moved in what may be the wrong direction."""
    settings, judged = contrast.settings, integrity.required_metrics(contrast.table)
    for name, measured in contrast.measured.items() if settings.gate != "none" else ():
        # Reports state the cost and the time by themselves, and a signal watches the search.
        if name in judged or built_in(name).field or not len(measured.pairs) or measured.gain > 0:
            continue
        p_value = min(measured.task_test.p_value, measured.suite_test.p_value)
        large = abs(measured.delta) >= settings.max_drop * measured.scale
        if measured.delta and (large or p_value <= 2 * levels.REGRESSION):
            better = settings.direction(name) or ""
            yield about_change("not_judged", measured, fails=False, tasks=(), detail=better)


def _tests(measured: Measured) -> Iterator[Finding]:
    """Where the test is McNemar's, the units that it counts as fixed and as regressed."""
    table, metric = measured.pairs.table, measured.metric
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
    return MarginOutcome(
        ruled_out=not any(finding.fails for finding in contrast.margin_findings),
        trials=sum(
            t.purpose == "margin" and t.arm in contrast.pairs.arms for t in contrast.data.fresh
        ),
        findings=tuple(contrast.margin_findings),
    )


def _possible_loss(contrast: Contrast) -> float | None:
    """The bad end of the interval that the report shows."""
    interval, primary = contrast.primary_estimate.ci, contrast.primary
    if contrast.settings.gate != "no-regression" or contrast.has_margin:
        return None
    if interval is None:
        return primary.span if primary.bounds else None
    return max(0.0, *(-primary.sign * end for end in interval))


def _every_seed(passed: Measured) -> Estimate | None:
    """pass^k: the share of tasks that passed on every seed."""
    tasks, control, candidate = passed.by_task
    if len(tasks) == len(passed.pairs):
        return None
    firsts = passed.pairs.where(np.searchsorted(passed.pairs.task, tasks))
    return estimate(Measured(firsts, passed.metric, 1.0 * (control == 1), 1.0 * (candidate == 1)))


def _heldout(contrast: Contrast) -> HeldOut | None:
    table, evidence, budget = contrast.table, contrast.evidence, contrast.run.ladder
    if not table.heldout.any() and not evidence.withheld:
        return None
    seen, promoting = contrast.pairs.visible().primary, contrast.settings.gate == "promote"
    gap = optimism = left = None
    if not evidence.withheld and len(seen.pairs) and len(evidence.measured.pairs):
        gap = round(seen.gain - evidence.measured.gain, 12)
    tried, (sums, sizes) = (
        contrast.candidates + (budget.candidates_tried if budget else 0),
        seen.by_unit,
    )
    if promoting and tried > 1 and len(sums) > 1:
        optimism = (
            expected_best(tried) * float(sums.std(ddof=1) / sizes.mean()) / math.sqrt(len(sums))
        )
    if budget:
        left = evidence.looks_left if promoting else budget.looks_allowed - budget.looks_used
    return HeldOut(
        visible=estimate(seen),
        heldout=None if evidence.withheld else estimate(evidence.measured),
        tasks=int(table.heldout.sum()),
        gap=gap,
        looked=promoting and not evidence.withheld,
        looks_left=left,
        optimism=optimism,
        findings=(evidence.withheld,) if evidence.withheld else (),
    )


def _cost_of_success(costs: Measured) -> Cost | None:
    if not len(costs.pairs):
        return None
    passes = costs.pairs.measured(costs.pairs.table.metrics["passed"])
    before, after = (
        float(cost.mean() / passed.mean()) if passed.any() else None
        for cost, passed in zip(costs.by_task[1:], passes.by_task[1:], strict=True)
    )
    extra = costs.delta / passes.delta if costs.delta > 0 and passes.delta > 0 else None
    return Cost(control_per_success=before, candidate_per_success=after, per_extra_success=extra)
