"""What the loop reads from a saved run. The version in question is the run's last arm."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.gate.comparison import contrasts_of
from pytest_convergence.gate.data import ArmData, RunData
from pytest_convergence.gate.figures.buckets import in_bucket
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.loop.evals.rules import Gain
from pytest_convergence.loop.state import Focus
from pytest_convergence.model.result import Gate, Result
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.stats import Floats
from pytest_convergence.store.folder import TRIALS, RunFolder
from pytest_convergence.store.journal import stored_trials
from pytest_convergence.text import clip, number, quoted

_CLEAR_LIFT = 2  # standard errors
_MOST_SLICES = 10
_EXAMPLE_CHARS = 300


def relabelled(run: RunFolder, arms: Sequence[str], seed_offset: int) -> Iterator[Trial]:
    """The planned trials, whole, under the loop's names and the seeds that the evals saw."""
    names = dict(zip(run.run.arms, arms, strict=True))
    for trial, _ in stored_trials(run.path / TRIALS):
        if not trial.confirmation:
            yield replace(trial, arm=names[trial.arm], seed=trial.seed + seed_offset)


def primary_metric(run: RunFolder) -> tuple[str, bool]:
    """The metric that a comparison would rest on, and whether it is a share of trials."""
    missed = any(trial.outcome == "missed" for trial in run.journal.trials)
    if not run.settings.primary and not missed and any(task.prefers for task in run.tasks):
        return "preference", False
    table = TrialTable(run.journal.trials, run.run.arms, run.settings)
    # Measurements differ in their number of seeds, which must not change the metric.
    name = table.primary.replace("^k", f"^{run.settings.seeds}")
    return name, table.primary_metric.rate


def values(
    run: RunFolder, tasks: Sequence[str], settings: Settings, first_seed: int = 0
) -> list[Floats]:
    """For each arm, the primary metric by task and seed, negated where lower is better."""
    place = {name: n for n, name in enumerate(tasks)}
    chosen = [t for t in run.journal.trials if t.task in place and t.seed >= first_seed]
    table = TrialTable(chosen, run.run.arms, settings)
    metric, seeds = table.primary_metric, np.unique(table.seed)
    order = np.array([place[name] for name in table.tasks], dtype=np.intp)
    found = []
    for every in table.rows.values():
        rows = every[metric.known(every, table.task[every])]
        found.append(np.full((len(tasks), len(seeds)), np.nan))
        cells = order[table.task[rows]], np.searchsorted(seeds, table.seed[rows])
        found[-1][cells] = metric.sign * metric.of(rows, table.task[rows])
    return found


def task_means(run: RunFolder, tasks: Sequence[str], settings: Settings) -> Floats:
    found = values(run, tasks, settings)[-1]
    counts = np.sum(~np.isnan(found), axis=1)
    return np.where(counts, np.nansum(found, axis=1) / np.maximum(counts, 1), np.nan)


def lifted_slices(tasks: Sequence[Task], before: Floats, after: Floats) -> dict[str, float]:
    """The slices that clearly rose, each with its new value."""
    members: dict[str, list[int]] = {}
    for index, task in enumerate(tasks):
        for name in task.slice:
            members.setdefault(name, []).append(index)
    gains = ((name, Gain.of(before[rows], after[rows])) for name, rows in members.items())
    return dict([(n, gain.after) for n, gain in gains if gain.reaches(_CLEAR_LIFT)][:_MOST_SLICES])


def is_miss(trial: Trial, focus: Focus | None) -> bool:
    if trial.outcome not in ("missed", "errored"):
        return False
    return not focus or (focus.by != "item" and in_bucket(trial, focus.by, focus.name))


def examples(
    run: RunFolder, tasks: Sequence[str], settings: Settings, focus: Focus | None, seed: int
) -> Iterator[dict[str, str]]:
    """One miss a task, in an order that differs by `seed`. Without misses, the worst scores."""
    wanted, primary = set(tasks), settings.primary or "passed"
    own = [t for t in run.journal.trials if t.arm == run.run.arms[-1] and t.task in wanted]
    shown = {trial.task: trial for trial in own if is_miss(trial, focus)}
    order, scores = sorted(shown), {}
    random.Random(seed).shuffle(order)
    if not shown and primary != "passed":
        shown, means = {trial.task: trial for trial in own}, task_means(run, tasks, settings)
        sign = -1 if settings.direction(primary) == "lower" else 1
        worst = (n for n in np.argsort(means, kind="stable") if np.isfinite(means[n]))
        scores = {tasks[n]: f"{primary} {number(sign * means[n])}" for n in worst}
    for task in order or scores:
        trial = run.journal.load(shown[task])
        yield {
            "task": task,
            "message": clip(scores.get(task) or trial.message or trial.outcome, _EXAMPLE_CHARS),
            "output": clip(trial.output or "", _EXAMPLE_CHARS),
        }


def failed(result: Result) -> list[Gate]:
    """A loop may begin from a system that passes nothing, so that alone fails no gate here."""
    return [
        gate
        for gate in result.gates
        if not gate.passed and {f.kind for f in gate.findings if f.fails} != {"nothing_passed"}
    ]


def unverified(trials: Sequence[Trial], settings: Settings, run: Run) -> str | None:
    """Why these trials cannot be trusted. Only then is a whole result worked out, for its words."""
    data = RunData.of(trials, settings, run)
    judged = contrasts_of(data)[0] if len(run.arms) > 1 else ArmData(data=data, arm=run.arms[0])
    if not judged.problems:
        return None
    result = assess(trials, replace(settings, signals={}), run)
    reason = next((gate.reason for gate in failed(result) if gate.kind == "verified"), None)
    errors = result.arms[run.arms[-1]].errors
    if reason and errors and errors[0].name[:40] not in reason:
        return f"{reason} Most often: {quoted(errors[0].name, 200)}."
    return reason
