"""`--baseline`: the control's trials from a saved run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Baseline, Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import counted, quoted

LONE_CONTROL = "baseline"


def open_baseline(path: Path, seeds: int) -> RunFolder:
    """The saved run, if it can stand in for a control. Nothing else is ever used in its place."""
    try:
        saved = RunFolder.open(path)
    except InputError as error:
        raise InputError(f"--baseline: {error}") from None
    if saved.run.cut:
        flaw = f"{saved.run.cut.rstrip('.')}. Finish it with --resume"
    elif saved.run.shard:
        flaw = "it is one shard. Give the run that `convergence merge` makes of them all"
    elif saved.run.stop:
        flaw = "it stopped before the end of its plan. Finish it with --resume and no --early-stop"
    elif not saved.tasks:
        flaw = "pytest did not run it, so its tasks cannot be matched. Use `convergence compare`"
    elif saved.settings.seeds < seeds:
        flaw = (
            f"it has {counted(saved.settings.seeds, 'seed')} and this run has {seeds}. "
            f"Use --seeds {saved.settings.seeds}, or give it more seeds with --resume"
        )
    else:
        return saved
    raise InputError(f"{path} cannot serve as a baseline: {flaw}.")


def with_baseline(
    saved: RunFolder, path: Path, run: Run, settings: Settings, tasks: Sequence[Task]
) -> tuple[Run, Settings, list[Trial]]:
    """The run and settings with the saved arm as control, and that arm's current trials."""
    arm = run.arms[0] if run.arms[0] in saved.run.arms else saved.run.arms[0]
    arms = run.arms
    if len(arms) == 1:
        arms = (LONE_CONTROL if arms[0] != LONE_CONTROL else f"saved-{LONE_CONTROL}", *arms)

    fingerprints = {task.name: task.fingerprint for task in tasks}
    trials = [
        trial
        for trial in saved.journal.trials
        if trial.arm == arm
        and not trial.confirmation
        and trial.seed <= settings.seeds
        and trial.fingerprint is not None
        and trial.fingerprint == fingerprints.get(trial.task)
    ]
    notes = list(run.notes)
    if gone := sum(task.name not in fingerprints for task in saved.tasks):
        notes.append(f"This run leaves out {counted(gone, 'task')} that the baseline has.")
    params = saved.settings.arms.get(arm)
    now = Secrets().scrub(settings).arms.get(arms[0])
    if arms == run.arms and (params or {}) != (now or {}):
        notes.append(f"The baseline ran {quoted(arm)} with other params than the control has now.")
    baseline = Baseline(
        path=str(path),
        arm=arm,
        run_id=saved.run.id,
        commit=saved.run.commit,
        started=saved.run.started,
        fingerprint=saved.run.fingerprint,
        unmatched=tuple(sorted(fingerprints.keys() - {trial.task for trial in trials})),
    )
    return (
        replace(run, arms=arms, baseline=baseline, notes=tuple(notes)),
        replace(settings, arms={**settings.arms, arms[0]: params}),
        trials,
    )
