"""Whole loops on drawn trials: the loop's rules, its stalls, the gate and the history, without git.

A system is each task's chance of a pass. No call is shared between arms. The champion's planned
seeds are replayed, as stored answers would be, and all other trials are drawn anew.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytest_convergence.assessment import assess
from pytest_convergence.gate import levels
from pytest_convergence.history import append_run, with_history
from pytest_convergence.loop.config import Config, Eval
from pytest_convergence.loop.evals.rules import likely_to_pass, look_now, weigh_step
from pytest_convergence.loop.search.stalls import stall
from pytest_convergence.loop.state import Champion, Pivot, Round, State
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.power.plan import LOOP_HOLDOUT

ROUNDS = 30
SETTINGS = Settings(holdout=LOOP_HOLDOUT)
SEEDS = SETTINGS.seeds


class World(NamedTuple):
    tasks: list
    hidden: np.ndarray
    start: np.ndarray
    changes: list  # for each round, what it adds to each task's chance
    fixes: set  # the rounds that are real
    tuned: set  # those whose gain holds on no new task

    def true_gain(self, kept):
        chances = self.start
        for index in sorted(kept - self.tuned):
            chances = np.clip(chances + self.changes[index], 0, 1)
        return (chances - self.start).mean()


class Ending(NamedTuple):
    fixes_kept: bool  # all of them, on the best branch
    fixes_certified: bool  # all of them
    certified: bool  # anything
    true_gain: float  # of the best branch
    certified_gain: float  # the true gain of the certified branch
    claimed: float
    trials: int


def world(rng, size, *, fixes=0, spread=False, others=("noise",), length=ROUNDS):
    """Half of the tasks fail, a fifth pass 60% of the time, and the rest pass.

    A fix mends a tenth of the tasks. If `spread`, every task starts at 30% and a fix adds 10 points
    to each. The other rounds change nothing, do a little harm, or are tuned to the visible tasks.
    """
    tag = rng.integers(10**9)
    tasks = [Task(name=f"eval.py::test[{tag}-{n}]") for n in range(size)]
    hidden = np.array([task.is_hidden(SETTINGS.holdout) for task in tasks])
    place = np.arange(size) / size
    start = np.full(size, 0.3) if spread else np.select([place < 0.5, place < 0.7], [0, 0.6], 1.0)
    changes = [np.zeros(size) for _ in range(length)]
    kinds = rng.choice(others, length)
    for change, kind in zip(changes, kinds, strict=True):
        if kind == "tuned":
            change[rng.choice(np.flatnonzero(~hidden), 2)] = 1
        elif kind == "harmful":
            change[rng.choice(np.flatnonzero(place >= 0.5), size // 25)] = -0.5
    rounds = rng.choice(length, fixes, replace=False).tolist()
    for n, index in enumerate(rounds):
        changes[index] = np.full(size, 0.1) if spread else 1.0 * (np.arange(size) * 10 // size == n)
    tuned = {*np.flatnonzero(kinds == "tuned").tolist()} - {*rounds}
    return World(tasks, hidden, start, changes, {*rounds}, tuned)


def draw(rng, chances, seeds):
    return 1.0 * (rng.random((len(chances), seeds)) < chances[:, None])


def keep_if_it_rose(rng, world, trials=None):
    """The usual loop, on all the tasks. Given `trials`, it spends as many, on more seeds."""
    size = len(world.start)
    seeds = max(SEEDS, round(trials / size / (ROUNDS + 1))) if trials else SEEDS
    best, kept = world.start, set()
    first = record = draw(rng, best, seeds).mean()
    for index, change in enumerate(world.changes):
        tried = np.clip(best + change, 0, 1)
        if (score := draw(rng, tried, seeds).mean()) > record:
            best, record, kept = tried, score, kept | {index}
    gain, spent = world.true_gain(kept), seeds * size * (ROUNDS + 1)
    return Ending(kept >= world.fixes, False, False, gain, gain, record - first, spent)


class Loop:
    def __init__(self, rng, world, history):
        self.rng, self.world, self.history = rng, world, history
        self.seen = ~world.hidden
        self.best, self.kept, self.certified = world.start, set(), None
        self.looks, self.looks_left, self.looked_at = 0, SETTINGS.looks, set()
        self.trials = SEEDS * len(world.start)
        self.planned = draw(rng, world.start[self.seen], SEEDS)
        self.means = self.reference = self.planned.mean(axis=1)

    def run(self):
        config = Config(goal="g", eval=Eval())
        state = State(config=config, branch="", base="", champion=Champion(commit=""))
        for index in range(ROUNDS):
            if stalled := stall(state):
                if state.pivot_is_spent:
                    break
                state.pivot = Pivot(after=index, stall=stalled, action="redirect")
            wins, gain = self.step(index)
            outcome = "kept" if wins else "no-gain"
            state.rounds.append(
                Round(round=index + 1, engine="", parent=0, outcome=outcome, gain=gain)
            )
            if wins and look_now(
                looks_left=self.looks_left,
                looks_taken=self.looks,
                on_target=False,
                likely=self.likely,
            ):
                self.look()
        if self.kept != self.looked_at and self.looks_left:
            self.look()
        kept, claimed, _ = self.certified or (set(), 0, 0)
        gains = map(self.world.true_gain, (self.kept, kept))
        fixes = self.world.fixes
        return Ending(self.kept >= fixes, kept >= fixes, bool(kept), *gains, claimed, self.trials)

    def step(self, index):
        tried, drawn = np.clip(self.best + self.world.changes[index], 0, 1), []

        def measure(seeds):
            before = draw(self.rng, self.best[self.seen], seeds) if drawn else self.planned
            drawn.append([before, draw(self.rng, tried[self.seen], seeds)])
            self.trials += 2 * drawn[-1][0].size
            return drawn[-1]

        wins, gain = weigh_step(measure, SEEDS)
        if wins:
            fresh = [np.hstack(side) for side in zip(*drawn[1:], strict=True)]
            tasks = np.array(self.world.tasks, dtype=object)[self.seen]
            settings = Settings(gate="no-regression", confirm=False, seeds=gain.seeds)
            wins = assess(_trials(tasks, fresh), settings).passed
        if wins:
            self.best, self.kept = tried, self.kept | {index}
            self.planned = drawn[0][1]
            self.means = np.hstack([after for _, after in drawn]).mean(axis=1)
        return wins, gain.size

    def likely(self):
        alpha = levels.per_look(SETTINGS.looks)
        return likely_to_pass(self.means - self.reference, int(self.world.hidden.sum()), alpha)

    def look(self):
        tasks, hidden = self.world.tasks, self.world.hidden
        before, after = (draw(self.rng, each, SEEDS) for each in (self.world.start, self.best))
        trials = _trials(tasks, (before, after))
        run = Run(id=str(self.looks), arms=("0", "1"), fingerprint="one eval")
        run = with_history(self.history, run, SETTINGS, tasks, trials)
        result = assess(trials, SETTINGS, run)
        append_run(self.history, result, run, SETTINGS, tasks, trials)
        self.looks, self.looks_left = self.looks + 1, result.comparisons[0].heldout.looks_left
        self.trials, self.looked_at = self.trials + len(trials), self.kept
        self.reference, level = after[self.seen].mean(axis=1), after[hidden].mean()
        if result.promoted and (not self.certified or level > self.certified[-1] or level == 1):
            self.certified = self.kept, level - before[hidden].mean(), level


def simulate(rng, world):
    with tempfile.TemporaryDirectory() as folder:
        return Loop(rng, world, Path(folder, "history.jsonl")).run()


def means(endings):
    return Ending(*np.mean(endings, axis=0).tolist())


def _trials(tasks, arms):
    return [
        Trial(task=task.name, arm=str(arm), seed=seed, passed=ok, outcome=("missed", "passed")[ok])
        for arm, values in enumerate(arms)
        for task, row in zip(tasks, values.astype(bool).tolist(), strict=True)
        for seed, ok in enumerate(row, 1)
    ]
