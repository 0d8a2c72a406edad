"""The rule on signs of collapse: a signal that fires fails only where the change is to blame."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.forecast import UNKNOWN, Clearance, Forecaster
from pytest_convergence.gate.rules.base import SURE, Rule, gate
from pytest_convergence.model.result import Finding, Gate, Signal
from pytest_convergence.signals.kinds import LONG_OUTPUT, SENTENCE, SIGNALS
from pytest_convergence.signals.reading import (
    DIFFERENCE_LEVEL,
    ENOUGH_TASKS,
    detail,
    is_past,
    is_total_collapse,
)

_REFUSAL_PAIRS = 7
_FEW_TWINS = 0.25
_TEXT_SIGNALS = ("output_size_cv", "content_similarity")
_SPREADS = ("score_variance", "output_size_cv")
_WARNINGS = ("in_both", "slight", "may_be_normal")


class Signals(Rule):
    """There is a gate for each signal that is known, or that the settings name."""

    kind = "signals"
    level = DIFFERENCE_LEVEL

    def gates(self, arm: ArmData) -> Iterator[Gate]:
        for finding in self._findings(arm, arm.data.signals[arm.arm]):
            yield gate(finding.subject, arm.arm, [finding])

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast = ahead.contrast
        signals = contrast.data.signals[contrast.arm]
        feared = {name: _at_its_worst(each, 1 - ahead.done) for name, each in signals.items()}
        if any(finding.fails for finding in self._findings(contrast, feared)):
            yield UNKNOWN

    def doomed(self, ahead: Forecaster) -> bool:
        return False

    def _findings(self, arm: ArmData, signals: Mapping[str, Signal]) -> Iterator[Finding]:
        control = arm.data.signals[arm.control] if isinstance(arm, Contrast) else {}
        for name, signal in signals.items():
            if signal.status == "unknown" and name not in arm.settings.signals:
                continue
            before = control.get(name)
            if before and before.status == "unknown" and before.value is None:
                before = None
            # Keys and braces make short answers alike, which shows nothing about the answers.
            if name in _TEXT_SIGNALS and _is_short_json(signals) and not _is_short_json(control):
                before = None
            short = name in _TEXT_SIGNALS and _has_short_outputs(control if before else signals)
            cause: str = signal.status
            if signal.status == "warn":
                lenient = arm.settings.gate == "no-regression" or short
                cause = self._cause(arm, name, signal, before, lenient=lenient)
            yield Finding(
                kind="signal",
                fails=cause not in ("ok", *_WARNINGS),
                subject=name,
                observed=signal.value,
                threshold=signal.threshold,
                control=before.value if before else None,
                p_value=detail(signal, "worse_p_value"),
                detail=cause,
            )

    def _cause(
        self, arm: ArmData, name: str, signal: Signal, before: Signal | None, *, lenient: bool
    ) -> str:
        """Why a signal that fired fails the run, or one of the `_WARNINGS`."""
        if name in arm.settings.signals:
            return "named"
        if is_total_collapse(name, signal):
            return "total"
        if not before:
            refusal = _is_one_sentence(name, signal) and signal.n >= _REFUSAL_PAIRS
            return "may_be_normal" if lenient and name in SIGNALS and not refusal else "fired"

        beyond_noise = (detail(signal, "worse_p_value") or 0) <= self.level
        if _has_new_twins(signal, before) or (
            _is_markedly_worse(name, signal, before.value)
            and (beyond_noise or _is_one_sentence(name, signal))
        ):
            return "worse"
        in_both = before.status == "warn" or (before.status == "unknown" and is_past(before))
        many = (detail(signal, "tasks") or math.inf) >= ENOUGH_TASKS
        if not in_both and (not lenient or name not in SIGNALS) and (beyond_noise or many):
            return "crossed"
        first = arm.run.first_signals.get(name)
        crossed_since = not lenient and first is not None and not is_past(signal, first)
        if (
            _worsening(signal, before.value) > 0
            and (many or beyond_noise)
            and (crossed_since or _is_markedly_worse(name, signal, first))
        ):
            return "drift"
        return "in_both" if in_both else "slight"


def _worsening(signal: Signal, earlier: float | None) -> float:
    if signal.value is None or earlier is None:
        return 0
    return earlier - signal.value if signal.fires == "below" else signal.value - earlier


def _is_markedly_worse(name: str, signal: Signal, earlier: float | None) -> bool:
    if earlier is None:
        return False
    room = 1 - earlier if name == "content_similarity" else abs(earlier)
    lost = _worsening(signal, earlier)
    return lost > 0 and lost >= room * (1 / 2 if name in _SPREADS else 1 / 3) * (1 - 1e-9)


def _has_new_twins(signal: Signal, before: Signal) -> bool:
    twins, earlier = (detail(side, "twin_share") or 0 for side in (signal, before))
    return twins > 0.5 and earlier <= _FEW_TWINS


def _has_short_outputs(signals: Mapping[str, Signal]) -> bool:
    length = detail(signals.get("content_similarity"), "median_length")
    length = length or detail(signals.get("output_size_cv"), "median_bytes")
    return length is not None and length < LONG_OUTPUT


def _is_short_json(signals: Mapping[str, Signal]) -> bool:
    return "content_similarity" in signals and "format" in signals["content_similarity"].details


def _is_one_sentence(name: str, signal: Signal) -> bool:
    """A label may suit every task, but one sentence for all of them is a refusal."""
    long_enough = (detail(signal, "median_length") or 0) >= SENTENCE
    return name == "content_similarity" and detail(signal, "least") == 1 and long_enough


def _at_its_worst(signal: Signal, left: float) -> Signal:
    """A signal that is near or past its threshold, as if it had fired on ample evidence."""
    if signal.value is None or signal.threshold is None:
        return signal
    # No signal's relative error is much above that of a count of its values.
    reach = SURE * abs(signal.threshold) * math.sqrt(left / max(signal.n, 1) / 2)
    if not is_past(signal) and abs(signal.value - signal.threshold) > reach:
        return signal
    return replace(signal, status="warn", details=signal.details | {"worse_p_value": 0})
