"""The metric pass^k: the chance that k seeds of a task all pass."""

from __future__ import annotations

import re

import numpy as np

from pytest_convergence.model.settings import Settings
from pytest_convergence.stats import Floats, Ints
from pytest_convergence.stats.rates import pass_k


def named_in(settings: Settings) -> dict[str, int | None]:
    """Each pass^k that the settings name, and its k. None stands for the number of seeds."""
    names = filter(None, [settings.primary, *settings.metrics])
    found = filter(None, (re.fullmatch(r"pass\^([1-9]\d{0,8}|k)", name) for name in names))
    return {each[0]: None if each[1] == "k" else int(each[1]) for each in found}


def chances(passed: Floats, tasks: Ints, k: int) -> Floats:
    """For each trial, its task's pass^k. A task with fewer trials must pass those it has."""
    runs, passes = np.bincount(tasks)[tasks], np.bincount(tasks, passed)[tasks]
    by_trial: Floats = 1.0 * (passes == runs)
    enough = runs > k
    if enough.any():
        by_trial[enough] = pass_k(passes[enough].astype(float), runs[enough].astype(float), k)
    return by_trial


def in_groups(passed: Floats, tasks: Ints, k: int) -> tuple[Ints, Floats]:
    """Independent tries of k trials each: where each begins, and whether all of it passed.

    Trials come in order of task. Those left over wait for the next seeds.
    """
    counts = np.bincount(tasks)
    turn = np.arange(len(tasks)) - (np.cumsum(counts) - counts)[tasks]
    starts = np.flatnonzero(turn % k == 0)
    complete = (turn[starts] == 0) | (turn[starts] + k <= counts[tasks[starts]])
    return starts[complete], np.minimum.reduceat(passed, starts)[complete]
