"""Simulated pull requests, run through the planner and the gate, with model calls that count."""

from collections import defaultdict
from functools import cache
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from pytest_convergence.model.trials import CallCounts
from tests.published import published
from tests.schedule.runs import VOID, drive, suite

USUAL = np.repeat([1.0, 0.6, 0.0], [25, 15, 10])
SENT, SHARED = CallCounts(sent=1), CallCounts(shared=1)


class Change(NamedTuple):
    """Each task's mean before and after.

    `touched` is each task's chance, at one seed, of reaching the change. Other calls are shared.
    """

    control: np.ndarray
    candidate: np.ndarray
    touched: np.ndarray | None = None
    scores: bool = False  # continuous ones, and not passes


def simulate(change, rng, *, stored=None, plan=None, lost=0.0, seeds=3, **options):
    """The run as it was played, and the calls sent as a share of a plain run's.

    `stored` seeds the control's stored answers, and `lost` is the share of live calls that fail.
    `plan` seeds the planned trials, so that they end alike in whatever order they run.
    """
    count, answered = len(change.control), set()
    luck = defaultdict(lambda: rng.random(count).tolist())
    if plan is not None:
        keys = list(product(("control", "candidate", "reach"), range(1, seeds + 1)))
        rows = np.random.default_rng(plan).random((len(keys), count)).tolist()
        luck.update(zip(keys, rows, strict=True))
    if stored is not None:
        old = np.random.default_rng(stored).random((seeds, count)).tolist()
        luck.update({("control", seed): row for seed, row in enumerate(old, 1)})

    def reaches(task, seed):
        share = change.touched[task]
        return luck["reach", seed][task] < share if 0 < share < 1 else share

    def outcome(key):
        task = int(key.task)
        own = change.touched is None or reaches(task, key.seed)
        request = key.arm if own else "control"
        replayed = stored is not None and request == "control" and key.seed <= seeds
        free = replayed or (request, task, key.seed) in answered
        if not free and lost and rng.random() < lost:
            return {**VOID, "transient": True, "call_counts": SENT}
        answered.add((request, task, key.seed))
        avoided = not own and change.touched[task] > 0
        mean = (change.control if key.arm == "control" or avoided else change.candidate)[task]
        drawn = luck[request, key.seed][task]
        fields = {"passed": bool(drawn < mean)}
        if change.scores:
            fields = {"passed": True, "score": mean + min(mean, 1 - mean) * (2 * drawn - 1)}
        return {**fields, "replayed": replayed, "call_counts": SHARED if free else SENT}

    options = {"gate": "no-regression", "reuse": stored is not None, "seeds": seeds, **options}
    played = drive(suite(count), outcome, **options)
    sent = sum(trial.call_counts.sent for trial in played.trials if not trial.reused)
    return played, sent / (2 * count * seeds)


def broken(rates, tasks, rate=0.0):
    """The first so many tasks fall to this rate."""
    return Change(rates, np.append(np.full(tasks, rate), rates[tasks:]))


@cache
def pass_rates(file):
    """By arm and task, on the tasks that every arm has. None without the data."""
    arms = defaultdict(lambda: defaultdict(list))
    for row in published(file) or ():
        arms[row["arm"]][row["task"]].append(int(row["passed"]))
    if not arms:
        return None
    tasks = sorted(set.intersection(*map(set, arms.values())))
    return np.array([[np.mean(own[task]) for task in tasks] for own in arms.values()])


def trade(rng, tasks, loss):
    """Two real models on a sample of LiveCodeBench, where the second is within a point of being
    `loss` worse."""
    rates = pass_rates("livecodebench.csv")
    pairs = list(permutations(rates, 2))
    while True:
        control, candidate = pairs[rng.integers(len(pairs))]
        chosen = rng.choice(len(control), tasks, replace=False)
        if abs((control - candidate)[chosen].mean() - loss) <= 0.01:
            return Change(control[chosen], candidate[chosen])
