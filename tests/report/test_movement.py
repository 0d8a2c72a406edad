"""Which tasks are called regressed or fixed."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace
from scipy.stats import binom
from scipy.stats import t as student

from pytest_convergence import compare
from pytest_convergence.model.result import Confirmation, SeedPair
from pytest_convergence.report.tasks.listing import tally
from pytest_convergence.report.tasks.movement import _beyond_seed_noise, _student_tail, movements
from tests.support import rows_of


def compared(control, candidate, **size):
    return compare(rows_of({"a": control, "b": candidate}, **size)).comparisons[0]


def counts(comparison, primary="passed"):
    return Counter(each.movement.name.lower() for each in movements(comparison, primary))


@pytest.fixture(scope="module")
def steady():
    return compared(lambda t, s: True, lambda t, s: True, tasks=1)


def simulated(steady, rates, rng, seeds):
    """A comparison of tasks that pass at these pairs of rates."""

    def row(index, pair):
        ends = [[("missed", "passed")[rng.random() < p] for p in pair] for _ in range(seeds)]
        chips = tuple(SeedPair(seed, *each) for seed, each in enumerate(ends))
        return replace(steady.rows[0], task=str(index), label=str(index), seeds=chips)

    return replace(steady, rows=tuple(row(*each) for each in enumerate(rates)))


def coins(*rates):
    return lambda rng: [(rng.random() < p) - (rng.random() < p) for p in rates]


def scores(*spreads):
    return lambda rng: [rng.gauss(0, spread) for spread in spreads]


NOISE = {
    "one flaky task": coins(0.5),
    "three flaky tasks": coins(0.6, 0.6, 0.6),
    "some flakier than others": coins(*[0.5] * 4, *[0.9] * 12),
    "one score": scores(1),
    "scores of unlike spread": scores(*(1.5**n for n in range(10))),
}


@pytest.mark.parametrize("seeds", [2, 3, 5, 8])
@pytest.mark.parametrize("noise", NOISE)
def test_identical_code_has_a_regressed_or_fixed_task_in_at_most_one_run_of_twenty(noise, seeds):
    rng, runs, called = random.Random(0), 400, 0
    for _ in range(runs):
        gains = list(zip(*(NOISE[noise](rng) for _ in range(seeds)), strict=True))
        called += bool(list(_beyond_seed_noise([sum(each) / seeds for each in gains], gains)))
    assert called <= binom.ppf(0.99, runs, 0.05)


@pytest.mark.parametrize("df", [1, 2, 4, 30])
def test_the_tail_of_students_t_is_near_scipys_and_errs_upward(df):
    for tail in (0.1, 0.025, 0.005):
        assert 0.95 * tail < _student_tail(student.isf(tail, df), df) < 2 * tail


def test_flaky_tasks_of_identical_code_only_fall_and_rise(steady):
    rng, rates = random.Random(0), [(0.6, 0.6)] * 15 + [(1, 1)] * 10
    runs = [counts(simulated(steady, rates, rng, 3)) for _ in range(100)]
    assert sum(bool(run["regressed"] + run["fixed"]) for run in runs) <= 5
    assert sum(run["fell"] for run in runs) > 100


def test_broken_tasks_stand_out_among_flaky_ones(steady):
    rng, rates = random.Random(0), [(1, 0)] * 10 + [(0.6, 0.6)] * 15
    runs = [counts(simulated(steady, rates, rng, 3))["regressed"] for _ in range(100)]
    assert sum(count >= 10 for count in runs) >= 80
    assert max(runs) <= 13


def test_a_steady_break_is_regressed_and_one_miss_only_varied():
    comparison = compared(lambda t, s: True, lambda t, s: t != 0 and (t, s) != (1, 1))
    assert (
        tally(comparison, movements(comparison, "passed"))
        == "1 regressed (`t000`). 1 more only varied."
    )
    assert comparison.regressed == 2


def test_fresh_seeds_outrank_the_planned_ones():
    comparison = compared(lambda t, s: True, lambda t, s: t != 0 and (t, s) != (1, 1))
    found = Confirmation(suspected=("t000", "t001"), broken=("t001",))
    moved = movements(replace(comparison, confirmation=found), "passed")[:2]
    assert [(m.row.label, m.movement.name) for m in moved] == [
        ("t001", "REGRESSED"),
        ("t000", "FELL"),
    ]


def test_with_one_seed_only_a_lopsided_change_names_tasks():
    even = compared(lambda t, s: t < 17, lambda t, s: t >= 17, tasks=40, seeds=1)
    assert counts(even) == {"fell": 17, "rose": 23}
    assert "40 varied" in tally(even, movements(even, "passed"))
    lopsided = compared(lambda t, s: t < 37, lambda t, s: t >= 37, tasks=40, seeds=1)
    assert counts(lopsided) == {"regressed": 37, "rose": 3}


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_score_must_move_by_more_than_its_noise(seeds):
    rng = random.Random(1)

    def arm(loss):
        return lambda task, seed: {"score": 5 + rng.gauss(0, 0.1) - loss * (task < 30)}

    found = counts(compared(arm(0), arm(2), tasks=60, seeds=seeds), "score")
    assert 30 <= found["regressed"] <= 36
    assert not found["fixed"]


def test_a_rise_is_a_regression_where_lower_is_better():
    arms = {"a": lambda t, s: {"errors": t}, "b": lambda t, s: {"errors": t + 2 * (t < 3)}}
    result = compare(rows_of(arms), primary="errors", metrics={"errors": {"better": "lower"}})
    assert counts(result.comparisons[0], "errors") == {"regressed": 3, "same": 17}


def test_a_steady_but_tiny_move_is_not_worth_a_word():
    comparison = compared(lambda t, s: {"score": t}, lambda t, s: {"score": t - 0.002})
    assert counts(comparison, "score") == {"fell": 20}


def test_tasks_follow_a_metric_of_the_whole_suite():
    def classifier(wrong):
        return lambda t, s: {"passed": True, "expected": t % 2, "predicted": (t + (t < wrong)) % 2}

    result = compare(rows_of({"a": classifier(0), "b": classifier(8)}), primary="f1")
    assert counts(result.comparisons[0], "f1") == {"regressed": 8, "same": 12}
    assert (result.examples[0].control.text, result.examples[0].candidate.text) == ("0", "1")

    arms = {"a": lambda t, s: t < 10, "b": lambda t, s: s > 1}
    comparison = compare(rows_of(arms), primary="pass^3").comparisons[0]
    assert counts(comparison, "pass^3")["regressed"] == 10
    assert not counts(comparison, "pass^3")["fixed"]
