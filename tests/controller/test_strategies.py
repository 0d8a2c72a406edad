import csv
import os
from collections import Counter
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_convergence import InputError
from pytest_convergence.controller.decision import choose
from pytest_convergence.controller.experience import Experience
from pytest_convergence.controller.strategies import (
    Experiment,
    Rung,
    built_in,
    shown_worse,
    thompson_pick,
)
from tests.controller.replay import EVERY_ARM, STRATEGIES, Replay, leads

LADDER = [Rung(arm, arm) for arm in "abc"]
EVALS = {"easy": 0.8, "hard": 0.2}
HISTORY = [
    Experiment(arm="a", gain=0.3, lifts={"easy": 0.6, "hard": 0.0}),
    Experiment(arm="b", gain=0.1, lifts={"easy": 0.0, "hard": 0.2}),
    Experiment(arm="c", gain=0.0, lifts={"easy": -0.1, "hard": 0.1}),
]


def greedy(history, evals=EVALS, ladder=LADDER, *, epsilon="0", seed=0):
    with patch.dict(os.environ, CONVERGENCE_EPSILON=epsilon):
        return built_in("epsilon-greedy", Random(seed)).decide(history, evals, ladder)


def repeated(**gains):
    return [Experiment(arm=arm, gain=gain) for arm, values in gains.items() for gain in values]


def test_the_recipe_that_lifted_the_weakest_slice_runs():
    skip, why = greedy(HISTORY)
    assert skip == ["a", "c"]
    assert "`hard`, and `b` lifted it most" in why
    assert greedy(HISTORY, {"easy": 0.1, "hard": 0.2})[0] == ["b", "c"]
    assert greedy(HISTORY * 5)[0] == ["a", "c"]


def test_the_arms_of_a_recipe_run_together():
    assert greedy(HISTORY, ladder=[Rung("a", "x"), Rung("b", "y"), Rung("c", "y")])[0] == ["a"]


def test_without_slices_the_overall_gain_decides():
    assert greedy(HISTORY, {})[0] == ["b", "c"]


def test_a_lift_within_rerun_noise_yields_to_the_overall_gain():
    history = [
        Experiment(arm=arm, gain=gain, lifts={"hard": lift})
        for arm, gain, lifts in [("a", 0.3, (0.2, -0.1)), ("b", 0.0, (0.2, 0.0))]
        for lift in lifts
    ]
    skip, why = greedy(history, ladder=LADDER[:2])
    assert skip == ["b"]
    assert "within noise" in why


def test_reruns_show_an_arm_to_be_worse_and_no_exploration_brings_it_back():
    history = repeated(a=[0.1, 0.0, 0.05], b=[-0.3, -0.25, -0.3], c=[-0.02, 0.0, -0.04])
    assert shown_worse(history, LADDER) == ["b"]
    assert shown_worse(repeated(b=[-0.3]), LADDER) == []
    for seed in range(20):
        assert "b" in greedy(history, epsilon="1", seed=seed)[0]


def test_the_champion_is_not_skipped_for_an_arm_that_gains_nothing_overall():
    history = [
        Experiment(arm="a", gain=0.2, lifts={"hard": 0.0}, promoted=True),
        Experiment(arm="b", gain=-0.05, error=0.1, lifts={"hard": 0.3}),
        Experiment(arm="c", gain=0.0),
    ]
    assert greedy(history)[0] == ["c"]


def test_a_close_second_runs_beside_the_first():
    assert built_in("ucb1", Random(0)).decide(
        repeated(a=[0.3, 0.2], b=[0.3, 0.1], c=[-0.5, -0.6]), {}, LADDER
    )[0] == ["c"]


def test_epsilon_is_the_share_of_runs_that_explore(monkeypatch):
    for text, share in (("", 0.1), ("0.5", 0.5), ("0", 0)):
        monkeypatch.setenv("CONVERGENCE_EPSILON", text)
        strategy = built_in("epsilon-greedy", Random(0))
        explored = sum(
            strategy.decide(HISTORY, EVALS, LADDER)[0] != ["a", "c"] for _ in range(1_000)
        )
        assert explored / 1_000 == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize("text", ["often", "2", "nan"])
def test_a_bad_epsilon_is_named(monkeypatch, text):
    monkeypatch.setenv("CONVERGENCE_EPSILON", text)
    with pytest.raises(InputError, match="from 0 to 1"):
        built_in("epsilon-greedy", Random(0))


def test_ucb1_returns_to_a_recipe_that_had_one_unlucky_run():
    history = repeated(a=[0.0, 0.2] * 20, b=[0.0], c=[-0.5] * 5)
    skip, why = built_in("ucb1", Random(0)).decide(history, {}, LADDER)
    assert (skip, why[:3]) == (["c"], "`b`")


def test_a_crash_counts_against_its_recipe():
    history = repeated(a=[0.1] * 3, b=[None] * 3, c=[-0.1] * 3)
    assert built_in("thompson", Random(0)).decide(history, {}, LADDER)[0] == ["b", "c"]


def test_thompson_picks_each_option_as_often_as_it_may_be_best():
    rng, rewards = Random(0), {"a": [0, 1] * 4, "b": [1, 0] * 4, "c": [-3, -2] * 4}
    picks = Counter(thompson_pick(rewards, rng) for _ in range(1_000))
    assert (picks["a"], picks["c"]) == (pytest.approx(500, abs=50), 0)
    assert {thompson_pick({"a": [0], "b": [0]}, rng) for _ in range(20)} == {"a", "b"}
    assert thompson_pick({"a": [9], "new": []}, rng) == "new"


gains = st.floats(-1e6, 1e6)
experiments = st.builds(
    Experiment,
    arm=st.sampled_from("abcz"),
    gain=st.none() | gains,
    lifts=st.dictionaries(st.sampled_from(list(EVALS)), gains),
)


@given(st.lists(experiments), st.sampled_from(STRATEGIES) | st.sets(st.sampled_from("abcz")))
def test_no_strategy_skips_a_stranger_an_untried_arm_or_every_candidate(history, strategy):
    own = SimpleNamespace(decide=lambda *_: (strategy, "mine"))
    hooks = SimpleNamespace(pytest_convergence_strategy=lambda name: own)
    known = Experience(history, EVALS, LADDER, len(history), "")
    decision = choose(known, strategy) if strategy in STRATEGIES else choose(known, "own", hooks)
    assert set(decision.skip) < set("abc")
    assert set(decision.skip) <= {experiment.arm for experiment in history}


def test_every_strategy_finds_the_best_published_arm_sooner_than_running_them_all(data):
    with (data / "livecodebench.csv").open() as file:
        replay = Replay(csv.DictReader(file))

    def found(strategy):
        return sum(leads(replay, strategy, seed, budget=1_260)[-1] for seed in range(100))

    assert min(map(found, STRATEGIES)) > found(EVERY_ARM)
