"""Caveats about the run as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime

import numpy as np

from pytest_convergence.gate.integrity import unmatched
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import Arm
from pytest_convergence.model.run import Baseline, Run
from pytest_convergence.text import duration, listed, quoted


def run_notes(table: TrialTable, run: Run, arms: Mapping[str, Arm]) -> Iterator[str]:
    yield from run.notes
    if run.stop and run.stop.kind == "early":
        part = f"{len(table.trials):,} of {run.planned or 0:,} planned trials"
        yield f"{run.stop.reason} The estimates rest on {part}."
    if run.skipped_arms:
        yield f"The controller skipped {listed(run.skipped_arms)}."
    if run.baseline:
        yield from _baseline_notes(table, run, run.baseline, arms)
    if repeating := [name for name in arms if _repeats_itself(table, name)]:
        yield (
            f"In {listed(repeating)}, every task gave one output on all its seeds: the system is "
            "deterministic, or a response cache ignores the seed. More seeds add nothing."
        )


def _baseline_notes(
    table: TrialTable, run: Run, baseline: Baseline, arms: Mapping[str, Arm]
) -> Iterator[str]:
    facts = [f"commit {quoted(baseline.commit[:12])}" if baseline.commit else "no known commit"]
    if baseline.started and run.started:
        age = datetime.fromisoformat(run.started) - datetime.fromisoformat(baseline.started)
        facts.append(f"{duration(age.total_seconds())} old")
    if baseline.fingerprint:
        facts.append(f"fingerprint {quoted(baseline.fingerprint[:12])}")
    yield (
        f"The control is arm {quoted(baseline.arm)} of the saved run {quoted(baseline.path)} "
        f"({', '.join(facts)})."
    )
    if labels := [table.label(task) for task in np.flatnonzero(unmatched(table, run)).tolist()]:
        yield f"New or changed since the baseline, so not compared: {listed(labels, 20)}."
    control, *candidates = arms.values()
    for field in ("models", "judges"):
        before = getattr(control, field)
        now = sorted({name for arm in candidates for name in getattr(arm, field)})
        if before and now and set(before) != set(now):
            yield (
                f"The baseline's {field} ({listed(before)}) differ from this run's "
                f"({listed(now)}), which may explain a difference."
            )


def _repeats_itself(table: TrialTable, arm: str) -> bool:
    first: dict[str, str] = {}
    repeated = False
    for row in table.rows[arm].tolist():
        trial = table.trials[row]
        if trial.behaviour and trial.output_bytes is not None:
            repeated = repeated or trial.task in first
            if first.setdefault(trial.task, trial.behaviour) != trial.behaviour:
                return False
    return repeated
