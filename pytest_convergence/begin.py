"""The start of a run of pytest: record what it runs on, and take in the trials it may reuse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.commits.git import current_commit
from pytest_convergence.errors import InputError
from pytest_convergence.github.event import withholds_transcripts
from pytest_convergence.model.run import UNFINISHED, Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial, eval_fingerprint
from pytest_convergence.project.code import blob_of, snapshot
from pytest_convergence.project.roles import is_listed
from pytest_convergence.project.switches import refuse_switch_read_on_import
from pytest_convergence.project.variables import digests_of_variables, python_sources
from pytest_convergence.store.baseline import open_baseline, trials_of_commit, unfit, with_baseline
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.store.resume import last_run, standing_trials
from pytest_convergence.text import counted, quoted


def start_run(
    root: Path,
    run: Run,
    settings: Settings,
    tasks: Sequence[Task],
    *,
    resume: bool,
    baseline: Path | None,
    environment: Mapping[str, str],
) -> tuple[RunFolder, dict[str, str]]:
    """A new folder that holds the reused trials, and the files that may hide a changed grader.

    Those changed since the baseline, and nobody listed them as the system's. Each comes with git's
    name for what it held then. The run counts as cut short until it is saved whole.
    """
    out = root / settings.out
    fingerprint = eval_fingerprint(tasks)
    code = snapshot(root, [out, root / (settings.history or out)])
    sources = python_sources(root, code.digests)
    if len(live_arms := run.arms[bool(baseline) :]) > 1 and not run.against:
        params = [settings.arms.get(arm) or {} for arm in live_arms]
        refuse_switch_read_on_import(sources, {task.module or "" for task in tasks}, params)
    run = replace(
        run,
        options=run.options | digests_of_variables(environment, sources, root),
        commit=current_commit(root),
        fingerprint=fingerprint,
        code=code.digests,
        clean=code.clean,
        withhold_transcripts=withholds_transcripts(settings),
        order_seed=int(fingerprint[:8], 16),
        cut=UNFINISHED,
    )
    saved: RunFolder | None = None
    control: list[Trial] = []
    changed: dict[str, str] = {}
    if baseline and run.against:
        saved, control, note = _saved_control(baseline, root, run, settings, tasks)
        run = replace(run, notes=(*run.notes, note))
    elif baseline:
        saved = open_baseline(baseline, settings.seeds)
        run, settings, control = with_baseline(saved, baseline, root, run, settings, tasks)
        _refuse_failed(saved, control[0].arm, baseline)
        known = {name for task in tasks for name in (task.module, task.file)}
        files = (name for name in saved.changes_since(run.code, root) if name not in known)
        changed = {
            name: blob_of(saved.run.code.get(name, ""))
            for name in files
            if not is_listed(name, settings.system_files)
        }
    kept: list[Trial] = []
    earlier = last_run(out, run.shard) if resume else None
    if earlier:
        kept, note = standing_trials(earlier, root, run, settings, tasks)
        # Ordinary tests run again, but a teardown follows only the trials that ran.
        failures = [each for each in earlier.run.failures if each.kind == "teardown"]
        run = replace(run, notes=(*run.notes, note), failures=(*run.failures, *failures))
    elif resume:
        run = replace(run, notes=(*run.notes, "There was no run to resume, so every trial ran."))

    def reused() -> Iterator[Trial]:
        resumed = {trial.key for trial in kept}
        for trial in control if saved else ():
            assert saved
            copy = replace(saved.reusable(trial), arm=run.arms[0], replayed=bool(run.against))
            if copy.key not in resumed:
                yield copy
        if earlier:
            yield from map(earlier.reusable, kept)

    return RunFolder.create(out, run, settings, tasks, trials=reused()), changed


def _saved_control(
    path: Path, root: Path, run: Run, settings: Settings, tasks: Sequence[Task]
) -> tuple[RunFolder | None, list[Trial], str]:
    """Against a commit a saved run only saves money: without it, the control runs."""
    if settings.fresh:
        return None, [], "Under --fresh the control runs in full, whatever was saved."
    try:
        saved = RunFolder.open(path)
        trials = trials_of_commit(saved, path, root, run, settings, tasks)
        if trials:
            _refuse_failed(saved, trials[0].arm, path, only_unverified=True)
    except InputError as error:
        return None, [], f"The control runs in full. {error}"
    return saved, trials, f"{counted(len(trials), 'trial')} of the control came from a saved run."


def _refuse_failed(
    saved: RunFolder, arm: str, path: Path, *, only_unverified: bool = False
) -> None:
    """Or a broken run would flatter any candidate, and a blocked one would pass when rerun."""
    from pytest_convergence.assessment import assess

    # A signal that the settings name fails whatever the control, and may need the user's hook.
    signals = {name: rule for name, rule in saved.settings.signals.items() if rule is False}
    settings, journal = replace(saved.settings, signals=dict(signals)), saved.journal
    run = replace(saved.run, failures=(), shard=None)
    result = assess(journal.trials, settings, run, load=journal.load)
    was_candidate = arm != saved.run.arms[0]
    for gate in result.gates:
        if gate.passed or (was_candidate and gate.arm != arm):
            continue
        if gate.kind == "verified":
            raise unfit(path, f"it was not verified. {gate.reason} Then save it anew")
        if was_candidate and gate.kind != "promotion" and not only_unverified:
            raise unfit(
                path,
                f"in it, {quoted(arm)} was a candidate that the gate blocked. Give the run that it "
                "was compared with, and save baselines apart, with --convergence-out",
            )
