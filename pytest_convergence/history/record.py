"""Before the gate, tell it what the history knows. After it, add the run to the history."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.history import frozen, log
from pytest_convergence.history.entries import FORMAT, ArmEntry, Entry, Gain, Look, Reading
from pytest_convergence.history.run_digest import RunDigest, digest, stored_params
from pytest_convergence.history.standings import crowns, winning_params
from pytest_convergence.history.suite_state import SuiteState, read_state
from pytest_convergence.model.metrics import BUILT_IN_FLAGS
from pytest_convergence.model.result import Estimate, Result
from pytest_convergence.model.run import HoldoutBudget, Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial


def with_history(
    path: Path,
    run: Run,
    settings: Settings,
    tasks: Sequence[Task],
    trials: Sequence[Trial] = (),
) -> Run:
    """The run with its held-out budget and its veto. It writes no line, so it may come first.

    Hold `locked(path)` from the call that the gate relies on until `append_run` returns.
    """
    current = RunDigest(run, settings, tasks, trials)
    known = read_state(path, settings.suite)
    search = known.search(current.eval)
    budget = HoldoutBudget(
        looks_allowed=settings.looks,
        looks_used=known.looks_used(current.heldout_digests, settings.looks),
        candidates_tried=search.tried,
        seen=tuple(
            a for a in current.arms[1:] if known.looks and current.look_id(a) in known.looks
        ),
    )
    veto = frozen.veto(current, known) if _promotes(current) else None
    # A champion without params was a change of code, which the control is taken to have.
    params = winning_params(search.champion) if search.champion else {}
    follows = not params or (current.arms and stored_params(settings, current.arms[0]) == params)
    first = search.first_signals if follows else {}
    return replace(run, ladder=budget, promotion_veto=veto, first_signals=first)


def append_run(
    path: Path,
    result: Result,
    run: Run,
    settings: Settings,
    tasks: Sequence[Task],
    trials: Sequence[Trial],
) -> None:
    """Add the result of the run that `with_history` returned, given the same arguments."""
    current = RunDigest(run, settings, tasks, trials)
    with log.locked(path):
        log.append(path, _entry(result, current, read_state(path, settings.suite)))


def _promotes(current: RunDigest) -> bool:
    return current.settings.gate == "promote" and len(current.arms) > 1


def _entry(result: Result, current: RunDigest, known: SuiteState) -> Entry:
    run, settings = current.run, current.settings
    vetoed = bool(run.promotion_veto)
    # A broken first attempt at an eval does not bind the repaired one.
    sound = result.verdict != "not-verified" if _promotes(current) else not run.cut
    spent = [arm.spent_usd for arm in result.arms.values() if arm.spent_usd is not None]
    look = _look(result, current, known)
    used = known.looks_used(current.heldout_digests, settings.looks) + len(look.ids if look else ())
    compared = [comparison.metrics[result.primary] for comparison in result.comparisons]
    entry = Entry(
        format=FORMAT,
        run=run.id,
        started=run.started,
        commit=result.run.commit,
        source=run.source,
        suite=settings.suite,
        eval=current.eval,
        fingerprint=current.fingerprint,
        subset=run.subset,
        tasks=len(current.tasks),
        primary=result.primary,
        better=settings.direction(result.primary) or "higher",
        rate=result.primary in ("passed", *BUILT_IN_FLAGS) or any(each.rate for each in compared),
        gate=result.gate,
        verdict=result.verdict,
        passed=result.passed,
        promoted=result.promoted,
        rival=run.rival if result.promoted else None,
        vetoed=vetoed,
        cost_usd=math.fsum(spent) if spent else None,
        control=next(iter(result.arms)),
        arms=_arms(result, current),
        skipped=result.run.skipped_arms,
        looks_allowed=settings.looks if current.heldout else None,
        looks_left=max(0, settings.looks - used) if current.heldout else None,
        look=look,
        frozen=frozen.freeze(current, known) if sound and not vetoed else {},
    )
    crowned = crowns(entry, known.search(current.eval).champion)
    return replace(entry, champion=entry.promoted) if crowned else entry


def _look(result: Result, current: RunDigest, known: SuiteState) -> Look | None:
    looked = [each.candidate for each in result.comparisons if each.heldout and each.heldout.looked]
    ids = tuple(look for look in map(current.look_id, looked) if look not in known.looks)
    if not ids:
        return None
    tasks = tuple(sorted(digest(task.name) for task in current.tasks))
    return Look(ids=ids, allowed=current.settings.looks, tasks=tasks)


def _arms(result: Result, current: RunDigest) -> dict[str, ArmEntry]:
    arms = {
        name: ArmEntry(
            params=arm.params,
            trials=arm.passed + arm.missed + arm.errored + arm.void,
            score=arm.metrics.get(result.primary),
            slices=arm.slices,
            signals={
                key: Reading(value=s.value, threshold=s.threshold, fired=s.status == "warn")
                for key, s in result.signals.get(name, {}).items()
                if s.value is not None
            },
            cost_usd=arm.spent_usd,
        )
        for name, arm in result.arms.items()
    }
    for comparison in result.comparisons:
        control, name, split = comparison.control, comparison.candidate, comparison.heldout
        visible = split.visible if split else comparison.metrics[result.primary]
        if split:
            arms[control] = replace(arms[control], score=visible.control)
            arms[name] = replace(arms[name], score=visible.candidate)
        arms[name] = replace(
            arms[name],
            verdict=comparison.verdict,
            gain=_gain(visible),
            heldout=_gain(split.heldout) if split and split.looked else None,
            optimism=split.optimism if split else None,
            version=current.version(name),
        )
    return arms


def _gain(estimate: Estimate | None) -> Gain | None:
    if estimate is None or estimate.delta is None or estimate.control is None:
        return None
    return Gain(
        delta=estimate.delta, control=estimate.control, ci=estimate.ci, p_value=estimate.p_value
    )
