"""Before the gate, tell it what the history knows. After it, add the run to the history."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.history import frozen, log
from pytest_convergence.history.entries import FORMAT, ArmEntry, Entry, Gain, Look, Reading
from pytest_convergence.history.ledger import Champion, Ledger, Search, read_ledger
from pytest_convergence.history.subject import RunDigest, digest, stored_params
from pytest_convergence.model.result import Estimate, Result
from pytest_convergence.model.run import HoldoutBudget, Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import BUILT_IN_FLAGS, Task, Trial
from pytest_convergence.text import quoted


def with_history(
    path: Path,
    run: Run,
    settings: Settings,
    tasks: Sequence[Task],
    trials: Sequence[Trial] = (),
) -> Run:
    """The run with its ladder and its veto. It writes no line, so it may also precede the trials.

    Hold `locked(path)` from the call that the gate relies on until `append_run` returns.
    """
    subject = RunDigest(run, settings, tasks, trials)
    ledger = read_ledger(path, settings.suite)
    search = ledger.searches.get(subject.eval, Search())
    ladder = HoldoutBudget(
        looks_allowed=settings.looks,
        looks_used=ledger.looks_used(subject.heldout_digests, settings.looks),
        candidates_tried=search.tried,
        seen=tuple(
            a for a in subject.arms[1:] if ledger.looks and subject.look_id(a) in ledger.looks
        ),
    )
    if not _promotes(subject):
        return replace(run, ladder=ladder, promotion_veto=None)
    notes = run.notes
    champion = search.champion
    if champion and not any(_is_champion(subject, arm, champion) for arm in subject.arms):
        note = (
            f"The champion is {quoted(champion.arm)} in `convergence history`, and stays so until "
            "a run with its params as the control promotes another. No gate depends on that."
        )
        notes = tuple(dict.fromkeys([*notes, note]))
    return replace(run, ladder=ladder, promotion_veto=frozen.veto(subject, ledger), notes=notes)


def append_run(
    path: Path,
    result: Result,
    run: Run,
    settings: Settings,
    tasks: Sequence[Task],
    trials: Sequence[Trial],
) -> None:
    """Add the result of the run that `with_history` returned, given the same arguments."""
    subject = RunDigest(run, settings, tasks, trials)
    with log.locked(path):
        log.append(path, _entry(result, subject, read_ledger(path, settings.suite)))


def _promotes(subject: RunDigest) -> bool:
    return subject.settings.gate == "promote" and len(subject.arms) > 1


def _is_champion(subject: RunDigest, arm: str, champion: Champion) -> bool:
    """A champion without params was a change of code, which the control is taken to have."""
    return not champion.params or stored_params(subject.settings, arm) == champion.params


def _entry(result: Result, subject: RunDigest, ledger: Ledger) -> Entry:
    run, settings = subject.run, subject.settings
    vetoed = bool(run.promotion_veto)
    # A broken first attempt at an eval does not bind the repaired one.
    sound = result.verdict != "not-verified" if _promotes(subject) else not run.cut
    champion = ledger.searches.get(subject.eval, Search()).champion
    crowned = not run.subset and (
        champion is None or _is_champion(subject, subject.arms[0], champion)
    )
    spent = [arm.spent_usd for arm in result.arms.values() if arm.spent_usd is not None]
    look = _look(result, subject, ledger)
    used = ledger.looks_used(subject.heldout_digests, settings.looks) + len(
        look.ids if look else ()
    )
    compared = [comparison.metrics[result.primary] for comparison in result.comparisons]
    return Entry(
        format=FORMAT,
        run=run.id,
        started=run.started,
        commit=result.run.commit,
        source=run.source,
        suite=settings.suite,
        eval=subject.eval,
        fingerprint=subject.fingerprint,
        subset=run.subset,
        tasks=len(subject.tasks),
        primary=result.primary,
        better=settings.direction(result.primary) or "higher",
        rate=result.primary in ("passed", *BUILT_IN_FLAGS) or any(each.rate for each in compared),
        gate=result.gate,
        verdict=result.verdict,
        passed=result.passed,
        promoted=result.promoted,
        champion=result.promoted if crowned else None,
        vetoed=vetoed,
        cost_usd=math.fsum(spent) if spent else None,
        control=next(iter(result.arms)),
        arms=_arms(result, subject),
        skipped=result.run.skipped_arms,
        looks_allowed=settings.looks if subject.heldout else None,
        looks_left=max(0, settings.looks - used) if subject.heldout else None,
        look=look,
        frozen=frozen.freeze(subject, ledger) if sound and not vetoed else {},
    )


def _look(result: Result, subject: RunDigest, ledger: Ledger) -> Look | None:
    looked = [each.candidate for each in result.comparisons if each.heldout and each.heldout.looked]
    ids = tuple(look for look in map(subject.look_id, looked) if look not in ledger.looks)
    if not ids:
        return None
    tasks = tuple(sorted(digest(task.name) for task in subject.tasks))
    return Look(ids=ids, allowed=subject.settings.looks, tasks=tasks)


def _arms(result: Result, subject: RunDigest) -> dict[str, ArmEntry]:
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
            version=subject.version(name),
        )
    return arms


def _gain(estimate: Estimate | None) -> Gain | None:
    if estimate is None or estimate.delta is None or estimate.control is None:
        return None
    return Gain(
        delta=estimate.delta, control=estimate.control, ci=estimate.ci, p_value=estimate.p_value
    )
