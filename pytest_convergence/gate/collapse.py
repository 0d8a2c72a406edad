"""When a signal that fired fails the run, and when it is only a warning."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pytest_convergence.model.result import Gate, Signal
from pytest_convergence.model.settings import Settings
from pytest_convergence.signals import SIGNALS
from pytest_convergence.signals.kinds import LONG_OUTPUT
from pytest_convergence.text import number, quoted

_ONE_SCORE_TRIALS = 20
_ONE_SENTENCE_PAIRS = 7
_SENTENCE = 20  # characters
_TOTALLY_ALIKE = 0.95
_FEW_TWINS = 0.25
_TEXT_SIGNALS = ("output_size_cv", "content_similarity")

Signals = Mapping[str, Signal]


def signal_gates(
    arm: str, signals: Signals, control: Signals | None, settings: Settings
) -> Iterator[Gate]:
    """A gate for each signal that is known, or that the settings name. One arm has no control."""
    for name, signal in signals.items():
        named = name in settings.signals
        if signal.status == "unknown" and not named:
            continue
        before = control.get(name) if control else None
        if before and before.status == "unknown":
            before = None
        if signal.status == "ok":
            passed, reason = True, _figures(signal) or "It did not fire."
        elif signal.status == "unknown":
            passed, reason = False, f"The settings name it, but it is unknown. {signal.diagnosis}"
        else:
            lenient = settings.gate == "no-regression" or (
                name in _TEXT_SIGNALS
                and _has_short_outputs(control if control and before else signals)
            )
            passed = (
                lenient
                and not named
                and name in SIGNALS
                and not _total_collapse(name, signal)
                and not (
                    _markedly_worse(name, signal, before) if before else _one_sentence(name, signal)
                )
            )
            reason = _explanation(name, signal, before, passed=passed)
            if name == "score_variance" and signal.value and _scale_in_doubt(before, settings):
                reason += " If the judge's scale is narrower, such as 1 to 5, set `score_range`."
        yield Gate(name=f"{name}[{arm}]", kind=name, arm=arm, passed=passed, reason=reason)


def _figures(signal: Signal) -> str:
    if signal.value is None or signal.threshold is None:
        return ""
    value, limit = number(round(signal.value, 4)), f"{signal.fires} {number(signal.threshold)}"
    if signal.status == "ok":
        return f"It is {value}, and would fire {limit}."
    stated = f" {value}" in signal.diagnosis
    return f"It fires {limit}." if stated else f"Its value is {value}; that fires {limit}."


def _explanation(name: str, signal: Signal, before: Signal | None, *, passed: bool) -> str:
    parts = [signal.diagnosis or "It fired.", _figures(signal)]
    if before and before.value is not None:
        too = ", and fired too" if before.status == "warn" else ""
        parts.append(f"The control is at {number(round(before.value, 4))}{too}.")
    if passed:
        because = "this change did not make it markedly worse" if before else "it may be normal"
        parts.insert(0, f"A warning only, since {because}.")
    elif signal.interventions:
        parts.append(f"To try first: {signal.interventions[0]}")
    if not before or before.status == "warn":
        parts.append(f"If that is intended, set {quoted(f'signals: {{{name}: false}}')}.")
    return " ".join(filter(None, parts))


def _scale_in_doubt(before: Signal | None, settings: Settings) -> bool:
    return not settings.declared_range("score") and (not before or before.status == "warn")


def _detail(signal: Signal | None, key: str) -> float | None:
    value = signal.details.get(key) if signal else None
    return None if isinstance(value, str) else value


def _has_short_outputs(signals: Signals) -> bool:
    length = _detail(signals.get("content_similarity"), "median_length")
    length = length or _detail(signals.get("output_size_cv"), "median_bytes")
    return length is not None and length < LONG_OUTPUT


def _total_collapse(name: str, signal: Signal) -> bool:
    if name == "score_variance":
        return signal.value == 0 and signal.n >= _ONE_SCORE_TRIALS
    long = (_detail(signal, "median_length") or 0) >= LONG_OUTPUT
    return name == "content_similarity" and long and (signal.value or 0) > _TOTALLY_ALIKE


def _one_sentence(name: str, signal: Signal) -> bool:
    """A label may suit every task. One sentence for all is a refusal, unless a control gives it."""
    return (
        name == "content_similarity"
        and _detail(signal, "least") == 1
        and signal.n >= _ONE_SENTENCE_PAIRS
        and (_detail(signal, "median_length") or 0) >= _SENTENCE
    )


def _markedly_worse(name: str, signal: Signal, before: Signal) -> bool:
    now, then = signal.value, before.value
    if now is None or then is None:
        return False
    if name == "content_similarity":
        twins, twins_before = (_detail(side, "twin_share") or 0 for side in (signal, before))
        new_twins = twins > 0.5 and twins_before <= _FEW_TWINS
        return new_twins or (now > then and 1 - now <= (1 - then) * 2 / 3)
    share = 2 / 3 if name == "search_utilization" else 1 / 2
    return now < then and now <= then * share * (1 + 1e-9)
