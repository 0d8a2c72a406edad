"""The rules that ask whether the run can be trusted at all. They hold in every mode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.forecast import Forecaster
from pytest_convergence.gate.rules.base import Rule
from pytest_convergence.gate.table import ERRORED
from pytest_convergence.model.result import Finding


class Verified(Rule):
    kind = "verified"

    def applies(self, arm: ArmData) -> bool:
        return True

    def check(self, contrast: Contrast) -> Iterable[Finding]:
        count = len(contrast.pairs)
        return contrast.problems or [Finding(kind="sound", fails=False, count=count, detail="pair")]

    def check_alone(self, arm: ArmData) -> Iterable[Finding]:
        count = len(arm.table.trials)
        return arm.problems or [Finding(kind="sound", fails=False, count=count, detail="trial")]

    def doomed(self, ahead: Forecaster) -> bool:
        contrast, table = ahead.contrast, ahead.contrast.table
        allowed = table.settings.most_lost(ahead.trials_per_arm)
        return any(
            (table.outcome[table.rows[arm]] >= ERRORED).sum() > allowed
            for arm in contrast.pairs.arms
        )


class Failures(Rule):
    """Ordinary tests, and fixtures that outlive their trials."""

    kind = "failures"

    def applies(self, arm: ArmData) -> bool:
        return bool(arm.run.failures)

    def check_alone(self, arm: ArmData) -> Iterable[Finding]:
        counts = Counter(failure.kind for failure in arm.run.failures)
        return [Finding(kind="failures", subject=kind, count=n) for kind, n in counts.items()]
