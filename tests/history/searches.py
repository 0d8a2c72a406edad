"""Searches through many candidates, by the gate and the history.

Each task has its own chance of a pass. A candidate shifts every task's chance at random, and only
the real one shifts them upward on average. Every run draws fresh trials for both arms.
"""

import tempfile
from pathlib import Path

import numpy as np

from pytest_convergence.assessment import assess
from pytest_convergence.gate.comparison import contrasts_of
from pytest_convergence.gate.data import RunData
from pytest_convergence.history import append_run, with_history
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial, is_heldout

CANDIDATES = 30
SEEDS = 3
HOLDOUT = 0.3
GAIN = 0.1
REAL = "real"


def search(rng, size, *, held_out, real=False, tuned=False, holdout=HOLDOUT):
    """The candidates that one search promotes. A `tuned` one gains 15 points on visible tasks."""
    tag = rng.integers(10**9)
    tasks = [Task(name=f"eval.py::test[{tag}-{n}]") for n in range(size)]
    hidden = [is_heldout(t.name, cluster=None, pinned=False, holdout=holdout) for t in tasks]
    visible = ~np.array(hidden)
    chances = rng.beta(0.8, 0.8, size)
    settings = Settings(holdout=holdout if held_out else 0)
    position = rng.integers(CANDIDATES) if real else None
    promoted = []
    with tempfile.TemporaryDirectory() as folder:
        history = Path(folder, "history.jsonl")
        for index in range(CANDIDATES):
            name = REAL if index == position else f"worthless-{index}"
            gains = GAIN if name == REAL else 0.15 * tuned * visible
            arms = {"control": chances, name: _shifted(rng, chances, gains)}
            passes = {arm: rng.random((SEEDS, size)) < each for arm, each in arms.items()}
            gained = passes[name].sum(axis=0) - passes["control"].sum(axis=0)
            # To save time: it is behind on all tasks and on the visible ones, so it wins no test.
            if gained.sum() <= 0 and gained[visible].sum() <= 0:
                continue
            trials = _trials(tasks, passes)
            run = Run(id=name, arms=tuple(arms), fingerprint="one eval")
            if held_out:
                run = with_history(history, run, settings, tasks)
            [contrast] = contrasts_of(RunData.of(trials, settings, run))
            # A run that can neither promote nor spend a look is not worth its report.
            if not contrast.evidence.withheld if held_out else contrast.evidence.better:
                result = assess(trials, settings, run)
                append_run(history, result, run, settings, tasks, trials)
                promoted += [name] * result.passed
    return promoted


def rates(searches, size, **kind):
    """The shares of searches that promote a worthless candidate, and that promote the real one."""
    rng = np.random.default_rng([size, searches])
    found = [search(rng, size, **kind) for _ in range(searches)]
    false = sum(any(name != REAL for name in promoted) for promoted in found)
    return false / searches, sum(REAL in promoted for promoted in found) / searches


def _shifted(rng, chances, gains):
    """Chances that differ task by task, and by `gains` on average."""
    room = np.minimum(chances, 1 - chances)
    moved = chances + room * rng.uniform(-0.6, 0.6, len(chances))
    return moved + gains * (1 - moved) / (1 - chances.mean())


def _trials(tasks, passes):
    return [
        Trial(task=task.name, arm=arm, seed=seed, passed=ok, outcome="passed" if ok else "missed")
        for arm, by_seed in passes.items()
        for seed, row in enumerate(by_seed.tolist(), 1)
        for task, ok in zip(tasks, row, strict=True)
    ]
