"""All that a report shows of one candidate beside the control, or of a run's only arm."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pytest_convergence.model.result import Comparison, Result, Signal
from pytest_convergence.report.cells import DisplayTable
from pytest_convergence.report.decision import informative, leader
from pytest_convergence.report.details import facts, tables
from pytest_convergence.report.signals import signal_table
from pytest_convergence.report.tasks import listing
from pytest_convergence.report.tasks.movement import Moved, movements
from pytest_convergence.text import quoted


@dataclass(frozen=True)
class View:
    result: Result
    arm: str
    comparison: Comparison | None = None

    @property
    def headers(self) -> tuple[str, str]:
        """Of the control's column and the arm's."""
        return quoted(self.comparison.control, 40) if self.comparison else "", quoted(self.arm, 40)

    @property
    def signals(self) -> Mapping[str, Signal]:
        return self.result.signals.get(self.arm, {})

    @property
    def control_signals(self) -> Mapping[str, Signal]:
        return self.result.signals.get(self.comparison.control, {}) if self.comparison else {}

    @cached_property
    def moved(self) -> list[Moved]:
        return movements(self.comparison, self.result.primary) if self.comparison else []

    @cached_property
    def tasks(self) -> listing.Listing:
        source = self.comparison or self.result.arms[self.arm]
        if isinstance(source, Comparison):
            found = listing.compared(source, self.result.primary, self.moved)
        else:
            found = listing.alone(self.arm, source)
        if not source.rows_omitted:
            return found
        rest = f"Not listed: {source.rows_omitted:,} more, which trials.jsonl has."
        return found._replace(table=found.table._replace(caption=f"{found.table.caption} {rest}"))

    def evidence(self) -> facts.Facts:
        return facts.evidence(self.result, self.comparison) if self.comparison else []

    def metric_table(self) -> DisplayTable:
        if self.comparison is None:
            return tables.lone_metric_table(self.arm, self.result.arms[self.arm])
        measures = tables.metric_measures(self.comparison, self.result.primary)
        table = tables.estimate_table("Metric", measures, self.comparison)
        return table._replace(caption=tables.usage_line(self.comparison))

    def slice_table(self) -> DisplayTable:
        if self.comparison is None:
            return tables.lone_slice_table(self.result.arms[self.arm], self.result.primary)
        measures = tables.slice_measures(self.comparison, self.result.primary)
        return tables.estimate_table("Slice", measures, self.comparison, tasks=True)

    def signal_table(self) -> DisplayTable:
        return signal_table(self.signals, self.control_signals, self.headers)

    def miss_table(self) -> DisplayTable:
        arm = self.result.arms.get(self.arm)
        return tables.miss_table(arm.buckets if arm else ())


class Shown(NamedTuple):
    """What every format starts from. Formats that share one work out its tables only once."""

    result: Result  # without what says nothing
    views: list[View]  # of each candidate, the deciding one first, or else of the only arm


def shown(result: Result) -> Shown:
    result = informative(result)
    leading = leader(result)
    ordered = sorted(result.comparisons, key=lambda each: each is not leading)
    compared = [View(result, each.candidate, each) for each in ordered]
    return Shown(result, compared or [View(result, name) for name in result.arms])
