"""Judge a whole run: every candidate, every rule, one result."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pytest_convergence.gate.arms import describe_arm
from pytest_convergence.gate.comparison import Contrast, contrasts_of
from pytest_convergence.gate.data import ArmData, RunData
from pytest_convergence.gate.describe import describe
from pytest_convergence.gate.notes import run_notes
from pytest_convergence.gate.promotion import concealed
from pytest_convergence.gate.rules import gates_of
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.gate.task_rows import with_lone_rows
from pytest_convergence.model.result import Arm, Comparison, Result, Signal, TrialCounts, Verdict
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import CallCounts, Trial

_WORST_FIRST: tuple[Verdict, ...] = ("not-verified", "worse", "inconclusive", "tie", "better")


def evaluate(data: RunData) -> Result:
    """The result, with no sentences yet, and with tasks by their full names."""
    table, run, settings = data.table, data.run, data.table.settings
    control = run.arms[0]
    contrasts = contrasts_of(data)
    judged: Sequence[ArmData] = contrasts or [ArmData(data=data, arm=control)]
    gates = {each.arm: list(gates_of(each)) for each in judged}
    cleared = {name: all(each.passed for each in own) for name, own in gates.items()}
    contrasts = [_for_display(c) if cleared[c.arm] else c for c in contrasts]
    comparisons = tuple(describe(each, passed=cleared[each.arm]) for each in contrasts)
    promoting = settings.gate == "promote" and bool(contrasts)
    passed = any(cleared.values()) if promoting else all(cleared.values())

    withheld = {contrast.arm for contrast in contrasts if contrast.evidence.withheld}
    if table.heldout.any() and len(withheld) == len(contrasts) and (run.ladder or contrasts):
        withheld.add(control)
    arms = _arms(data, withheld)
    deciding = _deciding(comparisons, table, promoting=promoting)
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
        calls=(calls := _calls(data.trials)),
        arms=arms,
        comparisons=comparisons,
        signals=data.signals | {name: _without_mean_score(data.signals[name]) for name in withheld},
        gates=tuple(
            replace(each, blocking=each.passed or not passed)
            for own in gates.values()
            for each in own
        ),
        findings=tuple(run_notes(data, arms, calls)),
        run=replace(run, code={}),
    )


def _for_display(contrast: Contrast) -> Contrast:
    """A candidate that passed, without held-out figures that would be an uncounted look."""
    evidence = concealed(contrast.evidence, contrast.pairs, contrast.run)
    if evidence is contrast.evidence or contrast.worse:
        return contrast
    return dataclasses.replace(contrast, evidence=evidence, original=contrast)


def _deciding(
    comparisons: Sequence[Comparison], table: TrialTable, *, promoting: bool
) -> Comparison | None:
    """The best candidate where one must pass, and the worst where all must."""

    def standing(comparison: Comparison) -> tuple[bool, int, float]:
        held = comparison.heldout and comparison.heldout.heldout
        delta = (held or comparison.metrics[table.primary]).delta or 0
        gain = table.metrics[table.primary].sign * delta
        return comparison.passed, _WORST_FIRST.index(comparison.verdict), gain

    return (max if promoting else min)(comparisons, key=standing, default=None)


def _arms(data: RunData, withheld: set[str]) -> dict[str, Arm]:
    table, planned = data.table, _planned(data.table, data.run)
    arms = {
        name: describe_arm(data, name, planned=planned[name], visible_only=name in withheld)
        for name in data.run.arms
    }
    return arms if len(arms) > 1 else {n: with_lone_rows(table, n, arm) for n, arm in arms.items()}


def _calls(trials: Sequence[Trial]) -> CallCounts | None:
    counts = [trial.call_counts for trial in trials if trial.call_counts and not trial.reused]
    if not counts:
        return None
    totals = {}
    for field in CallCounts.__struct_fields__:
        if known := [value for each in counts if (value := getattr(each, field)) is not None]:
            totals[field] = math.fsum(known) if field.endswith("_usd") else sum(known)
    return replace(CallCounts(), **totals)


def _without_mean_score(signals: Mapping[str, Signal]) -> dict[str, Signal]:
    """From the mean over all tasks, that of the held-out ones would follow."""
    return {
        name: replace(signal, details={}) if name == "score_variance" else signal
        for name, signal in signals.items()
    }


def _planned(table: TrialTable, run: Run) -> dict[str, int]:
    """Each arm's share of the plan. A baseline's arm is already whole."""
    counts = {name: len(rows) for name, rows in table.rows.items()}
    running = list(counts)[1:] if run.baseline or run.unmatched else list(counts)
    remaining = (run.planned or 0) - sum(counts[name] for name in counts if name not in running)
    return counts | {name: max(counts[name], remaining // len(running)) for name in running}
