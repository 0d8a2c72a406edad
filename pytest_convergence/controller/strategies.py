"""Strategies that choose which candidates are worth running, from what each gained before."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from statistics import fmean
from typing import NamedTuple, Protocol

from pytest_convergence.errors import InputError
from pytest_convergence.text import counted, listed, number, quoted, suggestion

EPSILON_VARIABLE = "CONVERGENCE_EPSILON"
_EPSILON = 0.1
Z_95 = 1.96
Rewards = Mapping[str, Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One candidate in one past run, against its control. A positive number is an improvement."""

    arm: str
    gain: float | None  # None: it crashed, or was not measured
    lifts: Mapping[str, float] = field(default_factory=dict)  # by slice
    error: float | None = None  # the gain's standard error, where its run gave one
    promoted: bool = False


class Rung(NamedTuple):
    """One of tonight's candidates, and the group of arms that it belongs to."""

    arm: str
    recipe: str


class Strategy(Protocol):
    def decide(
        self, history: Sequence[Experiment], evals: Mapping[str, float], ladder: Sequence[Rung]
    ) -> tuple[Collection[str], str]:
        """The arms to skip, and why.

        `history` has the oldest first. `evals` is the latest score of each slice, negated where
        lower is better. The controller keeps untried arms running, whatever is returned.
        """


class Results(NamedTuple):
    """The gains, or the lifts of one slice, of each recipe that was tried."""

    values: Rewards
    rerun_variance: float  # between results of the same arm; 0 until some arm is run again

    def mean(self, recipe: str) -> float:
        return round(fmean(self.values[recipe]), 12)

    def close(self, recipe: str, leader: str) -> bool:
        """Whether the recipe falls at most two standard errors short of the leader."""
        shares = sum(1 / len(self.values[name]) for name in (recipe, leader))
        return self.mean(leader) - self.mean(recipe) <= 2 * math.sqrt(self.rerun_variance * shares)

    def text(self, recipe: str) -> str:
        results = counted(len(self.values[recipe]), "result")
        return f"{number(self.mean(recipe), signed=True)} on average in {results}"


# Given the overall gains, the lifts of the weakest slice and its name: the recipes worth running,
# the best first, and why.
Ranking = Callable[[Results, Results, str], tuple[list[str], str]]


class Ranked(NamedTuple):
    """Runs the first recipe of a ranking, and the second too while reruns cannot tell them apart.

    Two that run side by side share the control's trials and its noise, which settles the matter in
    about half the trials that taking turns needs.
    """

    rank: Ranking

    def decide(
        self, history: Sequence[Experiment], evals: Mapping[str, float], ladder: Sequence[Rung]
    ) -> tuple[Collection[str], str]:
        worse = shown_worse(history, ladder)
        # Something has to run, so where all are worse the ranking picks among them.
        dropped = worse if len(worse) < len(ladder) else []
        sound = [rung for rung in ladder if rung.arm not in dropped]
        gains = _gains(history, sound)
        said = f" Shown to be worse overall, so dropped: {listed(dropped)}." if dropped else ""
        if not gains.values:
            other = "other " if dropped else ""
            return dropped, f"No {other}candidate has a comparable result yet.{said}"
        weakest = min(sorted(evals), key=evals.__getitem__, default="")
        lifted = ((each.arm, each.lifts[weakest]) for each in history if weakest in each.lifts)
        ranked, why = self.rank(gains, _grouped(lifted, sound), weakest)
        chosen = ranked[:1]
        if len(ranked) > 1 and gains.rerun_variance and gains.close(ranked[1], ranked[0]):
            chosen = ranked[:2]
            why += f" {quoted(ranked[1])} may be as good, and runs too."
        running = {rung.arm for rung in sound if rung.recipe in chosen}
        champion = next((each.arm for each in reversed(history) if each.promoted), None)
        resting = {rung.arm for rung in sound} - running
        if champion and champion in resting and gains.mean(ranked[0]) <= 0:
            running.add(champion)
            why += f" That gains nothing overall, so the champion, {quoted(champion)}, runs too."
        return [rung.arm for rung in ladder if rung.arm not in running], why + said


def _epsilon_greedy(
    rng: Random, epsilon: float, gains: Results, lifts: Results, weakest: str
) -> tuple[list[str], str]:
    """The recipe that lifted the weakest slice most; with a chance of epsilon, another."""
    ranked = _descending(_upper_bounds(gains.values))
    leader = max(lifts.values, key=lifts.mean, default=None)
    if leader is None or lifts.mean(leader) <= 0:
        why = f"Nothing lifted the weakest slice, {quoted(weakest)}. " if weakest else ""
        why += f"{quoted(ranked[0])} promises most overall ({gains.text(ranked[0])})."
    else:
        # A slice is small and noisy, so the overall gain settles what it cannot.
        ranked = [r for r in ranked if r in lifts.values and lifts.close(r, leader)]
        why = f"The weakest slice is {quoted(weakest)}, and {quoted(leader)} lifted it most"
        why += f" ({lifts.text(leader)})."
        if ranked[0] != leader:
            why += f" {quoted(ranked[0])} is within noise of that, and promises more overall."
    others = [recipe for recipe in gains.values if recipe != ranked[0]]
    if others and rng.random() < epsilon:
        ranked = [rng.choice(others), ranked[0]]
        why += f" This run explores {quoted(ranked[0])} first (epsilon = {epsilon:g})."
    return ranked, why


def _by_overall_gain(values: Callable[[Rewards], Mapping[str, float]], claim: str) -> Ranking:
    def rank(gains: Results, lifts: Results, weakest: str) -> tuple[list[str], str]:
        ranked = _descending(values(gains.values))
        return ranked, f"{quoted(ranked[0])} {claim} ({gains.text(ranked[0])})."

    return rank


def thompson_pick(rewards: Rewards, rng: Random) -> str:
    """The option whose mean reward draws highest (Thompson, 1933). An untried one goes first.

    Rewards may have any scale; higher is better.

    >>> thompson_pick({"improve": [0.1, 0.2], "novel": []}, Random(0))
    'novel'
    """
    untried = [name for name, values in rewards.items() if not values]
    return (untried or _descending(_draws(rewards, rng)))[0]


def built_in(name: str, rng: Random) -> Strategy:
    if name == "epsilon-greedy":
        return Ranked(partial(_epsilon_greedy, rng, _epsilon()))
    if name == "ucb1":
        return Ranked(_by_overall_gain(_upper_bounds, "has the highest upper bound on its gain"))
    if name == "thompson":
        return Ranked(_by_overall_gain(partial(_draws, rng=rng), "drew the highest plausible gain"))
    hint = suggestion(name, ["epsilon-greedy", "ucb1", "thompson"])
    raise InputError(f"There is no strategy {quoted(name)}. {hint}")


def _gains(history: Sequence[Experiment], ladder: Sequence[Rung]) -> Results:
    """The overall gains. A crash counts as the worst gain seen, and at most as 0."""
    worst = min([0.0, *(each.gain for each in history if each.gain is not None)])
    return _grouped(((e.arm, worst if e.gain is None else e.gain) for e in history), ladder)


def shown_worse(history: Sequence[Experiment], ladder: Sequence[Rung]) -> list[str]:
    """The arms whose mean gain lies below zero by more than its noise allows, at 2.5%.

    The noise is what the runs reported or, for want of that, the spread between reruns.
    """
    measured = [each for each in history if each.gain is not None]
    gains = _gains(measured, [Rung(rung.arm, rung.arm) for rung in ladder])
    _, reruns = _within(gains.values)
    worse = []
    for arm, values in gains.values.items():
        errors = [each.error for each in measured if each.arm == arm and each.error is not None]
        if len(errors) == len(values):
            margin = Z_95 * math.hypot(*errors) / len(errors)
        elif reruns:
            from scipy.special import stdtrit

            margin = float(stdtrit(reruns, 0.975)) * math.sqrt(gains.rerun_variance / len(values))
        else:
            continue
        if gains.mean(arm) + margin < 0:
            worse.append(arm)
    return worse


def _descending(values: Mapping[str, float]) -> list[str]:
    return sorted(values, key=values.__getitem__, reverse=True)


def _draws(rewards: Rewards, rng: Random) -> dict[str, float]:
    noise = _noise(rewards)
    return {
        name: rng.gauss(fmean(values), noise / math.sqrt(len(values)))
        for name, values in rewards.items()
    }


def _upper_bounds(gains: Rewards) -> dict[str, float]:
    """UCB1 (Auer and others, 2002), scaled by the spread between reruns for want of a range."""
    width = _noise(gains) * math.sqrt(2 * math.log(sum(map(len, gains.values()))))
    return {name: fmean(values) + width / math.sqrt(len(values)) for name, values in gains.items()}


def _grouped(results: Iterable[tuple[str, float]], ladder: Sequence[Rung]) -> Results:
    by_arm: dict[str, list[float]] = {rung.arm: [] for rung in ladder}
    for arm, value in results:
        if arm in by_arm:
            by_arm[arm].append(value)
    by_recipe: dict[str, list[float]] = {}
    for arm, recipe in ladder:
        if by_arm[arm]:
            by_recipe.setdefault(recipe, []).extend(by_arm[arm])
    squares, repeats = _within({arm: values for arm, values in by_arm.items() if values})
    return Results(by_recipe, squares / (repeats or 1))


def _noise(rewards: Rewards) -> float:
    """The spread between repeats of one option. The spread of all rewards counts as one repeat."""
    everything = [value for values in rewards.values() for value in values]
    squares, repeats = _within(rewards)
    return math.sqrt((squares + _squares(everything) / len(everything)) / (repeats + 1)) or 1.0


def _within(rewards: Rewards) -> tuple[float, int]:
    """The squared distances from each option's own mean, and their degrees of freedom."""
    return sum(map(_squares, rewards.values())), sum(len(values) - 1 for values in rewards.values())


def _squares(values: Sequence[float]) -> float:
    """Rounded, so that equal values have no spread at all."""
    return round(math.dist(values, [fmean(values)] * len(values)), 12) ** 2


def _epsilon() -> float:
    text = os.environ.get(EPSILON_VARIABLE, "").strip()
    try:
        epsilon = float(text or _EPSILON)
    except ValueError:
        epsilon = math.nan
    if not 0 <= epsilon <= 1:
        raise InputError(f"{EPSILON_VARIABLE} is {quoted(text)}. Give a number from 0 to 1.")
    return epsilon
