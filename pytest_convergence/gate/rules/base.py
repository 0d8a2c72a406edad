"""What every rule has: a level, a check and a forecast."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import ClassVar, TypeGuard

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.account import WorstCase
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.findings import commonest_cause, names
from pytest_convergence.gate.forecast import Clearance, Forecaster
from pytest_convergence.model.result import Finding, Gate

SURE = 2.6  # standard deviations of a forecast, to pass or to block early


class Rule:
    kind: ClassVar[str]
    level: ClassVar[float]  # one-sided; a plain limit has none
    checks_worst_case: ClassVar[bool] = False  # it must also hold for values that are lacking

    def applies(self, arm: ArmData) -> bool:
        return is_gated(arm)

    def check(self, contrast: Contrast) -> Iterable[Finding]:
        return self.check_alone(contrast)

    def check_alone(self, arm: ArmData) -> Iterable[Finding]:
        """What needs no control."""
        return ()

    def forecast(self, ahead: Forecaster) -> Iterable[Clearance]:
        """For each way in which the full plan could fail the rule, how safely it will not."""
        return ()

    def doomed(self, ahead: Forecaster) -> bool:
        """Whether the full plan would fail the rule, for certain or nearly so."""
        return ahead.done > 0 and any(each.high < -SURE for each in self.forecast(ahead))

    def gates(self, arm: ArmData) -> Iterator[Gate]:
        if not self.applies(arm):
            return
        if not isinstance(arm, Contrast):
            yield gate(self.kind, arm.arm, self.check_alone(arm))
            return
        findings = list(self.check(arm))
        if self.checks_worst_case and not arm.problems and not _failing(findings):
            worst, lacking = arm.worst_case, arm.lacking
            if worst and lacking and (failed := _failing(self.check(worst))):
                findings = [in_worst_case(failed, lacking)]
        yield gate(self.kind, arm.arm, findings)


def is_gated(arm: ArmData) -> TypeGuard[Contrast]:
    """Whether it is a candidate that is held to its control, in a run that can be trusted."""
    return isinstance(arm, Contrast) and arm.settings.gate != "none" and not arm.problems


def gate(kind: str, arm: str, findings: Iterable[Finding]) -> Gate:
    found = tuple(finding if finding.arm else replace(finding, arm=arm) for finding in findings)
    passed = not _failing(found)
    return Gate(name=f"{kind}[{arm}]", kind=kind, arm=arm, passed=passed, findings=found)


def in_worst_case(finding: Finding, lacking: WorstCase) -> Finding:
    """A failure that shows only once the values that are lacking are filled in."""
    table = lacking.pairs.table
    return replace(
        finding,
        kind="worst_case",
        count=len(lacking.rows),
        tasks=names(table, np.unique(table.task[lacking.rows])),
        detail=commonest_cause(table, lacking.rows),
    )


def _failing(findings: Iterable[Finding]) -> Finding | None:
    return next((finding for finding in findings if finding.fails), None)
