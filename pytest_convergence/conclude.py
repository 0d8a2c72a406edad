"""The end of every run, whichever way it came in: judge it, report it, remember it."""

from __future__ import annotations

from pathlib import Path

import pluggy

from pytest_convergence.assessment import assess
from pytest_convergence.history import append_run, history_path, locked, tasks_of, with_history
from pytest_convergence.model.result import Result
from pytest_convergence.report import write_reports
from pytest_convergence.store.folder import RunFolder, writing_to


def conclude(folder: RunFolder, *, root: Path, hooks: pluggy.HookRelay) -> Result:
    """Gate the run in `folder`, write its reports, and append it to the project's history."""
    settings, journal = folder.settings, folder.journal
    history = history_path(settings, root)
    tasks = folder.tasks or tasks_of(journal.trials)
    with writing_to(folder.path):
        # Two runs must not both spend the last look at the held-out tasks, and a look is on
        # record before anyone can read what it showed.
        with locked(history):
            folder.save(with_history(history, folder.run, settings, tasks, journal.trials))
            result = assess(journal.trials, settings, folder.run, load=journal.load, hooks=hooks)
            append_run(history, result, folder.run, settings, tasks, journal.trials)
        write_reports(result, folder)
        folder.show_as_newest()
    hooks.pytest_convergence_result(result=result)
    return result
