"""Every answer of `convergence plan`. Its JSON is exactly this."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.gate.power import sizing
from pytest_convergence.gate.power.sizing import POWER, Goal
from pytest_convergence.gate.power.suite import SuiteModel
from pytest_convergence.model.result import Record
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.power.assumptions import Assumptions, Stated, assume
from pytest_convergence.power.breaks import fewest_broken
from pytest_convergence.power.pilot import Pilot
from pytest_convergence.stats.betting import default_cap, seeds_to_pass
from pytest_convergence.stats.variance import VarianceComponents

FORMAT = 1
LOOP_HOLDOUT = 0.4  # what `convergence loop` holds out where the project does not say
_SEED_CHOICES = (1, 2, 3, 5, 10)
_NINE_IN_TEN = NormalDist().inv_cdf(0.95)
# New tasks must be written and seeds need not be, so seeds win where they do nearly as well.
_NEARLY = 0.8


class Size(Record, frozen=True, kw_only=True):
    tasks: int
    seeds: int
    trials: int
    cost_usd: float | None  # of one run, without confirmation
    tokens: float | None
    latency_ms: float | None  # of all trials, one after another


class Target(Record, frozen=True, kw_only=True):
    """What it takes to find one given change."""

    goal: Goal
    change: float
    chance: float  # at the planned size
    chance_range: tuple[float, float] | None  # had the pilot been luckier or unluckier
    sizes: tuple[Size, ...]  # the fewest tasks for each of several numbers of seeds
    same_tasks: Size | None  # the fewest seeds on the planned tasks; None where none are enough


class NextStep(Record, frozen=True, kw_only=True):
    """One more seed, against the tasks that the same money buys."""

    goal: Goal
    spend_on: Literal["tasks", "seeds"]
    more_tasks: int
    with_tasks: float | None  # the smallest change then found
    with_seed: float | None


class MarginCost(Record, frozen=True, kw_only=True):
    """What it takes to rule out a loss of `margin`, for a candidate that lost nothing."""

    margin: float
    typical: Size
    most: Size  # at `max_seeds`


class LoopGain(Record, frozen=True, kw_only=True):
    holdout: float
    gain: float | None


class FlakyTask(Record, frozen=True, kw_only=True):
    task: str
    passes: int
    runs: int


class Plan(Record, frozen=True, kw_only=True):
    format: int = FORMAT
    primary: str
    rate: bool
    power: float
    size: Size
    smallest_gain: float | None  # None: no change that the suite has room for
    smallest_fall: float | None
    broken_tasks: int | None  # the fewest stable tasks whose breaking blocks, with confirmation
    broken_tasks_unconfirmed: int | None
    targets: tuple[Target, ...]
    margin: MarginCost | None
    loop: LoopGain | None  # what `convergence loop` can certify; None: it holds out nothing
    next_step: NextStep | None  # None: the noise between seeds is unknown
    flaky: tuple[FlakyTask, ...] | None  # None: no task was repeated
    never_differ: dict[str, list[str]] | None  # None: no arms were compared
    notes: tuple[str, ...]


def make_plan(
    pilot: Pilot | None,
    stated: Stated,
    settings: Settings,
    *,
    power: float = POWER,
    loop_holdout: float = LOOP_HOLDOUT,
) -> Plan:
    known = assume(pilot, stated, settings)
    suite, changes = known.suite, known.changes
    margin = stated.margin or settings.rule(suite.primary).margin or settings.margin
    confirms = suite.settings.confirm is not False
    return Plan(
        primary=suite.primary,
        rate=suite.rate,
        power=power,
        size=_size(suite, known),
        smallest_gain=sizing.smallest_change(suite, "gain", power),
        smallest_fall=sizing.smallest_change(suite, "fall", power),
        broken_tasks=fewest_broken(suite, power, confirm=confirms),
        broken_tasks_unconfirmed=fewest_broken(suite, power, confirm=False),
        targets=tuple(_target(known, goal, change, power) for goal, change in changes.items()),
        margin=_margin_cost(known, margin) if margin else None,
        loop=_loop_gain(pilot, stated, suite, loop_holdout, power),
        next_step=_next_step(known, next(iter(changes), "gain"), power, stated.task_cost)
        if known.knows_noise
        else None,
        flaky=tuple(
            FlakyTask(task=name, passes=won, runs=runs) for name, won, runs in pilot.flaky()
        )
        if pilot and pilot.repeated
        else None,
        never_differ=pilot.never_differing() if pilot and suite.compared else None,
        notes=known.notes,
    )


def certifiable_gain(trials: Sequence[Trial], settings: Settings) -> float | None:
    """From one arm's trials: the smallest gain that four promotions in five would find."""
    return _from_one_arm(trials, Stated(seeds=settings.seeds), settings, POWER)


def chance_range(suite: SuiteModel, goal: Goal, change: float) -> tuple[float, float] | None:
    """The chance, had the pilot misjudged the variance either way."""
    if not suite.variance_error:
        return None
    chances = []
    for errors in (-_NINE_IN_TEN, 0, _NINE_IN_TEN):
        between = suite.difference.between_tasks + errors * suite.variance_error
        noise = suite.difference.between_seeds + min(0.0, between) * suite.seeds
        difference = VarianceComponents(max(0.0, between), max(0.0, noise))
        shifted = dataclasses.replace(suite, difference=difference)
        chances.append(sizing.chance(shifted, goal, change))
    return min(chances), max(chances)


def _from_one_arm(
    trials: Sequence[Trial], stated: Stated, settings: Settings, power: float
) -> float | None:
    try:
        pilot = Pilot.of(trials, [trials[0].arm], settings) if trials else None
        return sizing.smallest_change(assume(pilot, stated, settings).suite, "gain", power)
    except InputError:  # too few tasks are left visible
        return None


def _loop_gain(
    pilot: Pilot | None, stated: Stated, suite: SuiteModel, holdout: float, power: float
) -> LoopGain | None:
    """From the control alone, which is all that the loop has before its first round."""
    settings = suite.settings if suite.heldout else replace(suite.settings, holdout=holdout)
    if not suite.heldout and not holdout:
        return None
    stated = dataclasses.replace(stated, seeds=suite.seeds, gain=None, fall=None)
    gain = _from_one_arm(
        pilot.table.trials if pilot else (), stated, replace(settings, arms={}), power
    )
    return LoopGain(holdout=settings.holdout or suite.heldout, gain=gain)


def _margin_cost(known: Assumptions, margin: float) -> MarginCost:
    suite = known.suite
    noise = suite.difference.between_seeds if known.knows_noise else sum(suite.difference)
    typical = seeds_to_pass(suite.units(), noise / suite.scale**2, margin)
    cap = suite.settings.max_seeds or default_cap(suite.units(), margin, suite.seeds)
    return MarginCost(
        margin=margin,
        typical=_size(suite.sized(seeds=max(typical, suite.seeds)), known),
        most=_size(suite.sized(seeds=max(cap, suite.seeds)), known),
    )


def _size(suite: SuiteModel, known: Assumptions) -> Size:
    total = {name: each * suite.trials for name, each in known.usage.items()}
    return Size(
        tasks=suite.tasks,
        seeds=suite.seeds,
        trials=suite.trials,
        cost_usd=total.get("cost_usd"),
        tokens=total.get("tokens"),
        latency_ms=total.get("latency_ms"),
    )


def _target(known: Assumptions, goal: Goal, change: float, power: float) -> Target:
    suite, knows_noise = known.suite, known.knows_noise
    choices = sorted({suite.seeds, *(_SEED_CHOICES if knows_noise else ())})
    needed = {
        seeds: sizing.tasks_needed(suite.sized(seeds=seeds), goal, change, power)
        for seeds in choices
    }
    seeds = sizing.seeds_needed(suite, goal, change, power) if knows_noise else None
    return Target(
        goal=goal,
        change=change,
        chance=sizing.chance(suite, goal, change),
        chance_range=chance_range(suite, goal, change) if goal == "gain" else None,
        sizes=tuple(_size(suite.sized(tasks=n, seeds=k), known) for k, n in needed.items() if n),
        same_tasks=_size(suite.sized(seeds=seeds), known) if seeds else None,
    )


def _next_step(known: Assumptions, goal: Goal, power: float, task_cost: float) -> NextStep:
    suite = known.suite
    pair = suite.arms * (known.usage.get("cost_usd") or 1)
    more = round(suite.tasks * pair / (suite.seeds * pair + task_cost))
    options = suite, suite.sized(tasks=suite.tasks + more), suite.sized(seeds=suite.seeds + 1)
    now, with_tasks, with_seed = (sizing.smallest_change(each, goal, power) for each in options)
    if with_seed is None or with_tasks is None:
        seeds_win = with_seed is not None
    else:
        start = now or sizing.largest_change(suite, goal)
        helps = (
            bool(suite.difference.between_seeds)
            or goal == "fall"
            or suite.settings.scope == "suite"
        )
        seeds_win = helps and start - with_seed > _NEARLY * (start - with_tasks)
    return NextStep(
        goal=goal,
        spend_on="seeds" if seeds_win else "tasks",
        more_tasks=more,
        with_tasks=with_tasks,
        with_seed=with_seed,
    )
