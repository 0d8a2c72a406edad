"""Caveats about the run as a whole, the weightiest first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.findings import about_tasks
from pytest_convergence.gate.integrity import unmatched
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import Arm, Finding
from pytest_convergence.model.trials import CallCounts


def run_notes(
    data: RunData, arms: Mapping[str, Arm], calls: CallCounts | None
) -> Iterator[Finding]:
    table, run = data.table, data.run
    if calls and calls.cassette and not calls.sent:
        yield Finding(kind="no_live_call", fails=False)
    if not run.against and not run.baseline:
        yield from _indistinguishable(table, *arms)
    if run.stop and run.stop.kind == "early":
        yield Finding(
            kind="stopped_early",
            fails=False,
            count=len(table.trials),
            total=run.planned or 0,
            detail=run.stop.reason,
        )
    if data.superseded:
        tasks = sorted({table.task_index[trial.task] for trial in data.superseded})
        yield about_tasks("rechecked", table, np.array(tasks), fails=False)
    if run.skipped_arms:
        yield Finding(kind="arms_skipped", fails=False)
    if run.baseline:
        if len(new := np.flatnonzero(unmatched(table, run))):
            yield about_tasks("new_since_baseline", table, new, fails=False)
        control, *candidates = arms.values()
        now = {name for arm in candidates for name in arm.models}
        if control.models and now and set(control.models) != now:
            yield Finding(kind="other_models", fails=False)
        yield Finding(kind="baseline", fails=False)
    gating = (m.classes for m in table.metrics.values() if table.settings.gates_on(m.name))
    if (classes := next(filter(None, gating), None)) and classes.guessed:
        yield Finding(kind="positive_class", fails=False, detail=classes.guessed)
    repeating = [name for name in arms if table.repeats_itself(name)]
    for name in [""] if len(repeating) == len(arms) > 1 else repeating:
        yield Finding(kind="deterministic", fails=False, arm=name)


def _indistinguishable(table: TrialTable, control: str, *candidates: str) -> Iterator[Finding]:
    """Arms whose params differ from the control's, though none of their outputs does."""

    def outputs(arm: str) -> list[str | None]:
        return [trial.behaviour for trial in table.trials_of(arm)]

    params = table.settings.arms
    for arm in candidates:
        differs = (params.get(arm) or {}) != (params.get(control) or {})
        if differs and any(own := outputs(arm)) and own == outputs(control):
            yield Finding(kind="same_outputs", fails=False, arm=arm)
