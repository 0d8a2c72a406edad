"""Every answer of `convergence plan`. Its JSON is exactly this."""

from __future__ import annotations

from statistics import NormalDist
from typing import Literal

from pytest_convergence.model.result import Record
from pytest_convergence.model.settings import Settings
from pytest_convergence.power import sizing
from pytest_convergence.power.breaks import fewest_broken
from pytest_convergence.power.pilot import Pilot
from pytest_convergence.power.premises import Stated, premises
from pytest_convergence.power.sizing import Goal
from pytest_convergence.power.suite import Suite, within_doubt
from pytest_convergence.stats.power import POWER

FORMAT = 1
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
    next_step: NextStep | None  # None: the noise between seeds is unknown
    flaky: tuple[FlakyTask, ...] | None  # None: no task was repeated
    never_differ: dict[str, list[str]] | None  # None: no arms were compared
    notes: tuple[str, ...]


def make_plan(
    pilot: Pilot | None, stated: Stated, settings: Settings, *, power: float = POWER
) -> Plan:
    known = premises(pilot, stated, settings)
    suite, changes, knows_noise = known.suite, known.changes, known.knows_noise
    confirms = suite.settings.confirm is not False
    return Plan(
        primary=suite.primary,
        rate=suite.rate,
        power=power,
        size=_size(suite),
        smallest_gain=sizing.smallest_change(suite, "gain", power),
        smallest_fall=sizing.smallest_change(suite, "fall", power),
        broken_tasks=fewest_broken(suite, power, confirm=confirms),
        broken_tasks_unconfirmed=fewest_broken(suite, power, confirm=False),
        targets=tuple(
            _target(suite, goal, change, power, knows_noise) for goal, change in changes.items()
        ),
        next_step=_next_step(suite, next(iter(changes), "gain"), power, stated.task_cost)
        if knows_noise
        else None,
        flaky=tuple(
            FlakyTask(task=name, passes=won, runs=runs) for name, won, runs in pilot.flaky()
        )
        if pilot and pilot.repeated
        else None,
        never_differ=pilot.never_differing() if pilot and pilot.compared else None,
        notes=known.notes,
    )


def chance_range(suite: Suite, goal: Goal, change: float) -> tuple[float, float] | None:
    if not suite.doubt:
        return None
    chances = [
        sizing.chance(within_doubt(suite, errors), goal, change)
        for errors in (-_NINE_IN_TEN, 0, _NINE_IN_TEN)
    ]
    return min(chances), max(chances)


def _size(suite: Suite) -> Size:
    total = {name: each * suite.trials for name, each in suite.usage.items()}
    return Size(
        tasks=suite.tasks,
        seeds=suite.seeds,
        trials=suite.trials,
        cost_usd=total.get("cost_usd"),
        tokens=total.get("tokens"),
        latency_ms=total.get("latency_ms"),
    )


def _target(suite: Suite, goal: Goal, change: float, power: float, knows_noise: bool) -> Target:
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
        sizes=tuple(_size(suite.sized(tasks=n, seeds=k)) for k, n in needed.items() if n),
        same_tasks=_size(suite.sized(seeds=seeds)) if seeds else None,
    )


def _next_step(suite: Suite, goal: Goal, power: float, task_cost: float) -> NextStep:
    pair = suite.arms * (suite.usage.get("cost_usd") or 1)
    more = round(suite.tasks * pair / (suite.seeds * pair + task_cost))
    options = suite, suite.sized(tasks=suite.tasks + more), suite.sized(seeds=suite.seeds + 1)
    now, with_tasks, with_seed = (sizing.smallest_change(each, goal, power) for each in options)
    if with_seed is None or with_tasks is None:
        seeds_win = with_seed is not None
    else:
        start = now or sizing.largest_change(suite, goal)
        helps = (
            bool(suite.change.between_seeds) or goal == "fall" or suite.settings.scope == "suite"
        )
        seeds_win = helps and start - with_seed > _NEARLY * (start - with_tasks)
    return NextStep(
        goal=goal,
        spend_on="seeds" if seeds_win else "tasks",
        more_tasks=more,
        with_tasks=with_tasks,
        with_seed=with_seed,
    )
