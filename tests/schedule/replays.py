"""Published results, replayed in full and with `--early-stop`."""

from collections import defaultdict
from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from pytest_convergence.model.trials import Task
from tests.published import published
from tests.schedule.runs import drive

SEEDS = {"livecodebench.csv": 3, "swebench_verified.csv": 1}
SPLIT, MIXED = "tie: one arm, its seeds split", "tie: two arms, mixed task by task"
CLOSE, MIDDLING, CLEAR = "close: under 5 points", "5 to 10 points", "clear: 10 points or more"
KINDS = (SPLIT, MIXED, CLOSE, MIDDLING, CLEAR)
MOST_SEEDS = 160


class Results(NamedTuple):
    tasks: list[Task]
    passes: np.ndarray  # by arm, task and seed


class Replay(NamedTuple):
    file: str
    gate: str
    kind: str
    control: int
    candidate: int
    number: int


class Outcome(NamedTuple):
    full: bool  # whether the full run passes
    early: bool
    share: float  # of the full run's trials, confirmation included
    share_with_baseline: float | None


@cache
def results(file):
    """On the tasks that every arm has."""
    rows = published(file)
    if not rows:
        return None
    arms, slices = defaultdict(lambda: defaultdict(list)), {}
    for row in rows:
        arms[row["arm"]][row["task"]].append(row["passed"] == "1")
        slices[row["task"]] = row["slice"]
    names = sorted(set.intersection(*map(set, arms.values())))
    tasks = [Task(name=str(index), slice=(slices[name],)) for index, name in enumerate(names)]
    return Results(tasks, np.array([[arms[arm][name] for name in names] for arm in sorted(arms)]))


def draws(replay):
    """By arm, task and seed. Past the published seeds, a task's own results are drawn again."""
    rng = np.random.default_rng([replay.control, replay.candidate, replay.number])
    passes = results(replay.file).passes
    control, candidate = rng.permuted(passes[[replay.control, replay.candidate]], axis=2)
    if replay.kind == MIXED:
        swapped = rng.random((len(control), 1)) < 0.5
        control, candidate = np.where(swapped, [candidate, control], [control, candidate])
    rates = np.mean([control, candidate], axis=2, keepdims=True)
    first = np.split(control, 2, axis=1) if replay.kind == SPLIT else [control, candidate]
    return np.append(first, rng.random((2, len(control), MOST_SEEDS)) < rates, axis=2)


def one_replay(replay, baselines=True):
    passes, tasks, seeds = draws(replay).tolist(), results(replay.file).tasks, SEEDS[replay.file]

    def run(**options):
        return drive(
            tasks,
            lambda key: passes[key.arm != "control"][int(key.task)][key.seed - 1],
            gate=replay.gate,
            seeds=seeds,
            confirm=None if seeds > 1 else False,  # a file with one seed has no fresh ones
            run={"order_seed": hash(replay[3:])},
            **options,
        )

    full, early = run(), run(early_stop=True)
    # Under `promote` a baseline changes no decision, so a sample of the replays is enough.
    saved = baselines and replay.gate == "promote" and hash(replay[3:]) % 3 == 0
    with_baseline = run(early_stop=True, baseline=True).paid / full.paid if saved else None
    return Outcome(full.passed, early.passed, early.paid / full.paid, with_baseline)


def replays(file, gate, repeats, arms=None):
    """Every ordered pair of arms so many times, and half as many ties of each kind."""
    passes = results(file).passes
    arms = arms or range(len(passes))
    rates = passes.mean(axis=(1, 2))
    for number, (control, candidate) in enumerate([*permutations(arms, 2)] * repeats):
        gap = round(abs(rates[control] - rates[candidate]), 9)
        kind = CLOSE if gap < 0.05 else MIDDLING if gap < 0.1 else CLEAR
        yield Replay(file, gate, kind, control, candidate, number)
        if control < candidate:
            yield Replay(file, gate, MIXED, control, candidate, number)
        elif SEEDS[file] > 1:
            yield Replay(file, gate, SPLIT, control, control, number)
