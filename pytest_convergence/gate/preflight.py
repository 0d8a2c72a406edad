"""What can be said about a plan before any trial is paid for."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from pytest_convergence.errors import InputError
from pytest_convergence.gate import levels, pass_k
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.result import Finding
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task
from pytest_convergence.signals import SIGNALS
from pytest_convergence.stats.signflip import fewest_units
from pytest_convergence.text import counted, quoted, suggestion


def check_signal_names(settings: Settings, own: Collection[str] = ()) -> None:
    """Refuse settings for a signal that is neither built in nor among the user's `own`."""
    for name in settings.signals:
        if name not in SIGNALS and name not in own:
            hint = suggestion(name, [*SIGNALS, *own])
            raise InputError(f"The settings name an unknown signal, {quoted(name)}. {hint}")


def check_plan(settings: Settings) -> None:
    """Refuse a pass^k that needs more seeds, and a margin on an amount that has no range."""
    for name, k in pass_k.named_in(settings).items():
        if k and k > settings.seeds:
            raise InputError(
                f"{quoted(name)} needs {counted(k, 'seed')}, and the run has {settings.seeds}. "
                f"Run with --seeds {k}."
            )
    named = [name for name, rule in settings.metrics.items() if rule.margin]
    for name in [*named, *([settings.primary] if settings.margin and settings.primary else [])]:
        if built_in(name).usage and not settings.declared_range(name):
            raise InputError(
                f"A margin is a share of a metric's range, and {quoted(name)} has none. Give it a "
                "`range` under `metrics`, or limit it with `max_increase`."
            )


def too_few_units(tasks: Sequence[Task], candidates: int, settings: Settings) -> list[Finding]:
    """Why this plan could not promote anything, however good the candidate."""
    if settings.gate != "promote" or not candidates:
        return []
    visible: set[str] = set()
    hidden: set[str] = set()
    for task in tasks:
        (hidden if task.is_hidden(settings.holdout) else visible).add(task.cluster or task.name)
    demands = [(len(visible), "", levels.PROMOTION / candidates)]
    if hidden or settings.holdout:
        demands = [
            (len(hidden), "held-out", levels.per_look(settings.looks)),
            (len(visible), "visible", levels.EARNS_A_LOOK),
        ]
    unit = "cluster" if any(task.cluster for task in tasks) else "task"
    per_unit = settings.seeds if settings.scope == "suite" else 1
    return [
        Finding(kind="too_few_units", subject=unit, count=count, total=needed, detail=side)
        for count, side, alpha in demands
        if count < (needed := math.ceil(fewest_units(alpha) / per_unit))
    ]
