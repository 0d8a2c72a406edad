"""What the controller knows of earlier runs, and of its own earlier decisions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec

from pytest_convergence.controller.strategies import Z_95, Experiment, Rung
from pytest_convergence.errors import InputError
from pytest_convergence.history.entries import Entry
from pytest_convergence.history.run_digest import stored_params
from pytest_convergence.history.standings import latest_whole
from pytest_convergence.model.settings import Settings
from pytest_convergence.text import counted, dollars, listed, quoted

WINDOW = 100  # runs


class PastArm(NamedTuple):
    """What one candidate cost in one run, and whether it won."""

    arm: str
    after: str  # `Experience.newest` as it was before that run
    won: bool
    trials: int = 0
    cost_usd: float = 0


class Experience(NamedTuple):
    history: Sequence[Experiment]
    evals: Mapping[str, float]
    ladder: Sequence[Rung]
    rows: int  # the runs that were read
    newest: str  # tells this state of the history from any other
    note: str = ""  # on how the files were read, for the rationale
    past: Sequence[PastArm] = ()  # the oldest first


def from_entries(entries: Sequence[Entry], settings: Settings, arms: Sequence[str]) -> Experience:
    """Only results that tonight's can be compared with count: the same eval, control and params.

    `arms` has the control first. Without any, they are the settings', else the newest run's.
    """
    arms = arms or tuple(settings.arms) or _last_planned(entries)
    params = {arm: stored_params(settings, arm) for arm in arms if arm in settings.arms}

    def unchanged(entry: Entry, arm: str) -> bool:
        return arm not in params or entry.arms[arm].params == params[arm]

    relevant = [e for e in entries if arms and e.control == arms[0] and unchanged(e, e.control)]
    latest = latest_whole(relevant)
    history = [
        experiment
        for entry in relevant
        if latest and entry.measure == latest.measure
        for experiment in _experiments(entry)
        if unchanged(entry, experiment.arm)
    ]
    scores = latest.control_arm.slices if latest else {}
    return Experience(
        history=history,
        evals={name: latest.sign * score for name, score in scores.items() if latest},
        ladder=rungs_of(arms[1:], settings.recipes),
        rows=len(entries),
        newest=entries[-1].run if entries else "",
        past=[
            PastArm(name, before.run, name == entry.promoted, arm.trials, arm.cost_usd or 0)
            for before, entry in pairwise(entries)
            for name, arm in entry.candidates.items()
        ],
    )


def rungs_of(candidates: Sequence[str], recipes: Mapping[str, Sequence[str]]) -> list[Rung]:
    recipe_of: dict[str, str] = {}
    for recipe, members in recipes.items():
        for arm in members:
            if recipe_of.setdefault(arm, recipe) != recipe:
                raise InputError(
                    f"Arm {quoted(arm)} is in the recipes {quoted(recipe_of[arm])} and "
                    f"{quoted(recipe)}. Keep it in one."
                )
    return [Rung(arm, recipe_of.get(arm, arm)) for arm in candidates]


def _last_planned(entries: Sequence[Entry]) -> tuple[str, ...]:
    compared = next((entry for entry in reversed(entries) if entry.candidates), None)
    return (compared.control, *compared.candidates, *compared.skipped) if compared else ()


def _experiments(entry: Entry) -> Iterator[Experiment]:
    for name, arm in entry.trusted.items():
        interval = arm.gain.ci if arm.gain else None
        yield Experiment(
            arm=name,
            error=(interval[1] - interval[0]) / (2 * Z_95) if interval else None,
            promoted=name == entry.promoted,
            gain=entry.sign * arm.gain.delta if arm.gain else None,
            lifts={key: entry.sign * lift for key, lift in entry.lifts(arm).items()},
        )


class _Logged(msgspec.Struct):
    mode: str
    skip: list[str]
    after: str


def shadow_record(log: Path, past: Sequence[PastArm]) -> str:
    """What the decisions made in shadow would have saved and missed, had they been followed.

    A decision covers each arm's next run, until a newer one is made.
    """
    decisions = {}
    with suppress(OSError), log.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, msgspec.DecodeError):
                logged = msgspec.json.decode(line, type=_Logged)
                decisions[logged.after] = {*logged.skip} if logged.mode == "shadow" else set()
    skipped = []
    waiting: set[str] = set()
    for each in past:
        waiting = decisions.pop(each.after, waiting)
        if each.arm in waiting:
            waiting.remove(each.arm)
            skipped.append(each)
    if not skipped:
        return ""
    trials, cost = sum(each.trials for each in skipped), sum(each.cost_usd for each in skipped)
    saved = [counted(trials, "trial") if trials else counted(len(skipped), "run")]
    saved += [dollars(cost)] if cost else []
    winners = [each.arm for each in skipped if each.won]
    missed = counted(len(winners), "win") + f", by {listed([*dict.fromkeys(winners)])}"
    return (
        f"Its decisions in shadow would have saved {' and '.join(saved)}, "
        f"and missed {missed if winners else 'no win'}."
    )
