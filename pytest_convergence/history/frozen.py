"""The frozen eval: a candidate is judged by tasks that were fixed before it was."""

from __future__ import annotations

from msgspec.structs import replace

from pytest_convergence.history.entries import Frozen
from pytest_convergence.history.run_digest import RunDigest
from pytest_convergence.history.suite_state import SuiteState
from pytest_convergence.text import counted, quoted


def veto(current: RunDigest, known: SuiteState) -> str | None:
    """Why this run's eval cannot promote, if it cannot."""
    if current.run.against and current.run.against.untested:
        return (
            "An edit to the evals reached both sides and was not tested, so this change cannot be "
            "promoted. Commit that edit first and compare with that commit, or move the model or "
            "prompt into the system's files or the arm's params."
        )
    files = [known.frozen[file] for file in current.frozen if file in known.frozen]
    holds_out = current.settings.holdout or any(each.holds_out for each in files)
    if current.run.subset and holds_out and not current.heldout:
        return (
            "This selection has none of the held-out tasks, on which promotion rests. "
            "Run the whole eval."
        )
    if current.fingerprint in known.accepted:
        return None
    edited = removed = added = 0
    for file, now in current.frozen.items():
        if before := known.frozen.get(file):
            edited += _edited(before, now)
            removed += len(before.tasks.keys() - now.tasks.keys()) if current.whole else 0
            added += len(now.tasks.keys() - before.tasks.keys()) if before.whole else 0
    # More tasks for a candidate that has not changed is what an undecided run asks for.
    # Against a baseline, new tasks are not compared at all.
    versions = known.search(current.eval).versions
    if current.run.baseline or all(current.version(arm) in versions for arm in current.arms[1:]):
        added = 0
    if not edited + removed + added:
        return None
    changes = ", ".join(
        f"{counted(count, 'task')} {verb}"
        for count, verb in ((edited, "edited"), (removed, "removed"), (added, "added"))
        if count
    )
    arm = current.arms[-1 if current.run.baseline else 0]  # a baseline is no arm to run
    return (
        f"The eval has changed since an earlier run ({changes}), and an eval edited together with "
        "its candidate cannot promote it. If the edit is sound whichever arm wins, freeze it with "
        f"one run that promotes nothing, such as {quoted(f'pytest --arms {arm} --seeds 1')}. "
        "Then compare again."
    )


def freeze(current: RunDigest, known: SuiteState) -> dict[str, Frozen]:
    """The files whose frozen tasks this run changes. A selection leaves the others as they were."""
    changed = {}
    for file, now in current.frozen.items():
        before, after = known.frozen.get(file), now
        if before and not current.whole:
            after = replace(now, holds_out=before.holds_out or now.holds_out)
            # An edit to a function reaches its unselected tasks too, so their marks go stale.
            if not _edited(before, now):
                after = replace(after, tasks=before.tasks | now.tasks, whole=before.whole)
        if after != before:
            changed[file] = after
    return changed


def _edited(before: Frozen, now: Frozen) -> int:
    return sum(before.tasks.get(name, mark) != mark for name, mark in now.tasks.items())
