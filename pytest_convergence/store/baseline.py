"""`--baseline`: the control's trials from a saved run, where they are known to be comparable."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Baseline, Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.project.roles import FileRoles
from pytest_convergence.project.variables import may_grade
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.store.resume import changed_options
from pytest_convergence.text import counted, listed, quoted

LONE_CONTROL = "baseline"
# Past these shares of the tasks, a pass would say too little of the suite.
_MOST_EDITED = 0.2
_MOST_UNMATCHED = 0.5
_ANEW = "Save a new baseline, or compare with --against, which runs today's evals on both sides"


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
    raise unfit(path, flaw)


def unfit(path: Path, flaw: str) -> InputError:
    return InputError(f"{path} cannot serve as a baseline: {flaw}.")


def with_baseline(
    saved: RunFolder, path: Path, root: Path, run: Run, settings: Settings, tasks: Sequence[Task]
) -> tuple[Run, Settings, list[Trial]]:
    """The run and settings with the saved arm as control, and that arm's comparable trials."""
    arm = run.arms[0] if run.arms[0] in saved.run.arms else saved.run.arms[0]
    arms = run.arms
    if len(arms) == 1:
        arms = (LONE_CONTROL if arms[0] != LONE_CONTROL else f"saved-{LONE_CONTROL}", *arms)
    trials, edited_files = _comparable_trials(saved, arm, path, root, run, settings, tasks)
    unmatched = sorted({task.name for task in tasks} - {trial.task for trial in trials})
    gone = _gone(saved, tasks, run)
    _refuse_too_few(saved, path, len(tasks), unmatched, len(gone), edited_files)
    modules = {task.module for task in tasks}
    if (lost := sum(task.module in modules for task in gone)) > len(tasks):
        raise unfit(
            path,
            f"{counted(lost, 'task')} of these test files are gone, which is most of them. If that "
            "is meant, save a new baseline",
        )
    notes = list(run.notes)
    if gone:
        shown = [task.name for task in gone if not task.is_hidden(settings.holdout)]
        names = f": {listed(shown)}" if shown else ""
        notes.append(f"This run lacks {counted(len(gone), 'task')} that the baseline has{names}.")
    params = saved.settings.arms.get(arm)
    now = Secrets().scrub(settings).arms.get(arms[0])
    if arms == run.arms and (params or {}) != (now or {}):
        notes.append(f"The baseline ran {quoted(arm)} with other params than the control has now.")
    options = changed_options(saved, run, settings)
    if graders := list(filter(may_grade, options)):
        raise unfit(
            path,
            f"it ran with another value for {listed(graders)}, so it may have been graded "
            f"otherwise. If that is part of the system, list it under `ignore_changes`. {_ANEW}",
        )
    if options:
        notes.append(f"The baseline ran with another value for {listed(options)}.")
    baseline = Baseline(
        path=str(path),
        arm=arm,
        run_id=saved.run.id,
        commit=saved.run.commit,
        started=saved.run.started,
        fingerprint=saved.run.fingerprint,
        unmatched=tuple(unmatched),
    )
    return (
        replace(run, arms=arms, baseline=baseline, notes=tuple(notes)),
        replace(settings, arms={**settings.arms, arms[0]: params}),
        trials,
    )


def trials_of_commit(
    saved: RunFolder, path: Path, root: Path, run: Run, settings: Settings, tasks: Sequence[Task]
) -> list[Trial]:
    """What the saved run drew from the commit that is this run's control, under today's evals."""
    assert run.against
    if saved.run.against and saved.run.against.commit == run.against.commit:
        arm = saved.run.arms[0]
    elif saved.run.clean and saved.run.commit == run.against.commit:
        own = saved.run.arms[1:] if saved.run.baseline or saved.run.against else saved.run.arms
        asked = [name for name in own if name in (*run.arms, run.against.arm)] or own
        if len(asked) > 1:
            raise unfit(path, "it has several arms of that commit")
        arm = asked[0]
    else:
        raise unfit(path, "it is of another commit, or of one with uncommitted changes")
    # Where the settings name no arms, a lone arm's name is only a label.
    other_arm = not saved.run.against and run.against.arm not in ("default", arm)
    params = Secrets().scrub(settings).arms.get(run.arms[0])
    if (
        other_arm
        or changed_options(saved, run, settings)
        or (saved.settings.arms.get(arm) or {}) != (params or {})
    ):
        raise unfit(path, "it ran another arm, or with other params or options")
    trials, _ = _comparable_trials(saved, arm, path, root, run, settings, tasks)
    return [trial for trial in trials if not trial.transient]


def _comparable_trials(
    saved: RunFolder,
    arm: str,
    path: Path,
    root: Path,
    run: Run,
    settings: Settings,
    tasks: Sequence[Task],
) -> tuple[list[Trial], list[str]]:
    """The arm's trials of the tasks that are graded as they were, and the edited test files."""
    every = [*tasks, *saved.tasks]
    roles = FileRoles(
        root,
        settings,
        filter(None, (t.module for t in every)),
        filter(None, (t.file for t in every)),
    )
    changed = saved.changes_since(run.code, root)
    roles.refuse_unclear(changed, "the baseline")
    roles.refuse_misspelt(changed)
    if shared := [name for name in changed if roles.of(name) == "shared"]:
        raise unfit(
            path,
            f"{listed(shared, 10)} changed since, so it may have been graded otherwise. {_ANEW}",
        )
    own = [trial for trial in saved.journal.trials if trial.arm == arm and not trial.confirmation]
    if saved.settings.seed_offset != settings.seed_offset or (
        saved.settings.timeout != settings.timeout and any(t.outcome == "errored" for t in own)
    ):
        raise unfit(path, f"it ran with another `timeout` or `seed_offset`. {_ANEW}")
    edited = {name for name in changed if roles.of(name) == "test"}
    before = {task.name: task for task in saved.tasks}

    def is_unchanged(task: Task, old: Task) -> bool:
        if task.module and roles.of(task.module) == "system":
            return task.fingerprint == old.fingerprint
        # A run of format 1 has no digest of the helpers, so any edit of their file counts.
        helpers = task.helpers == old.helpers if old.helpers else task.module not in edited
        return helpers and task.fingerprint == old.fingerprint

    matched = {t.name for t in tasks if t.name in before and is_unchanged(t, before[t.name])}
    return [t for t in own if t.task in matched and t.seed <= settings.seeds], sorted(edited)


def _gone(saved: RunFolder, tasks: Sequence[Task], run: Run) -> list[Task]:
    names = {task.name for task in tasks}
    return [] if run.subset else [task for task in saved.tasks if task.name not in names]


def _refuse_too_few(
    saved: RunFolder, path: Path, tasks: int, unmatched: list[str], gone: int, files: list[str]
) -> None:
    known = {task.name for task in saved.tasks}
    new = sum(name not in known for name in unmatched)
    # A task that went while another came was most likely renamed.
    edited = len(unmatched) - new + min(new, gone)
    if edited > _MOST_EDITED * tasks or len(unmatched) > _MOST_UNMATCHED * tasks:
        where = f" ({listed(files, 10)} changed)" if files else ""
        raise unfit(
            path,
            f"it has no comparable result for {len(unmatched):,} of {counted(tasks, 'task')}, "
            f"which are new or were edited{where}. {_ANEW}",
        )
