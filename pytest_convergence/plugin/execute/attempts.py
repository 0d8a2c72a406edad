"""A trial while it runs, and the record that its attempts add up to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import pytest
from msgspec.structs import replace

from pytest_convergence.calls import TrialCalls
from pytest_convergence.commits import graders
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import CallCounts, Outcome, Task, Trial, TrialKey
from pytest_convergence.plugin.collect.catalog import Job, blank_row
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.execute.endings import Ending, decisive
from pytest_convergence.plugin.execute.faults import is_timeout
from pytest_convergence.plugin.execute.recorder import ADDED_UP, Judging, TrialRecorder
from pytest_convergence.plugin.execute.timeouts import Limit, TrialTimeout
from pytest_convergence.text import encodable

# The trial that the calling thread or task works for.
CURRENT: ContextVar[RunningTrial | None] = ContextVar("trial", default=None)


class Attempt:
    def __init__(self, recorder: TrialRecorder, judge: Judging, limit: Limit) -> None:
        self.recorder, self.judge, self.limit = recorder, judge, limit
        self.endings: list[Ending] = []
        self.reports: list[pytest.TestReport] = []
        self.is_calling = False  # a report that is made meanwhile is a subtest's
        self.latency_ms: float | None = None  # of the call, without the judge
        self.preference: tuple[float, bool] | None = None

    @property
    def ending(self) -> Ending:
        return decisive(self.endings)


class RunningTrial:
    last: Attempt
    give_up: Callable[[TrialTimeout], None] | None = None  # set where it has a thread of its own

    def __init__(
        self, item: pytest.Function, job: Job, settings: Settings, calls: TrialCalls
    ) -> None:
        self.item, self.slot, self.job, self.calls = item, item.stash[SLOT], job, calls
        self.hidden = self.slot.template.task.is_hidden(settings.holdout)
        self._settings = settings
        self._attempts: list[Attempt] = []

    def new_attempt(self) -> Attempt:
        key, judge = self.slot.key._replace(arm=self.slot.given_arm), Judging(self._judging)
        self.last = Attempt(TrialRecorder(key, self._settings, judge), judge, Limit(self.give_up))
        self._attempts.append(self.last)
        return self.last

    def result(self) -> Trial:
        *earlier, last = self._attempts
        ending, task, entry = last.ending, self.slot.template.task, self.slot.template.entry
        # To run again because the judge failed is not held against the arm.
        retried = [attempt for attempt in earlier if not attempt.ending.by_judge]
        row: dict[str, Any] = {} if entry is None else {"input": entry}
        row |= last.recorder.recorded
        for name in ADDED_UP:
            if amounts := _recorded(name, [*retried, last]):
                row[name] = sum(amounts)
        if last.preference:
            row["preference"], row["preference_flipped"] = last.preference
        if row:
            trial = trial_from_row(row | blank_row(task, self.slot.key, ending.outcome))
        else:  # checking a row takes a tenth of an empty trial's time
            trial = replace(_blank(task, ending.outcome), arm=self.slot.arm, seed=self.slot.seed)
        if (latency := row.get("latency_ms", last.latency_ms)) is not None:
            lost = [each.latency_ms or 0 for each in retried if is_timeout(each.ending.fault)]
            trial.latency_ms = float(latency + sum(lost))
        trial.message = ending.message and encodable(ending.message)
        trial.retries, trial.transient = len(retried), ending.is_transient
        trial.judge_failed = ending.by_judge
        self.calls.fill(trial)
        self._count_payment(trial)
        return trial

    @contextmanager
    def _judging(self) -> Iterator[None]:
        with graders.watching(), self.calls.judging():
            yield

    def _count_payment(self, trial: Trial) -> None:
        """Where no call had a price, the budget counts all that was recorded, the judge's too."""
        counts = trial.call_counts or CallCounts()
        paid = sum(_recorded("cost_usd", self._attempts))
        paid += sum(attempt.judge.cost_usd for attempt in self._attempts)
        if counts.paid_usd is None and paid > (trial.cost_usd or 0):
            trial.call_counts = replace(counts, paid_usd=paid)


@lru_cache(maxsize=64)
def _blank(task: Task, outcome: Outcome) -> Trial:
    return trial_from_row(blank_row(task, TrialKey(task.name, "any", 1), outcome))


def _recorded(name: str, attempts: list[Attempt]) -> list[float]:
    return [each.recorder.recorded[name] for each in attempts if name in each.recorder.recorded]
