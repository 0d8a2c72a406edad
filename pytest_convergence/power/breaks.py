"""The chance that the gate blocks a change which breaks stable tasks outright."""

from __future__ import annotations

from statistics import fmean
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate import levels
from pytest_convergence.gate.confirmation import Confirmer
from pytest_convergence.gate.confirmation.suspect import SUSPECT_MOVE
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.power.chances import SimulatedRuns, share_blocked
from pytest_convergence.gate.power.sizing import least
from pytest_convergence.gate.power.suite import SuiteModel
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Outcome, Trial
from pytest_convergence.stats.quadrature import binomial

_ARMS = ("control", "candidate")
# Unless the cap on extra trials is tight, every simulated run ends alike, and a few are enough.
_FEWEST_RUNS, _MOST_RUNS = 20, 100
_MOST_TRIALS = 200


class TaskMix(NamedTuple):
    """Stable tasks, and flaky ones at one rate, with the suite's pass rate and noise."""

    stable: int
    flaky: int
    rate: float

    @classmethod
    def of(cls, suite: SuiteModel) -> TaskMix:
        mean, flakiness = suite.pass_rate, suite.flakiness
        if not flakiness:
            return cls(round(suite.tasks * mean), 0, 0.5)
        flakiness = min(flakiness, mean * (1 - mean))
        rate = min(max(0.5, flakiness / (1 - mean)), 1 - flakiness / mean)
        share = flakiness / (rate * (1 - rate))
        return cls(round(suite.tasks * (mean - share * rate)), round(suite.tasks * share), rate)


def fewest_broken(suite: SuiteModel, power: float, *, confirm: bool) -> int | None:
    """None where breaking every stable task is not enough, or the pass rate is not primary."""
    if suite.primary != "passed":
        return None
    return least(
        lambda broken: chance_of_catching(suite, broken, confirm=confirm) >= power,
        TaskMix.of(suite).stable,
    )


def chance_of_catching(suite: SuiteModel, broken: int, *, confirm: bool) -> float:
    mix, generator = TaskMix.of(suite), np.random.default_rng(0)
    flips = binomial(mix.flaky * suite.seeds, 2 * mix.rate * (1 - mix.rate), 0)
    noise, lost = 2 * binomial(flips, 0.5, 1) - flips, broken * suite.seeds
    at_once = share_blocked(suite, SimulatedRuns(lost + noise, lost + flips, 1), suite.tasks)
    if not confirm or at_once == 1:
        return at_once
    confirmed: list[bool] = []
    while len(confirmed) < (_MOST_RUNS if len(set(confirmed)) > 1 else _FEWEST_RUNS):
        confirmed.append(_is_confirmed(suite, mix, broken, generator))
    return at_once + (1 - at_once) * fmean(confirmed)


def _is_confirmed(
    suite: SuiteModel, mix: TaskMix, broken: int, generator: np.random.Generator
) -> bool:
    """One confirmation by the gate's own rule, of the broken tasks and those that fell by luck."""
    # A large suite is simulated in part, with the same part of its cap on extra trials.
    part = min(1.0, _MOST_TRIALS / max(mix.flaky * suite.seeds, 1))
    passes = generator.random((round(part * mix.flaky), 2, suite.seeds)) < mix.rate
    unlucky = passes[passes[:, 0].mean(axis=1) - passes[:, 1].mean(axis=1) >= SUSPECT_MOVE]
    outcomes = [[[True] * suite.seeds, [False] * suite.seeds]] * broken + unlucky.tolist()
    names = list(map(str, generator.permutation(len(outcomes))))
    chances = {name: (1, 0) if n < broken else (mix.rate,) * 2 for n, name in enumerate(names)}
    planned = [
        _trial(name, arm, seed, passed)
        for name, arms in zip(names, outcomes, strict=True)
        for arm, seeds in zip(_ARMS, arms, strict=True)
        for seed, passed in enumerate(seeds, 1)
    ]

    candidates, cap = suite.arms - 1, suite.settings.max_confirm_trials
    cap = cap and round(part * cap / candidates)
    settings = Settings(seeds=suite.seeds, max_confirm_trials=cap)
    pairs = Pairs.of(TrialTable(planned, _ARMS, settings), *_ARMS)
    run = Run(planned=round(part * suite.trials / candidates))
    fresh: list[Trial] = []
    while True:
        confirmer = Confirmer(
            pairs, fresh, run, alpha=levels.CONFIRMATION / candidates, better=False
        )
        if confirmer.worse or not (wanted := confirmer.wanted()):
            return confirmer.worse
        fresh += [
            _trial(task, arm, seed, generator.random() < chance)
            for task, seed in wanted
            for arm, chance in zip(_ARMS, chances[task], strict=True)
        ]


def _trial(task: str, arm: str, seed: int, passed: bool) -> Trial:
    outcome: Outcome = "passed" if passed else "missed"
    return Trial(task=task, arm=arm, seed=seed, passed=passed, outcome=outcome)
