"""The rule on signs of collapse, with a gate for each signal."""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_convergence.gate.collapse import signal_gates
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.forecast import UNKNOWN, Clearance, Forecaster
from pytest_convergence.gate.rules.base import SURE, Rule, gate
from pytest_convergence.model.result import Finding, Gate, Signal


class Signals(Rule):
    kind = "signals"

    def gates(self, arm: ArmData) -> Iterator[Gate]:
        signals = arm.data.signals
        control = signals[arm.control] if isinstance(arm, Contrast) else None
        for each in signal_gates(arm.arm, signals[arm.arm], control, arm.settings):
            found = Finding(
                kind="signal", fails=not each.passed, subject=each.kind, detail=each.reason
            )
            yield gate(each.kind, arm.arm, [found])

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast, signals = ahead.contrast, ahead.contrast.data.signals
        feared = {n: _at_its_worst(s, 1 - ahead.done) for n, s in signals[contrast.arm].items()}
        gates = signal_gates(contrast.arm, feared, signals[contrast.control], contrast.settings)
        if not all(each.passed for each in gates):
            yield UNKNOWN

    def doomed(self, ahead: Forecaster) -> bool:
        return False


def _at_its_worst(signal: Signal, left: float) -> Signal:
    """A healthy signal that is near its threshold, as if it had just fired."""
    if signal.status != "ok" or signal.value is None or signal.threshold is None:
        return signal
    # No signal's relative error is much above that of a count of its values.
    reach = SURE * abs(signal.threshold) * math.sqrt(left / max(signal.n, 1) / 2)
    near = abs(signal.value - signal.threshold) <= reach
    return replace(signal, status="warn") if near else signal
