"""Simulated results whose truth is known, and how often the gate is wrong about them."""

import math
from collections import defaultdict
from functools import partial

import numpy as np

from pytest_convergence.gate.comparison import contrasts_of
from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.estimates import agreeing_with_test
from pytest_convergence.gate.rules import gates_of
from pytest_convergence.model.rows import trials_from_rows
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.stats.intervals import paired_interval
from pytest_convergence.stats.signflip import sign_flip

# These do not claim significance, so the error budget leaves them out; the last column has them.
PLAIN_LIMITS = {"max_drop", "verified"}


def rates(rng, tasks):
    """A suite as they come: many tasks that always or never pass, and some that are flaky."""
    return rng.beta(0.5, 0.4, tasks)


def outcomes(rng, arms, seeds, extra=lambda task: {}):
    return [
        {"task": task, "arm": arm, "seed": seed, "passed": bool(rng.random() < rate), **extra(task)}
        for arm, chances in enumerate(arms)
        for task, rate in enumerate(chances)
        for seed in range(seeds)
    ]


def unchanged(rng, tasks, seeds, arms=2):
    return outcomes(rng, [rates(rng, tasks)] * arms, seeds)


def equally_good(rng, tasks, seeds):
    """Arms of one quality that differ task by task: a null for promotion, not for regression."""
    return outcomes(rng, [rates(rng, tasks), rates(rng, tasks)], seeds)


def equally_good_clusters(rng, clusters, size):
    arms = [np.repeat(rates(rng, clusters), size) for _ in range(2)]
    return outcomes(rng, arms, 3, lambda task: {"cluster": task // size})


def unchanged_with_everything(rng, tasks, seeds):
    """Slices, a judge's score, a rare harmful event, and now and then a void trial."""

    def extra(task):
        lost = {"outcome": "void"} if rng.random() < 0.01 else {}
        return {
            "slice": f"s{task % 5}",
            "score": float(rng.uniform(0, 10)),
            "hallucination": bool(rng.random() < 0.05),
            **lost,
        }

    return outcomes(rng, [rates(rng, tasks)] * 2, seeds, extra)


def unchanged_scores(rng, tasks, seeds):
    level = rng.uniform(2, 8, tasks)
    return [
        {"task": task, "arm": arm, "seed": seed, "score": np.clip(rng.normal(level[task]), 0, 10)}
        for arm in range(2)
        for task in range(tasks)
        for seed in range(seeds)
    ]


def passes_by_arm(rows):
    arms = defaultdict(lambda: defaultdict(list))
    for row in rows:
        arms[row["arm"]][row["task"]].append(int(row["passed"]))
    return [np.array(list(tasks.values())) for tasks in arms.values()]


def split_seeds(rng, arms, tasks, seeds):
    """One real arm, its seeds dealt at random into two."""
    passes = rng.permuted(rng.permutation(arms[rng.integers(len(arms))])[:tasks], axis=1)
    return [
        {"task": task, "arm": arm, "seed": seed, "passed": int(passes[task, arm * seeds + seed])}
        for arm in range(2)
        for task in range(len(passes))
        for seed in range(seeds)
    ]


def error_rates(make_rows, runs, seed=0):
    """The shares of runs promoted, blocked by a statistical gate, and blocked by any gate."""
    rng = np.random.default_rng(seed)
    counts = np.zeros(3)
    for _ in range(runs):
        data = RunData.of(list(trials_from_rows(make_rows(rng))), Settings(), Run())
        failed = [{g.kind for g in gates_of(each) if not g.passed} for each in contrasts_of(data)]
        blocking = set().union(*failed) - {"promotion"}
        counts += not all(failed), bool(blocking - PLAIN_LIMITS), bool(blocking)
    return counts / runs


def _rate_differences(rng, tasks, seeds, gain):
    control = rates(rng, tasks)
    candidate = np.where(rng.random(tasks) < gain, 1.0, control)
    return (rng.binomial(seeds, candidate) - rng.binomial(seeds, control)) / seeds, 1.0


def _cost_differences(rng, tasks, sigma, factor):
    base = rng.lognormal(0, sigma, tasks)
    control, candidate = (base * scale * rng.lognormal(-0.045, 0.3, tasks) for scale in (1, factor))
    return candidate - control, np.ptp([control, candidate])


def _rare_fall(rng, tasks):
    control = rng.integers(6, 10, tasks).astype(float)
    candidate = control - 5 * (rng.random(tasks) < 0.1)
    return candidate - control, 10.0


def _real_pairs(rng, tasks, control, candidate):
    chosen = rng.integers(len(control), size=tasks)
    return (candidate - control)[chosen], np.ptp([control[chosen], candidate[chosen]])


MISS_RATE = 0.4 / 0.9
# Each population: how to draw differences and their span, the true mean, and its shape.
POPULATIONS = {
    "pass rate, 1 seed, no change": (partial(_rate_differences, seeds=1, gain=0), 0, "rate"),
    "pass rate, 3 seeds, +13 points": (
        partial(_rate_differences, seeds=3, gain=0.3),
        0.3 * MISS_RATE,
        "rate",
    ),
    "normal scores": (lambda rng, tasks: (rng.normal(0.5, 1, tasks), 10.0), 0.5, "score"),
    "scores, one task in ten falls by 5": (_rare_fall, -0.5, "score"),
    "skewed costs, no change": (partial(_cost_differences, sigma=1, factor=1), 0, "amount"),
    "skewed costs, +50%": (
        partial(_cost_differences, sigma=1, factor=1.5),
        0.5 * math.exp(0.5),
        "amount",
    ),
    "skewed costs, tripled": (
        partial(_cost_differences, sigma=1, factor=3),
        2 * math.exp(0.5),
        "amount",
    ),
}


def real_population(rows, field, *, shape):
    """Tasks drawn from a random pair of real arms, whose difference on all tasks is the truth."""
    arms = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row[field] != "":
            arms[row["arm"]][row["task"]].append(float(row[field]))
    common = sorted(set.intersection(*map(set, arms.values())))
    means = np.array([[np.mean(tasks[task][:3]) for task in common] for tasks in arms.values()])

    def draw(rng, tasks):
        control, candidate = means[rng.choice(len(means), 2, replace=False)]
        return *_real_pairs(rng, tasks, control, candidate), float((candidate - control).mean())

    return draw, None, shape


def coverage(population, tasks, runs, seed=0):
    """The share of intervals that hold the truth, as the report shows them."""
    draw, truth, shape = population
    rng = np.random.default_rng(seed)
    held = 0
    for _ in range(runs):
        differences, span, *own_truth = draw(rng, tasks)
        interval = paired_interval(differences, np.ones(tasks), shape=shape, span=span)
        low, high = agreeing_with_test(interval, differences.mean(), sign_flip(differences))
        held += low <= (own_truth[0] if own_truth else truth) <= high
    return held / runs
