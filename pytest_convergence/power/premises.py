"""Join what a pilot measured with what the user stated, and say what had to be assumed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_convergence.errors import InputError
from pytest_convergence.gate.estimates import TIE, change_text, level_text
from pytest_convergence.gate.wording import metric_name
from pytest_convergence.model.settings import Settings
from pytest_convergence.power.pilot import Pilot
from pytest_convergence.power.sizing import Goal, largest_change
from pytest_convergence.power.suite import (
    ASSUMED_FLAKY,
    Suite,
    most_flaky,
    stated_suite,
    with_differing,
    with_flaky,
)
from pytest_convergence.text import counted, number, percent, points, quoted

_SMALL_PILOT = 30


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


@dataclass(frozen=True, kw_only=True)
class Premises:
    suite: Suite
    changes: dict[Goal, float]  # those to size a run for
    knows_noise: bool  # without it, nothing can be said about other numbers of seeds
    notes: tuple[str, ...]


def premises(pilot: Pilot | None, stated: Stated, settings: Settings) -> Premises:
    suite = _starting_point(pilot, stated, settings).sized(tasks=stated.tasks, seeds=stated.seeds)
    _refuse_unusable(suite, pilot, stated)
    notes = [_describe(pilot)] if pilot else []
    knows_noise = bool(pilot and pilot.repeated) or stated.flaky is not None
    if stated.flaky is not None:
        suite = with_flaky(suite, stated.flaky)
    elif not knows_noise and suite.primary == "passed":
        share = min(ASSUMED_FLAKY, most_flaky(suite.pass_rate))
        assumed = with_flaky(suite, share)
        # Two arms showed their whole disagreement; a guess must not make more seeds look good.
        suite = replace(suite, flakiness=assumed.flakiness) if suite.compared else assumed
        knows_noise = not suite.compared
        notes.append(
            f"Assumed: {percent(share)} of the tasks pass half of the time. Measure it with a "
            "pilot of 2 or more seeds, or state it with --flaky."
        )
    if not knows_noise:
        notes.append("A pilot with one seed cannot tell what more seeds would add.")
    if stated.differ is not None:
        suite = with_differing(suite, stated.differ)
    elif not suite.compared:
        notes.append(_no_candidate(suite))
    if stated.cost is not None:
        suite = replace(suite, usage=suite.usage | {"cost_usd": stated.cost})
    if stated.task_cost and not suite.usage.get("cost_usd"):
        raise InputError("--task-cost needs the cost of a trial to weigh it against. Give --cost.")
    return Premises(
        suite=suite,
        changes=_changes(suite, pilot, stated),
        knows_noise=knows_noise,
        notes=(*notes, *_caveats(suite, pilot)),
    )


def _starting_point(pilot: Pilot | None, stated: Stated, settings: Settings) -> Suite:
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
    return stated_suite(settings, tasks=stated.tasks, pass_rate=stated.pass_rate)


def _refuse_unusable(suite: Suite, pilot: Pilot | None, stated: Stated) -> None:
    if pilot and stated.pass_rate is not None:
        raise InputError("The pilot has a pass rate of its own. Leave out --pass-rate.")
    if suite.primary != "passed" and (stated.flaky, stated.differ) != (None, None):
        raise InputError(
            "--flaky and --differ describe a pass rate, and the primary metric is "
            f"{quoted(suite.primary)}. Leave them out."
        )


def _changes(suite: Suite, pilot: Pilot | None, stated: Stated) -> dict[Goal, float]:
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
    seen = pilot.gain if pilot and usual == "gain" else None
    change = min(max(seen or 0, TIE * suite.scale), largest_change(suite, usual))
    return {usual: change} if change > 0 else {}


def _describe(pilot: Pilot) -> str:
    measured, primary = pilot.measured, pilot.primary
    tasks, control, _ = measured.by_task
    text = (
        f"From a pilot of {counted(len(tasks), 'task')} and {counted(pilot.suite.seeds, 'seed')}: "
        f"{metric_name(primary)} is {level_text(float(control.mean()), primary)} in "
        f"{quoted(pilot.arms[0])}"
    )
    if not pilot.compared:
        return f"{text}."
    change = change_text(measured.delta, primary, signed=True)
    return f"{text}, and {quoted(pilot.arms[1])} changes it by {change}."


def _no_candidate(suite: Suite) -> str:
    if suite.primary != "passed":
        return "Assumed: the candidate gains alike on every task. A pilot with two arms is surer."
    return (
        "Assumed: the candidate fixes tasks outright and breaks none. One that does both needs "
        "more tasks: measure it with a pilot of two arms, or state it with --differ."
    )


def _caveats(suite: Suite, pilot: Pilot | None) -> Iterator[str]:
    if pilot and pilot.primary.sign < 0:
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
    if "cost_usd" not in suite.usage:
        yield "To see dollars, record `cost_usd` or give --cost."
