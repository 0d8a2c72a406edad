"""The visible trials that a version missed."""

from __future__ import annotations

import random

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.buckets import in_bucket
from pytest_convergence.loop.evals import trials
from pytest_convergence.loop.evals.suite import Suite
from pytest_convergence.loop.state import Focus
from pytest_convergence.model.trials import Trial
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import clip, number

_OUTPUT_CHARS = 300


def misses_in(run: RunFolder, focus: Focus | None, seeds: int) -> tuple[int, int] | None:
    """How many of the planned trials fall in a bucket, for the champion and for the change."""
    if not focus or focus.by == "item":
        return None
    arms = [t.arm for t in run.journal.trials if t.seed <= seeds and _missed(t, focus)]
    return arms.count(run.run.arms[0]), arms.count(run.run.arms[-1])


def examples(
    suite: Suite, run: RunFolder, focus: Focus | None, seed: int, count: int
) -> list[dict[str, str]]:
    """One miss a task, in an order that differs by round. Without misses, the worst scores."""
    own = trials.own_trials(run, {*suite.visible})
    missed = {trial.task: trial for trial in own if _missed(trial, focus)}
    names = sorted(missed)
    random.Random(seed).shuffle(names)
    shown = [run.journal.load(missed[name]) for name in names[:count]]
    if not missed and suite.primary != "passed":
        one_a_task = {trial.task: trial for trial in own}
        means = trials.task_means(run, suite.visible, suite.settings)
        for index in np.argsort(means, kind="stable")[: min(count, int(np.isfinite(means).sum()))]:
            message = f"{suite.primary} {number(suite.sign * means[index])}"
            shown.append(
                replace(run.journal.load(one_a_task[suite.visible[index]]), message=message)
            )
    return [
        {
            "task": trial.task,
            "message": clip(trial.message or trial.outcome, _OUTPUT_CHARS),
            "output": clip(trial.output or "", _OUTPUT_CHARS),
        }
        for trial in shown
    ]


def _missed(trial: Trial, focus: Focus | None) -> bool:
    if trial.outcome not in ("missed", "errored"):
        return False
    return not focus or (focus.by != "item" and in_bucket(trial, focus.by, focus.name))
