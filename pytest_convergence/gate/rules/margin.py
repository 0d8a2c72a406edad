"""`--margin`: pass only once a loss of that size is ruled out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from pytest_convergence.gate import levels
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.forecast import UNKNOWN, Clearance, Forecaster
from pytest_convergence.gate.rules.base import Rule
from pytest_convergence.model.result import Finding


class Margin(Rule):
    """Its test is sequential, so it needs no forecast: it is asked after each whole seed."""

    kind = "margin"
    level = levels.MARGIN

    def applies(self, arm: ArmData) -> bool:
        return isinstance(arm, Contrast) and bool(arm.margins) and super().applies(arm)

    def check(self, contrast: Contrast) -> Iterable[Finding]:
        return contrast.margin_findings

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast = ahead.contrast
        if contrast.margins and (
            not _whole_seeds(ahead) or any(finding.fails for finding in contrast.margin_findings)
        ):
            yield UNKNOWN

    def doomed(self, ahead: Forecaster) -> bool:
        if not ahead.contrast.margins or not _whole_seeds(ahead):
            return False
        return any(finding.kind == "beyond_margin" for finding in ahead.contrast.margin_findings)


def _whole_seeds(ahead: Forecaster) -> bool:
    return len(np.unique(ahead.contrast.pairs.task)) == ahead.population.whole.tasks
