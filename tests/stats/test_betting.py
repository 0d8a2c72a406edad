import itertools
import math

import numpy as np
import pytest

from pytest_convergence.stats.betting import Sweeps, judge_margin, seeds_to_pass
from tests.stats.margins import MIXED, lose, run


def sweeps_of(rows, **options):
    rows = np.asarray(rows, float)
    tasks, seeds = np.nonzero(~np.isnan(rows))
    return Sweeps.of(rows[tasks, seeds], tasks, seeds, **{"planned": rows.shape[1], **options})


@pytest.mark.parametrize("planned", [1, 3])
@pytest.mark.parametrize("side", [1, -1])
def test_at_the_margin_no_bet_gains_on_average(planned, side):
    """Every outcome of two unlike tasks, one of which lacks a seed, weighed by its chance."""
    chances = [{-1: 0.7, 0: 0.2, 1: 0.1}] * 3 + [{-1: 0.1, 0: 0.6, 1: 0.3}] * 2
    mean = 0.0
    for drawn in itertools.product([-1, 0, 1], repeat=5):
        sweeps = sweeps_of([drawn[:3], [*drawn[3:], np.nan]], planned=planned)
        chance = math.prod(chances[place][value] for place, value in enumerate(drawn))
        mean += chance * math.exp(sweeps.evidence(0.2, beyond=side < 0))
    assert 0.3 < mean <= 1


@pytest.mark.parametrize("how", ["thin", "fifth", "broken"])
@pytest.mark.parametrize("tasks", [10, 30])
def test_a_loss_of_the_margin_seldom_passes_on_steady_tasks(tasks, how):
    rng, control = np.random.default_rng(tasks), np.ones(tasks)
    ends = [run(control, *lose(control, 0.05, rng, how=how), rng, shared=True) for _ in range(100)]
    assert sum(status == "within_margin" for status, _ in ends) <= 8


def test_unchanged_code_passes_on_a_flaky_suite_that_loses_pairs():
    rng = np.random.default_rng(0)
    ends = [run(MIXED, MIXED, MIXED >= 0, rng, lost=0.02) for _ in range(100)]
    assert sum(status == "within_margin" for status, _ in ends) >= 85
    assert np.mean([seeds for _, seeds in ends]) < 11


def test_one_seed_is_judged_as_it_stands():
    sweeps = sweeps_of(np.full((40, 1), -0.002))
    assert judge_margin(sweeps, 0.10).status == "within_margin"
    too_few = judge_margin(sweeps, 0.02)
    assert (too_few.status, too_few.loss) == ("margin_open", pytest.approx(0.002))
    assert 0.07 < too_few.largest_loss < 0.1
    for seeds, status in (
        (too_few.seeds_needed - 1, "margin_open"),
        (too_few.seeds_needed + 1, "within_margin"),
    ):
        assert judge_margin(sweeps_of(np.full((40, seeds), -0.002)), 0.02).status == status


def test_the_order_of_the_pairs_does_not_matter():
    rng = np.random.default_rng(0)
    values, tasks, seeds = rng.uniform(-1, 1, 60), np.arange(60) // 3, np.arange(60) % 3
    order = rng.permutation(60)
    shuffled = Sweeps.of(values[order], 19 - tasks[order], seeds[order], planned=3)
    assert shuffled.evidence(0.1) == pytest.approx(sweeps_of(values.reshape(20, 3)).evidence(0.1))


def test_many_seeds_of_sound_tasks_do_not_outweigh_few_of_broken_ones():
    rows = np.zeros((20, 50))
    rows[:4] = [-1] + [np.nan] * 49
    found = judge_margin(sweeps_of(rows), 0.05)
    assert found.loss == pytest.approx(0.2)
    assert found.status != "within_margin"
    assert found.largest_loss > 0.2


def test_a_cluster_weighs_as_much_as_its_tasks():
    rows = np.zeros((20, 30))
    rows[0] = -0.5
    sizes = np.repeat([10.0] + [1] * 19, 30)
    assert judge_margin(sweeps_of(rows), 0.05).status == "within_margin"
    assert judge_margin(sweeps_of(rows, sizes=sizes), 0.05).largest_loss > 5 / 29


def test_it_says_why_it_fails():
    rows = np.zeros((100, 3))
    rows[:20] = -1
    assert judge_margin(sweeps_of(rows), 0.05, cap=30).status == "beyond_margin"
    assert judge_margin(sweeps_of(rows), 0.2, cap=30).status == "margin_out_of_reach"
    assert judge_margin(sweeps_of(np.zeros((10, 3))), 0.01, cap=10).status == "margin_out_of_reach"
    assert judge_margin(sweeps_of(np.zeros((10, 3))), 0.05, cap=10).status == "margin_open"


def test_steady_fixes_and_breaks_are_not_taken_for_noise():
    rows = np.zeros((100, 4))  # as noise, this variance would take 8
    rows[:15], rows[15:30] = 1, -1
    assert judge_margin(sweeps_of(rows), 0.05).status == "within_margin"


def test_without_any_difference_the_bound_is_within_twice_the_rule_of_three():
    assert 3 / 300 <= judge_margin(sweeps_of(np.zeros((100, 3))), 0.05).largest_loss < 6 / 300
    assert seeds_to_pass(20, 0, 0.05) == run(*[np.ones(20)] * 3, np.random.default_rng(0))[1]
