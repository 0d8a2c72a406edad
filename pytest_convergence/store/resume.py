"""`--resume`: which trials of the last run still stand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.folder import MANIFEST, RunFolder
from pytest_convergence.text import counted, listed, quoted

# These choose which trials run and what is done with the verdict; no trial depends on them.
FREE_SETTINGS = frozenset(
    {"seeds", "budget", "jobs", "early_stop", "confirm", "max_confirm_trials", "retries"}
    | {"gate", "shadow", "hypothesis", "out", "history", "margin", "max_seeds", "overlap"}
    | {"reuse", "reuse_days", "fresh", "publish_transcripts", "ignore_changes"}
)
IGNORE_CHANGES = " If no trial depends on it, list it under `ignore_changes` in the settings."
_OUTAGE_RATIO = 4


def last_run(out: Path, shard: tuple[int, int] | None) -> RunFolder | None:
    for manifest in sorted(out.glob(f"runs/*/{MANIFEST}"), reverse=True):
        saved = RunFolder.open(manifest)
        if saved.run.source == "pytest" and saved.run.shard == shard:
            return saved
    return None


def changed_settings(before: Settings, now: Settings, arms: Sequence[str]) -> list[str]:
    now = Secrets().scrub(now)  # as it would be saved
    fields = [name for name in Settings.__struct_fields__ if name not in {*FREE_SETTINGS, "arms"}]
    return [name for name in fields if getattr(before, name) != getattr(now, name)] + [
        f"arms.{arm}" for arm in arms if (before.arms.get(arm) or {}) != (now.arms.get(arm) or {})
    ]


def changed_options(saved: RunFolder, now: Run, settings: Settings) -> list[str]:
    """What can choose the system: the project's own options and variables, and --against's arm."""
    before = saved.run
    keys = {key for key, _ in before.options.items() ^ now.options.items()}
    if before.against and now.against and before.against.arm != now.against.arm:
        keys.add("arms")
    names = {key[1:] if key[0] == "$" else f"--{key.replace('_', '-')}" for key in keys}
    # Format 1 kept none of them.
    return sorted(names - set(settings.ignore_changes)) if saved.format > 1 else []


def standing_trials(
    saved: RunFolder, root: Path, run: Run, settings: Settings, tasks: Sequence[Task]
) -> tuple[list[Trial], str]:
    """The saved trials that this run would repeat, and a note. Refuses if anything changed."""
    arms = set(run.arms[1:] if run.baseline else run.arms)
    arms &= set(saved.run.arms[1:] if saved.run.baseline else saved.run.arms)
    fingerprints = {task.name: task.fingerprint for task in tasks}
    edited = sum(fingerprints.get(t.name, t.fingerprint) != t.fingerprint for t in saved.tasks)
    files = saved.changes_since(run.code, root)
    changes = [f"the code changed ({listed(files)})"] if files else []
    if edited:
        changes.append(f"{counted(edited, 'task')} changed")
    if keys := changed_settings(saved.settings, settings, sorted(arms)):
        changes.append(f"the settings changed ({listed(keys)})")
    if options := changed_options(saved, run, settings):
        changes.append(f"the environment or the options changed ({listed(options)})")
    if (saved.run.against and saved.run.against.commit) != (run.against and run.against.commit):
        changes.append("the control is another commit")
    if changes:
        raise InputError(
            f"Cannot resume run {quoted(saved.run.id)}: {' and '.join(changes)}, and trials from "
            "before and after must not be mixed. Undo that, or run without --resume."
            + (" If the evals write those files, have git ignore them." if files else "")
            + (IGNORE_CHANGES if options else "")
        )

    same_plan = settings.seeds == saved.settings.seeds and run.fingerprint == saved.run.fingerprint
    wanted = [
        # With more seeds, what was a fresh seed is now one of the plan's.
        trial if trial.seed > settings.seeds else replace(trial, confirmation=False, purpose=None)
        for trial in saved.journal.trials
        if trial.arm in arms
        and trial.task in fingerprints
        and (trial.seed <= settings.seeds or (same_plan and _still_asked_for(trial, settings)))
    ]
    to_blame = _arms_with_own_outages(saved.run, wanted)
    kept = [trial for trial in wanted if not trial.transient or trial.arm in to_blame]
    note = f"Resumed run {quoted(saved.run.id)}: {counted(len(kept), 'trial')} reused."
    if errored := sum(trial.outcome == "errored" for trial in kept):
        note += f" {errored:,} of them errored, and only a run without --resume tries those again."
    if to_blame:
        note += f" Trials that only {listed(sorted(to_blame))} lost are not tried again either."
    if len(kept) < len(wanted):
        note += f" {len(wanted) - len(kept):,} that were lost to the infrastructure run again."
    return kept, note


def _arms_with_own_outages(run: Run, trials: Sequence[Trial]) -> set[str]:
    """An outage meets both live arms. Rerunning what one alone lost would hide its crashes."""
    control = [trial for trial in trials if trial.arm == run.arms[0]]
    if not control or any(trial.replayed for trial in control):
        return set()
    lost = Counter(trial.arm for trial in trials if trial.transient)
    bar = _OUTAGE_RATIO * (1 + lost[run.arms[0]])
    return {arm for arm, count in lost.items() if count > bar}


def _still_asked_for(fresh: Trial, settings: Settings) -> bool:
    return settings.confirms or fresh.purpose is not None
