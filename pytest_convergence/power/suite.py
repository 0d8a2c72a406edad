"""The few figures about a suite from which every prediction follows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Settings
from pytest_convergence.stats.power import Spread
from pytest_convergence.text import percent

ASSUMED_FLAKY = 0.3
COIN_VARIANCE = 0.25


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A run of `tasks` by `seeds`. Gains are in the primary metric, and positive is better."""

    settings: Settings
    tasks: int
    seeds: int
    arms: int = 2
    compared: bool = False  # a pilot showed how a candidate differs
    heldout: float = 0  # the share of the tasks
    cluster_size: float = 1
    usage: dict[str, float] = field(default_factory=dict)  # of one trial: cost, tokens, latency

    primary: str = "passed"
    rate: bool = True  # the primary metric is only ever 0 or 1
    scale: float = 1  # what a hundred points are
    level: float  # how far the control can fall
    room: float  # how far it can rise
    control: Spread  # of the control's own values
    # Of a paired difference. For a rate, the part between tasks is a mean square, gain included:
    # arms that differ on a share of the tasks do so whichever way the balance falls.
    change: Spread
    reach: float = 1  # how far a task moves when the candidate fixes it
    move: float = 1  # how far the tasks that differed in the pilot typically moved
    step: float = 1  # the smallest difference that a pair can show
    doubt: float = 0  # the standard error of the pilot's variance, at the pilot's seeds

    pass_rate: float
    flakiness: float  # the variance of `passed` between the seeds of one task

    def sized(self, *, tasks: int | None = None, seeds: int | None = None) -> Suite:
        return replace(self, tasks=tasks or self.tasks, seeds=seeds or self.seeds)

    @property
    def trials(self) -> int:
        return self.tasks * self.seeds * self.arms

    def units(self, share: float = 1) -> int:
        """The tasks in this share of the suite, a cluster counting as one."""
        return max(1, round(share * self.tasks / self.cluster_size))


def stated_suite(settings: Settings, *, tasks: int, pass_rate: float) -> Suite:
    """A suite without noise, whose candidate breaks nothing: the functions below add both."""
    return Suite(
        settings=settings,
        tasks=tasks,
        seeds=settings.seeds,
        arms=max(2, len(settings.arms)),
        heldout=settings.holdout,
        level=pass_rate,
        room=1 - pass_rate,
        control=Spread(pass_rate * (1 - pass_rate), 0),
        change=Spread(0, 0),
        pass_rate=pass_rate,
        flakiness=0,
    )


def most_flaky(pass_rate: float) -> float:
    """The largest share of tasks that can be coin flips at this pass rate."""
    return 2 * min(pass_rate, 1 - pass_rate)


def with_flaky(suite: Suite, share: float) -> Suite:
    """The suite with this share of its tasks passing half of the time.

    Where a pilot compared two arms, their disagreement is known, and this only splits it.
    """
    if share > most_flaky(suite.pass_rate) + 1e-9:
        raise InputError(
            f"At a pass rate of {percent(suite.pass_rate)}, at most "
            f"{percent(most_flaky(suite.pass_rate))} of the tasks can pass half of the time. "
            "Lower --flaky."
        )
    flakiness = share * COIN_VARIANCE
    noise = 2 * flakiness / suite.cluster_size
    if suite.compared:
        noise = min(noise, sum(suite.change))
        change, reach = Spread(sum(suite.change) - noise, noise), 0.0
    else:
        change = Spread(suite.change.between_tasks, noise)
        reach = reach_of(suite.room, flakiness) / suite.cluster_size
    return replace(suite, flakiness=flakiness, change=change, reach=reach)


def with_differing(suite: Suite, share: float) -> Suite:
    """The suite with a candidate that fixes or breaks this share of the tasks outright."""
    return replace(suite, change=Spread(share / suite.cluster_size, suite.change.between_seeds))


def within_doubt(suite: Suite, errors: float) -> Suite:
    """The suite if the pilot had misjudged the variance by this many standard errors."""
    between, noise = suite.change
    shift = errors * suite.doubt
    short = min(0.0, between + shift)
    change = Spread(between + shift - short, max(0.0, noise + short * suite.seeds))
    return replace(suite, change=change)


def reach_of(room: float, flakiness: float) -> float:
    """How far a fixed task moves: less than all the way, where it sometimes passed before."""
    return max(0.0, 1 - flakiness / room) if room > 0 else 1.0
