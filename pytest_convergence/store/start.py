"""Begin a run of pytest: record what it runs on, and take in the trials that it may reuse."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.commits.git import current_commit
from pytest_convergence.model.run import UNFINISHED, Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.store.baseline import open_baseline, with_baseline
from pytest_convergence.store.code import snapshot
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.store.resume import last_run, standing_trials


def eval_fingerprint(tasks: Sequence[Task]) -> str:
    """One fingerprint for all the tasks, whatever their order."""
    lines = sorted(f"{task.name}\0{task.fingerprint}" for task in tasks)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def start_run(
    root: Path,
    run: Run,
    settings: Settings,
    tasks: Sequence[Task],
    *,
    resume: bool,
    baseline: Path | None,
) -> RunFolder:
    """A new folder that holds the reused trials. It counts as cut short until it is saved whole."""
    out = root / settings.out
    fingerprint = eval_fingerprint(tasks)
    run = replace(
        run,
        commit=current_commit(root),
        fingerprint=fingerprint,
        code=snapshot(root, [out, root / (settings.history or out)]),
        order_seed=int(fingerprint[:8], 16),
        cut=UNFINISHED,
    )
    control: list[Trial] = []
    kept: list[Trial] = []
    saved = open_baseline(baseline, settings.seeds) if baseline else None
    if baseline and saved:
        run, settings, control = with_baseline(saved, baseline, run, settings, tasks)
    earlier = last_run(out, run.shard) if resume else None
    if earlier:
        kept, note = standing_trials(earlier, root, run, settings, tasks)
        run = replace(run, code=earlier.run.code, notes=(*run.notes, note))
    elif resume:
        run = replace(run, notes=(*run.notes, "There was no run to resume, so every trial ran."))

    def reused() -> Iterator[Trial]:
        if saved:
            for trial in control:
                yield replace(saved.journal.load(trial), arm=run.arms[0], reused=True)
        if earlier:
            yield from map(earlier.journal.load, kept)

    return RunFolder.create(out, run, settings, tasks, trials=reused())
