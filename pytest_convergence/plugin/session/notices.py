"""What a run says while it can still save the user's money or time."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_convergence.assessment import plan_warnings
from pytest_convergence.model.trials import Trial
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.obstacles import obstacles_by_task
from pytest_convergence.plugin.session.terminal import Terminal
from pytest_convergence.text import counted, dollars, duration, listed, percent

_FIRST_TRIALS = 4
_WAITING_SHARE, _WAITING_SECONDS = 0.75, 2.0


def announce(coordinator: Coordinator, terminal: Terminal) -> None:
    """Before the first trial: what it may cost, and why it could not decide anything."""
    folder, planner = coordinator.folder, coordinator.planner
    run, settings = folder.run, folder.settings
    candidates = len(run.arms) - 1
    for note in run.notes:
        terminal.tell(note)
    if further := planner.most_further_trials:
        cap = "" if settings.budget is None else f", within {dollars(settings.budget)}"
        terminal.tell(
            f"The plan has {counted(planner.planned, 'trial')}. To rule out the loss, up to "
            f"{further:,} more may follow{cap}, besides those that confirm a suspected break."
        )
    if run.against and not run.against.changed:
        terminal.warn(f"The system is as in {run.against.commit[:7]}, so nothing is compared.")
    for warning in plan_warnings(folder.tasks, candidates, settings):
        terminal.warn(warning)
    if settings.gate == "promote" and candidates:
        if run.promotion_veto:
            terminal.warn(run.promotion_veto)
        if run.ladder and run.ladder.looks_used >= run.ladder.looks_allowed:
            terminal.warn("All looks at the held-out tasks are spent, so nothing can be promoted.")


class BudgetWatch:
    """Says once, as soon as the trials show it, that the budget will not hold."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._costless: int | None = 0  # None once a cost has been seen
        self._has_warned = False

    def note(self, trial: Trial) -> None:
        if not self._has_warned and (warning := self._warning(trial)):
            self._has_warned = True
            self._terminal.warn(warning)

    def _warning(self, trial: Trial) -> str | None:
        counts = trial.call_counts
        if counts and counts.unpriced and (trial.cost_usd is None or counts.paid_usd is not None):
            models = {call.model for call in trial.transcript or () if call.cost_usd is None}
            named = listed(sorted(filter(None, models))) or "a model"
            return (
                f"--budget cannot count the calls to {named}, whose price is not known. Give it "
                "under `prices` in the settings."
            )
        if trial.cost_usd is not None or (counts and (counts.sent or counts.shared)):
            self._costless = None
        elif self._costless is not None and trial.outcome in ("passed", "missed"):
            self._costless += 1
        if self._costless != _FIRST_TRIALS:
            return None
        return (
            f"The first {_FIRST_TRIALS} trials showed no cost, so --budget will not stop this "
            "run. No model call was seen: record the cost with `trial.record(cost_usd=...)`."
        )


class Stopwatch:
    """Tells a run that waited from one that computed."""

    def __init__(self) -> None:
        self._started, self._busy = time.monotonic(), _busy_seconds()

    def waiting_hint(
        self, items: Iterable[pytest.Item], trials: int, workers: Iterable[int] = ()
    ) -> str | None:
        wall = time.monotonic() - self._started
        if trials < 2 or wall < _WAITING_SECONDS:
            return None
        waited = wall + self._busy - _busy_seconds() - sum(map(_busy_seconds, workers))
        if waited < max(_WAITING_SECONDS, _WAITING_SHARE * wall):
            return None
        option, most = ("--jobs", 16) if obstacles_by_task(items) else ("--overlap", 32)
        return (
            f"The trials spent {percent(round(waited / wall, 2))} of their {duration(wall)} "
            f"waiting. {option} {min(trials, most)} runs that many at once."
        )


def _busy_seconds(worker: int | None = None) -> float:
    """The time spent on a processor or, where Linux tells it, in the queue for one."""
    seconds = 0.0 if worker else sum(os.times()[:4])
    if worker:
        import psutil  # which a run without workers need not load

        with suppress(psutil.Error):
            seconds = sum(psutil.Process(worker).cpu_times()[:4])
    with suppress(OSError, IndexError, ValueError):
        seconds += int(Path(f"/proc/{worker or 'self'}/schedstat").read_text().split()[1]) / 1e9
    return seconds
