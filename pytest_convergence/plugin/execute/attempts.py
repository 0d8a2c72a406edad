"""A trial while it runs, and the record that its attempts add up to."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest
from msgspec.structs import replace

from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.trials import CallCounts, Trial
from pytest_convergence.plugin.collect.catalog import Job, blank_row
from pytest_convergence.plugin.collect.slots import Slot
from pytest_convergence.plugin.execute.endings import Ending, decisive
from pytest_convergence.plugin.execute.judging import Judging
from pytest_convergence.plugin.execute.recorder import ADDED_UP, TrialRecorder
from pytest_convergence.plugin.execute.timeouts import Limit, TrialTimeout

if TYPE_CHECKING:
    from pytest_convergence.calls import TrialCalls


@dataclass
class Attempt:
    recorder: TrialRecorder
    judge: Judging
    limit: Limit
    endings: list[Ending] = field(default_factory=list)
    reports: list[pytest.TestReport] = field(default_factory=list)
    is_calling: bool = False  # a report that is made meanwhile is a subtest's
    latency_ms: float | None = None  # of the call, without the judge
    preference: tuple[float, bool] | None = None

    @property
    def ending(self) -> Ending:
        return decisive(self.endings)


@dataclass(eq=False)
class RunningTrial:
    item: pytest.Function
    slot: Slot
    job: Job
    hidden: bool
    calls: TrialCalls
    attempts: list[Attempt] = field(default_factory=list)
    give_up: Callable[[TrialTimeout], None] | None = None  # set where it has a thread of its own

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]

    def result(self) -> Trial:
        *earlier, last = self.attempts
        ending, template = last.ending, self.slot.template
        # To run again because the judge failed is not held against the arm.
        retried = [attempt for attempt in earlier if not attempt.ending.by_judge]
        row: dict[str, Any] = {"input": template.entry, "latency_ms": last.latency_ms}
        row |= last.recorder.recorded | blank_row(template.task, self.slot.key, ending.outcome)
        for name in ADDED_UP:
            if amounts := _recorded(name, [*retried, last]):
                row[name] = sum(amounts)
        if row["latency_ms"] is not None:
            lost = sum(each.latency_ms or 0 for each in retried if each.ending.timed_out)
            row["latency_ms"] += lost
        if ending.message:
            row.update(message=ending.message, transient=ending.is_transient)
        if last.preference:
            row["preference"], row["preference_flipped"] = last.preference
        trial = trial_from_row({name: value for name, value in row.items() if value is not None})
        trial.retries, trial.judge_failed = len(retried), ending.by_judge
        self.calls.fill(trial)
        self._count_payment(trial)
        return trial

    def _count_payment(self, trial: Trial) -> None:
        """Where no call had a price, the budget counts all that was recorded, the judge's too."""
        counts = trial.call_counts or CallCounts()
        paid = sum(_recorded("cost_usd", self.attempts))
        paid += sum(attempt.judge.cost_usd for attempt in self.attempts)
        if counts.paid_usd is None and paid > (trial.cost_usd or 0):
            trial.call_counts = replace(counts, paid_usd=paid)


def _recorded(name: str, attempts: list[Attempt]) -> list[float]:
    return [each.recorder.recorded[name] for each in attempts if name in each.recorder.recorded]


# The trial that the calling thread or task works for.
CURRENT: ContextVar[RunningTrial | None] = ContextVar("trial", default=None)
