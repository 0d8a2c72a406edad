"""A run of our own. What made it untrustworthy when it ran still does."""

from __future__ import annotations

import filecmp
from pathlib import Path

from pytest_convergence.readers.source import Source
from pytest_convergence.store.folder import MANIFEST, REPORTS, TRIALS, RunFolder
from pytest_convergence.store.journal import stored_trials
from pytest_convergence.text import counted, listed, quoted

_JUDGING = ("gate", "scope", "primary", "metrics", "signals", "score_range", "holdout", "max_drop")


def open_run(path: Path) -> RunFolder | None:
    """The saved run that this folder or file is, if it is one."""
    manifest = (path if path.is_dir() else path.parent) / MANIFEST
    if not manifest.is_file() or not (path.is_dir() or path.name in (MANIFEST, TRIALS, *REPORTS)):
        return None
    with manifest.open("rb") as file:
        if b'"format"' not in file.read(100):
            return None  # other tools use this name too
    folder = RunFolder.open(path)
    own = folder.path / path.name
    # A file that was put in the place of the newest run's is the user's, and is read as it stands.
    return folder if path.is_dir() or (own.is_file() and filecmp.cmp(path, own)) else None


def read(source: Source, folder: RunFolder) -> None:
    run = source.saved = folder.run
    source.path, source.order = folder.path / TRIALS, run.arms
    source.trials = [trial for trial, _ in stored_trials(source.path, format_1=folder.format == 1)]
    source.places = range(1, len(source.trials) + 1)
    for trial in source.trials:
        trial.reused = True

    received = sum(not trial.confirmation for trial in source.trials)
    if run.cut:
        source.cut = run.cut
    elif run.shard:
        source.cut = "it is one shard of a run; join them with `convergence merge`"
    elif run.stop and run.stop.kind == "budget":
        source.cut = "the run spent its budget before it was decided"
    elif run.stop and source.settings.gate != folder.settings.gate:
        source.cut = f"the run stopped early, once the gate {quoted(folder.settings.gate)} was sure"
    elif run.planned and received < run.planned and not run.stop:
        source.cut = f"only {received:,} of {counted(run.planned, 'planned trial')} ended"
    elif run.promotion_veto and source.settings.gate == "promote":
        source.cut = f"promotion was ruled out when it ran. {run.promotion_veto}"
    changed = [n for n in _JUDGING if getattr(folder.settings, n) != getattr(source.settings, n)]
    if changed:
        source.notes.append(f"It ran with other settings than it is judged by: {listed(changed)}.")
