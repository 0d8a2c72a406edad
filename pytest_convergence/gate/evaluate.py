"""Judge a whole run: every candidate, every rule, one result."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from msgspec.structs import replace

from pytest_convergence.gate.comparison import Contrast, contrasts_of
from pytest_convergence.gate.data import ArmData, RunData
from pytest_convergence.gate.figures.arms import describe_arms
from pytest_convergence.gate.figures.comparisons import describe
from pytest_convergence.gate.figures.notes import run_notes
from pytest_convergence.gate.promotion import concealed
from pytest_convergence.gate.rules import gates_of
from pytest_convergence.model.result import Comparison, Result, TrialCounts, Verdict
from pytest_convergence.model.trials import CallCounts, Trial

_WORST_FIRST: tuple[Verdict, ...] = ("not-verified", "worse", "inconclusive", "tie", "better")


def evaluate(data: RunData) -> Result:
    """The result, with no sentences yet, and with tasks by their full names."""
    table, run, settings = data.table, data.run, data.table.settings
    control, contrasts = run.arms[0], contrasts_of(data)
    judged: Sequence[ArmData] = contrasts or [ArmData(data=data, arm=control)]
    gates = [gate for each in judged for gate in gates_of(each)]
    failed = {gate.arm for gate in gates if not gate.passed}
    promoting = settings.gate == "promote" and bool(contrasts)
    passed = len(failed) < len(contrasts) if promoting else not failed
    contrasts = [each if each.arm in failed else _for_display(each) for each in contrasts]
    comparisons = tuple(describe(each, passed=each.arm not in failed) for each in contrasts)

    def standing(comparison: Comparison) -> tuple[bool, int, float]:
        held = comparison.heldout and comparison.heldout.heldout
        gain = table.primary_metric.sign * ((held or comparison.metrics[table.primary]).delta or 0)
        return comparison.passed, _WORST_FIRST.index(comparison.verdict), gain

    # The best candidate decides where one must pass, and the worst where all must.
    deciding = (max if promoting else min)(comparisons, key=standing, default=None)
    withheld = {contrast.arm for contrast in contrasts if contrast.evidence.withheld}
    if table.heldout.any() and len(withheld) == len(contrasts) and (run.ladder or contrasts):
        withheld.add(control)
    signals = {arm: dict(own) for arm, own in data.signals.items()}
    for arm in withheld:
        # From the mean score over all tasks, that of the held-out ones would follow.
        if spread := signals[arm].get("score_variance"):
            signals[arm]["score_variance"] = replace(spread, details={})
    arms, calls = describe_arms(data, withheld), _calls(data.trials)
    alone: Verdict | None = "not-verified" if judged[0].problems else None
    reused = sum(1 for trial in data.trials if trial.reused)
    return Result(
        passed=passed,
        verdict=deciding.verdict if deciding else alone,
        deciding=deciding.candidate if deciding else None,
        promoted=deciding.candidate if deciding and promoting and passed else None,
        gate=settings.gate,
        shadow=settings.shadow,
        suite=settings.suite,
        hypothesis=settings.hypothesis,
        primary=table.primary,
        score_range=table.metrics["score"].bounds if "score" in table.metrics else None,
        trials=TrialCounts(
            planned=run.planned or len(table.trials),
            run=len(data.trials) - reused,
            reused=reused,
            confirmation=len(data.fresh),
        ),
        calls=calls,
        arms=arms,
        comparisons=comparisons,
        signals=signals,
        gates=tuple(replace(gate, blocking=gate.passed or not passed) for gate in gates),
        findings=tuple(run_notes(data, arms, calls)),
        run=replace(run, code={}),
    )


def _for_display(contrast: Contrast) -> Contrast:
    """A candidate that passed a gate other than `promote` shows no held-out figures.

    They would be an uncounted look, with which to pick the luckiest of many.
    """
    counts_looks = contrast.run.ladder and contrast.table.heldout.any()
    if not counts_looks or contrast.settings.gate == "promote" or contrast.worse:
        return contrast
    evidence = concealed(contrast.evidence, contrast.pairs)
    return dataclasses.replace(contrast, evidence=evidence, original=contrast)


def _calls(trials: Sequence[Trial]) -> CallCounts | None:
    counts = [trial.call_counts for trial in trials if trial.call_counts and not trial.reused]
    if not counts:
        return None
    totals = {}
    for field in CallCounts.__struct_fields__:
        if known := [value for each in counts if (value := getattr(each, field)) is not None]:
            totals[field] = math.fsum(known) if field.endswith("_usd") else sum(known)
    return replace(CallCounts(), **totals)
