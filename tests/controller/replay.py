"""Nights of evals drawn from published results, with the controller choosing the arms."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from pytest_convergence.controller.decision import choose
from pytest_convergence.controller.experience import WINDOW, Experience
from pytest_convergence.controller.strategies import Experiment, Rung

STRATEGIES = ("epsilon-greedy", "ucb1", "thompson")
IN_ORDER = "the arms in order, one a night"
EVERY_ARM = "no controller: every arm, every night"
TASKS = 30
BUDGET = 6_000  # trials in one replay; three times as many for the walk, which needs them
STEP = 60


class Replay:
    """The chance of a pass by arm and problem, for the problems that every arm has."""

    def __init__(self, rows):
        attempts, slices = defaultdict(list), {}
        for row in rows:
            attempts[row["arm"], row["task"]].append(int(row["passed"]))
            slices[row["task"]] = row["slice"]
        self.arms = list(dict.fromkeys(arm for arm, _ in attempts))
        tasks = [task for task in slices if all((arm, task) in attempts for arm in self.arms)]
        self.chances = np.array([[fmean(attempts[a, t]) for t in tasks] for a in self.arms])
        self.best = self.arms[self.chances.mean(axis=1).argmax()]
        self.members = {
            name: np.flatnonzero([slices[task] == name for task in tasks])
            for name in sorted(set(slices.values()))
        }

    def night(self, rng):
        """Each arm's pass rate overall, and in each slice."""
        passes = {}
        for name, members in self.members.items():
            count = round(TASKS * len(members) / self.chances.shape[1])
            chances = self.chances[:, rng.choice(members, count)]
            passes[name] = rng.random(chances.shape) < chances
        overall = np.hstack(list(passes.values())).mean(axis=1).tolist()
        return overall, {name: found.mean(axis=1).tolist() for name, found in passes.items()}


def leads(replay, strategy, seed, budget=BUDGET):
    """After each STEP trials, whether the best arm is the leader."""
    rng = np.random.default_rng(seed)
    others = [index for index, arm in enumerate(replay.arms) if arm != replay.best]
    control = int(rng.choice(others))
    order = [index for index in rng.permutation(len(replay.arms)).tolist() if index != control]
    ladder = [Rung(replay.arms[index], replay.arms[index]) for index in order]
    nights, evals, spent, right, curve = [], {}, 0, False, []
    gains = {rung.arm: [] for rung in ladder}
    while spent < budget:
        skip = ()
        if strategy == IN_ORDER and nights:
            skip = {rung.arm for rung in ladder} - {ladder[(len(nights) - 1) % len(ladder)].arm}
        elif strategy in STRATEGIES:
            recent = [experiment for night in nights[-WINDOW:] for experiment in night]
            known = Experience(recent, evals, ladder, len(nights), f"{seed} {len(nights)}")
            skip = choose(known, strategy).skip
        overall, slices = replay.night(rng)
        nights.append(
            [
                Experiment(
                    arm=replay.arms[index],
                    gain=overall[index] - overall[control],
                    lifts={name: rates[index] - rates[control] for name, rates in slices.items()},
                )
                for index in order
                if replay.arms[index] not in skip
            ]
        )
        evals = {name: rates[control] for name, rates in slices.items()}
        spent += TASKS * (len(nights[-1]) + 1)
        curve += [right] * (spent // STEP - 1 - len(curve))
        for experiment in nights[-1]:
            gains[experiment.arm].append(experiment.gain)
        right = max(gains, key=lambda arm: round(fmean(gains[arm]), 12)) == replay.best
    return [*curve, right][: budget // STEP]
