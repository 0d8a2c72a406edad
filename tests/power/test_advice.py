import random
from pathlib import Path

import pytest

from pytest_convergence import compare
from tests.support import rows_of


def advice_of(result):
    [found] = [each for each in result.comparisons[0].findings if each.kind == "advice"]
    return found


def noisy(rate):
    return lambda task, seed: random.Random(f"{rate} {task} {seed}").random() < rate * (task % 3)


@pytest.mark.parametrize("settings", [{}, {"holdout": 0.5}, {"scope": "suite"}])
def test_the_report_and_the_plan_agree(plan, pilot, settings):
    rows = rows_of({"a": noisy(0.25), "b": noisy(0.27)}, tasks=90)
    Path("convergence.yaml").write_text(str(settings))
    planned, result = plan(pilot(rows)), compare(rows, **settings)
    assert result.comparisons[0].detectable == planned["smallest_gain"] > 0

    advice = advice_of(result)
    goal = "gain" if advice.observed > 0 else "fall"
    [target] = plan(f"pilot.csv --{goal} {abs(advice.observed)}")["targets"]
    [tasks] = [size["tasks"] for size in target["sizes"] if size["seeds"] == 3]
    assert tasks <= 90 + advice.count <= 1.1 * tasks


@pytest.mark.parametrize(
    ("control", "scope", "verdict"), [("a", "tasks", "worse"), ("b", "suite", "better")]
)
def test_seeds_are_advised_where_the_suite_test_decides(control, scope, verdict):
    def run(seeds, **more):
        arms = {
            "a": lambda task, seed: {"passed": True, **more},
            "b": lambda task, seed: {"passed": task > 0, **more},
        }
        return compare(rows_of(arms, tasks=12, seeds=seeds), control=control, scope=scope)

    assert run(advice_of(run(3)).total).verdict == verdict
    repeating = advice_of(run(3, output="yes"))
    assert (repeating.total, repeating.detail) == (0, "seeds_agree")


def test_a_run_without_a_change_is_told_what_would_find_a_small_gain():
    half = dict.fromkeys("ab", lambda task, seed: task % 2 == 0)
    result = compare(rows_of(half, tasks=10))
    assert (advice_of(result).detail, advice_of(result).observed) == ("no_change", 0.05)
    assert "seed" not in result.comparisons[0].advice
    perfect = compare(rows_of(dict.fromkeys("ab", lambda task, seed: True), tasks=10))
    assert advice_of(perfect).detail == "no_room"
