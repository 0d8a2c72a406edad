"""Pilots and runs drawn from a population of tasks, for the tests and the benchmark."""

from functools import cache

import msgspec
import numpy as np

from pytest_convergence.gate.power import sizing
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.power.assumptions import Stated, assume
from pytest_convergence.power.pilot import Pilot
from pytest_convergence.power.plan import chance_range
from tests.schedule.replays import results
from tests.schedule.runs import ARMS, drive, gate_passes, suite

PILOTS = 40
PILOT_SEEDS = 3


def outcomes(name):
    """Passes by arm, task and seed, on the tasks that all arms have."""
    found = results(name)
    return found.passes if found else ()


def random_pairs(name, count, rng):
    """Pairs of arms from 4 to 20 points apart, the weaker first."""
    arms = outcomes(name)
    pairs = [np.stack([a, b]) for a in arms for b in arms if 0.04 <= b.mean() - a.mean() <= 0.2]
    return [pairs[index] for index in rng.permutation(len(pairs))[:count]]


def draw(population, tasks, seeds, rng):
    chosen = population[:, rng.integers(population.shape[1], size=tasks)]
    return rng.permuted(chosen, axis=2)[:, :, :seeds]


def trial(task, arm, seed, passed, **more):
    outcome = "passed" if passed else "missed"
    return Trial(task=task, arm=arm, seed=seed, passed=passed, outcome=outcome, **more)


@cache
def _both_endings(arm, task, seeds, cluster):
    named = {"cluster": f"c{task // cluster}"} if cluster > 1 else {}
    return [
        [trial(str(task), arm, seed, passed, **named) for passed in (False, True)]
        for seed in range(1, seeds + 1)
    ]


def trials_of(passes, cluster=1):
    """From passes by arm, task and seed. The trials are made once, which saves much of the time."""
    return [
        endings[passed]
        for arm, tasks in zip(ARMS, passes.tolist(), strict=False)
        for task, seeds in enumerate(tasks)
        for endings, passed in zip(
            _both_endings(arm, task, len(seeds), cluster), seeds, strict=True
        )
    ]


def planned(passes, tasks=None, seeds=None):
    """What the command concludes from this pilot."""
    pilot = Pilot.of(trials_of(passes), ARMS[: len(passes)], Settings())
    return assume(pilot, Stated(tasks=tasks, seeds=seeds), Settings()).suite


def gain_of(population):
    return float(population[1].mean() - population[0].mean())


def promoted(population, tasks, seeds, runs, rng):
    drawn = (draw(population, tasks, seeds, rng) for _ in range(runs))
    return np.mean([gate_passes(trials_of(passes), Settings()) for passes in drawn])


def from_pilots(population, size, tasks, seeds, rng, *, arms=2):
    """For each of many pilots of this size: the chance it predicts, and the range it gives."""
    gain = gain_of(population)
    pilots = (draw(population[:arms], size, PILOT_SEEDS, rng) for _ in range(PILOTS))
    models = [planned(pilot, tasks, seeds) for pilot in pilots]
    chances = np.array([sizing.chance(model, "gain", gain) for model in models])
    return chances, [chance_range(model, "gain", gain) for model in models]


def blocked(rates, settings, rng):
    """One run under the planner, confirmation included, of arms with these chances by task."""
    if not settings.confirms:
        passes = rng.random((*rates.shape, settings.seeds)) < rates[:, :, None]
        return not gate_passes(trials_of(passes), settings)
    chances = dict(zip(ARMS, rates.tolist(), strict=True))
    return not drive(
        suite(rates.shape[1]),
        lambda key: rng.random() < chances[key.arm][int(key.task)],
        **msgspec.to_builtins(settings),
    ).passed
