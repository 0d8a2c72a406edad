"""Predictions against an independent formula, and against seeded runs through the real gate."""

import numpy as np
import pytest
from scipy.stats import binom

from pytest_convergence.gate.power import sizing
from pytest_convergence.model.settings import Settings
from pytest_convergence.power.assumptions import Stated, assume
from pytest_convergence.power.breaks import chance_of_catching
from pytest_convergence.power.pilot import Pilot
from tests.power import populations
from tests.power.populations import ARMS, gate_passes, trial

RUNS = 500


def five_points_from(simulated, runs=RUNS):
    """Five points, beyond one standard error of the simulation itself."""
    return pytest.approx(simulated, abs=0.05 + (simulated * (1 - simulated) / runs) ** 0.5)


def stated(settings=None, **figures):
    return assume(None, Stated(**figures), settings or Settings()).suite


@pytest.mark.parametrize(
    ("tasks", "differ", "gain"), [(8, 0.8, 0.8), (20, 0.4, 0.3), (87, 0.17, 0.1), (900, 0.2, 0.04)]
)
def test_one_seed_has_the_power_of_mcnemars_exact_test(tasks, differ, gain):
    exact = 0
    for moved in range(1, tasks + 1):
        up = np.arange(moved + 1)
        found = up[binom.sf(up - 1, moved, 0.5) <= 0.025]
        exact += (
            binom.pmf(moved, tasks, differ) * binom.pmf(found, moved, (1 + gain / differ) / 2).sum()
        )
    suite = stated(
        Settings(min_sigma=0), tasks=tasks, seeds=1, pass_rate=0.2, flaky=0, differ=differ
    )
    assert sizing.chance(suite, "gain", gain) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    ("name", "seeds"), [("livecodebench.csv", 3), ("swebench_verified.csv", 1)]
)
def test_pilots_of_real_results_predict_the_gate(data, name, seeds):
    rng = np.random.default_rng(1)
    [population] = populations.random_pairs(name, 1, rng)
    suite = populations.planned(population[:, :, :3], seeds=seeds)
    tasks = sizing.tasks_needed(suite, "gain", populations.gain_of(population), 0.7)
    chances, _ = populations.from_pilots(population, 200, tasks, seeds, rng)
    assert chances.mean() == five_points_from(
        populations.promoted(population, tasks, seeds, RUNS, rng)
    )


def rates(rng, tasks, seeds, cluster=1):
    control = rng.beta(0.5, 0.5, tasks // cluster)
    candidate = np.where(rng.random(len(control)) < 0.4, rng.beta(1.5, 0.5, len(control)), control)
    chances = np.repeat([control, candidate], cluster, axis=1)
    return populations.trials_of(rng.random((2, tasks, seeds)) < chances[:, :, None], cluster)


def clusters(rng, tasks, seeds):
    return rates(rng, tasks, seeds, cluster=3)


def measured(field, sign):
    def draw(rng, tasks, seeds):
        levels = 50 + 5 * rng.normal(size=tasks) + [[0], [sign]] * rng.normal(2, 4, tasks)
        values = levels[:, :, None] + 5 * rng.normal(size=(2, tasks, seeds))
        return [
            trial(str(task), arm, seed, True, **{field: value})
            for arm, own in zip(ARMS, values.tolist(), strict=True)
            for task, seeds in enumerate(own)
            for seed, value in enumerate(seeds)
        ]

    return draw


@pytest.mark.parametrize(
    ("draw", "gain", "tasks", "settings"),
    [
        (rates, 0.1, 110, Settings()),
        (clusters, 0.1, 150, Settings()),
        (measured("score", 1), 2, 45, Settings()),
        (measured("tokens", -1), 2, 45, Settings(primary="tokens")),
    ],
    ids=["rates", "clusters", "score", "lower is better"],
)
def test_a_pilot_of_three_seeds_predicts_runs_of_two(draw, gain, tasks, settings):
    rng = np.random.default_rng(0)
    suite = Pilot.of(draw(rng, 3_000, 3), ARMS, settings).suite.sized(tasks=tasks, seeds=2)
    runs = 1_000 if draw is rates else 200  # the others take far longer a run
    simulated = np.mean([gate_passes(draw(rng, tasks, 2), settings) for _ in range(runs)])
    assert 0.3 < simulated < 0.9, "near 0 or 1, any prediction would do"
    assert sizing.chance(suite, "gain", gain) == five_points_from(simulated, runs)


CONTROL = np.repeat([1, 0.5, 0], [20, 12, 8])


@pytest.mark.parametrize(
    ("broken", "seeds", "confirm"), [(4, 3, False), (1, 3, True), (1, 1, True)]
)
def test_broken_tasks_are_caught_as_predicted(broken, seeds, confirm):
    rng, settings = (
        np.random.default_rng(0),
        Settings(gate="no-regression", seeds=seeds, confirm=confirm),
    )
    arms = np.stack([CONTROL, np.where(np.arange(40) < broken, 0, CONTROL)])
    simulated = np.mean([populations.blocked(arms, settings, rng) for _ in range(250)])
    suite = stated(settings, tasks=40, pass_rate=0.65, flaky=0.3)
    assert chance_of_catching(suite, broken, confirm=confirm) == five_points_from(simulated, 250)


def test_an_even_fall_is_blocked_as_predicted():
    rng, settings = np.random.default_rng(0), Settings(gate="no-regression", confirm=False)
    arms = np.stack([CONTROL, CONTROL * (1 - 0.1 / 0.65)])
    simulated = np.mean([populations.blocked(arms, settings, rng) for _ in range(RUNS)])
    suite = stated(tasks=40, pass_rate=0.65, flaky=0.3)
    assert sizing.chance(suite, "fall", 0.1) == five_points_from(simulated)


def test_a_gain_on_this_very_suite_is_promoted_as_predicted():
    rng, settings = np.random.default_rng(0), Settings(scope="suite")
    arms = np.stack(
        [CONTROL, np.where(np.isin(np.arange(40), [20, 21, 22, 23, 32, 33]), 1, CONTROL)]
    )
    simulated = 1 - np.mean([populations.blocked(arms, settings, rng) for _ in range(RUNS)])
    suite = stated(settings, tasks=40, pass_rate=0.65, flaky=0.3)
    assert sizing.chance(suite, "gain", 0.1) == five_points_from(simulated)
