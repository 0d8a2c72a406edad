"""Join what a pilot measured with what the user stated, and say what had to be assumed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_convergence.errors import InputError
from pytest_convergence.gate.estimates import TIE
from pytest_convergence.gate.power.sizing import Goal, largest_change
from pytest_convergence.gate.power.suite import SuiteModel, size_of_fix
from pytest_convergence.model.settings import Settings
from pytest_convergence.power.pilot import Pilot
from pytest_convergence.report.wording.phrases import change_text, metric_name, value_text
from pytest_convergence.stats.variance import VarianceComponents
from pytest_convergence.text import counted, number, percent, points, quoted

_SMALL_PILOT = 30
_ASSUMED_FLAKY = 0.3
_COIN_VARIANCE = 0.25


@dataclass(frozen=True, kw_only=True)
class Stated:
    """The user's own figures. None: not stated."""

    tasks: int | None = None
    seeds: int | None = None
    pass_rate: float | None = None
    flaky: float | None = None
    differ: float | None = None
    cost: float | None = None
    task_cost: float = 0
    gain: float | None = None
    fall: float | None = None
    margin: float | None = None


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    suite: SuiteModel
    usage: dict[str, float]  # of one trial: cost, tokens and time
    changes: dict[Goal, float]  # those to size a run for
    knows_noise: bool  # without it, nothing can be said about other numbers of seeds
    notes: tuple[str, ...]


def assume(pilot: Pilot | None, stated: Stated, settings: Settings) -> Assumptions:
    suite = _starting_point(pilot, stated, settings).sized(tasks=stated.tasks, seeds=stated.seeds)
    _refuse_unusable(suite, pilot, stated)
    notes = [_describe(pilot)] if pilot else []
    knows_noise = (
        bool(pilot and pilot.repeated and suite.seeds_are_units) or stated.flaky is not None
    )
    if stated.flaky is not None:
        suite = _with_flaky(suite, stated.flaky)
    elif not knows_noise and suite.primary == "passed":
        share = min(_ASSUMED_FLAKY, _most_flaky(suite.pass_rate))
        assumed = _with_flaky(suite, share)
        # Two arms showed their whole disagreement; a guess must not make more seeds look good.
        suite = replace(suite, flakiness=assumed.flakiness) if suite.compared else assumed
        knows_noise = not suite.compared
        notes.append(
            f"Assumed: {percent(share)} of the tasks pass half of the time. Measure it with a "
            "pilot of 2 or more seeds, or state it with --flaky."
        )
    if not knows_noise and suite.seeds_are_units:
        notes.append("A pilot with one seed cannot tell what more seeds would add.")
    if stated.differ is not None:
        differing = stated.differ / suite.cluster_size
        suite = replace(suite, difference=suite.difference._replace(between_tasks=differing))
    elif not suite.compared:
        notes.append(_no_candidate(suite))
    usage = pilot.usage if pilot else {}
    if stated.cost is not None:
        usage["cost_usd"] = stated.cost
    if stated.task_cost and not usage.get("cost_usd"):
        raise InputError("--task-cost needs the cost of a trial to weigh it against. Give --cost.")
    notes += _caveats(suite, pilot)
    if "cost_usd" not in usage:
        notes.append("To see dollars, record `cost_usd` or give --cost.")
    return Assumptions(
        suite=suite,
        usage=usage,
        changes=_changes(suite, pilot, stated),
        knows_noise=knows_noise,
        notes=tuple(notes),
    )


def _starting_point(pilot: Pilot | None, stated: Stated, settings: Settings) -> SuiteModel:
    if pilot:
        return pilot.suite
    if stated.tasks is None or stated.pass_rate is None:
        raise InputError(
            "Give a pilot run, or state the suite: convergence plan --tasks 50 --pass-rate 60%."
        )
    if settings.primary not in (None, "passed"):
        raise InputError(
            f"The primary metric is {quoted(settings.primary)}, whose spread only a pilot can "
            "show. Run the evals once, and give that run."
        )
    rate = stated.pass_rate
    return SuiteModel(
        settings=settings,
        tasks=stated.tasks,
        seeds=settings.seeds,
        arms=max(2, len(settings.arms)),
        heldout=settings.holdout,
        largest_fall=rate,
        largest_gain=1 - rate,
        control=VarianceComponents(rate * (1 - rate), 0),
        difference=VarianceComponents(0, 0),
        pass_rate=rate,
        flakiness=0,
    )


def _most_flaky(pass_rate: float) -> float:
    """The largest share of tasks that can be coin flips at this pass rate."""
    return 2 * min(pass_rate, 1 - pass_rate)


def _with_flaky(suite: SuiteModel, share: float) -> SuiteModel:
    """The suite with this share of its tasks passing half of the time.

    Where a pilot compared two arms, their disagreement is known, and this only splits it.
    """
    if share > _most_flaky(suite.pass_rate) + 1e-9:
        raise InputError(
            f"At a pass rate of {percent(suite.pass_rate)}, at most "
            f"{percent(_most_flaky(suite.pass_rate))} of the tasks can pass half of the time. "
            "Lower --flaky."
        )
    flakiness = share * _COIN_VARIANCE
    between, noise = suite.difference.between_tasks, 2 * flakiness / suite.cluster_size
    fix_size = size_of_fix(suite.largest_gain, flakiness) / suite.cluster_size
    if suite.compared:
        noise = min(noise, sum(suite.difference))
        between, fix_size = sum(suite.difference) - noise, 0.0
    difference = VarianceComponents(between, noise)
    return replace(suite, flakiness=flakiness, difference=difference, fix_size=fix_size)


def _refuse_unusable(suite: SuiteModel, pilot: Pilot | None, stated: Stated) -> None:
    if pilot and stated.pass_rate is not None:
        raise InputError("The pilot has a pass rate of its own. Leave out --pass-rate.")
    if suite.primary != "passed" and (stated.flaky, stated.differ) != (None, None):
        raise InputError(
            "--flaky and --differ describe a pass rate, and the primary metric is "
            f"{quoted(suite.primary)}. Leave them out."
        )


def _changes(suite: SuiteModel, pilot: Pilot | None, stated: Stated) -> dict[Goal, float]:
    asked: dict[Goal, float | None] = {"gain": stated.gain, "fall": stated.fall}
    changes = {goal: change for goal, change in asked.items() if change is not None}
    for goal, change in changes.items():
        if change > (largest := largest_change(suite, goal)) + 1e-9:
            show = points if suite.rate else number
            hint = " Write 5 points as 5% or 0.05." if suite.rate else ""
            raise InputError(
                f"The control has room for a {goal} of {show(largest)} at most, "
                f"not {show(change)}.{hint}"
            )
    if changes:
        return changes
    usual: Goal = "fall" if suite.settings.gate == "no-regression" else "gain"
    seen = pilot.measured.gain if pilot and usual == "gain" else 0
    change = min(max(seen, TIE * suite.scale), largest_change(suite, usual))
    return {usual: change} if change > 0 else {}


def _describe(pilot: Pilot) -> str:
    measured, primary = pilot.measured, pilot.measured.metric
    tasks, control, _ = measured.by_task
    text = (
        f"From a pilot of {counted(len(tasks), 'task')} and {counted(pilot.suite.seeds, 'seed')}: "
        f"{metric_name(primary.name)} is {value_text(float(control.mean()), primary.rate)} in "
        f"{quoted(pilot.pairs.arms[0])}"
    )
    if not pilot.suite.compared:
        return f"{text}."
    change = change_text(measured.delta, primary.rate, signed=True)
    return f"{text}, and {quoted(pilot.pairs.arms[1])} changes it by {change}."


def _no_candidate(suite: SuiteModel) -> str:
    if suite.primary != "passed":
        return "Assumed: the candidate gains alike on every task. A pilot with two arms is surer."
    return (
        "Assumed: the candidate fixes tasks outright and breaks none. One that does both needs "
        "more tasks: measure it with a pilot of two arms, or state it with --differ."
    )


def _caveats(suite: SuiteModel, pilot: Pilot | None) -> Iterator[str]:
    if pilot and pilot.measured.metric.sign < 0:
        yield f"Less {quoted(suite.primary)} is better, so a gain lowers it and a fall raises it."
    if suite.heldout:
        yield (
            f"Promotion rests on the held-out {percent(suite.heldout)} of the tasks, with its "
            f"error budget shared among {counted(suite.settings.looks, 'look')}."
        )
    if suite.arms > 2:
        yield f"The tests are corrected for {suite.arms - 1} candidates."
    if suite.cluster_size > 1:
        yield (
            f"Tasks count in clusters, of {number(suite.cluster_size)} on average, so new tasks "
            "must form new clusters."
        )
    if pilot and len(pilot.measured.by_unit[0]) < _SMALL_PILOT:
        yield "So small a pilot gives only a rough guide."
