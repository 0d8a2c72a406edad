"""The signals that users add through the hook."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.gate.preflight import check_signal_names
from pytest_convergence.model.result import Signal
from pytest_convergence.model.settings import Settings, checked
from pytest_convergence.model.trials import Loader, Trial
from pytest_convergence.model.values import plain
from pytest_convergence.text import quoted

if TYPE_CHECKING:
    import pluggy


class _WholeTrials(Sequence[Trial]):
    """Reads each trial's text when it is asked for, so that a hook costs no memory by itself."""

    def __init__(self, trials: Sequence[Trial], load: Loader) -> None:
        self._trials, self._load = trials, load

    def __len__(self) -> int:
        return len(self._trials)

    def __getitem__(self, index: Any) -> Any:
        found = self._trials[index]
        return _WholeTrials(found, self._load) if isinstance(index, slice) else self._load(found)


def add_own_signals(
    signals: dict[str, dict[str, Signal]],
    arms: Mapping[str, Sequence[Trial]],
    settings: Settings,
    load: Loader,
    hooks: pluggy.HookRelay | None,
) -> None:
    own: set[str] = set()
    for arm, trials in arms.items():
        whole = _WholeTrials(trials, load)
        for found in hooks.pytest_convergence_signals(arm=arm, trials=whole) if hooks else ():
            own.update(found)
            for name, signal in found.items():
                if settings.signals.get(name) is not False:
                    signals[arm][name] = _checked(name, signal)
    check_signal_names(settings, own)
    for name in own & {name for name, rule in settings.signals.items() if rule is not False}:
        for measured in signals.values():
            measured.setdefault(name, Signal(status="unknown"))


def _checked(name: str, signal: object) -> Signal:
    fields = msgspec.structs.asdict(signal) if isinstance(signal, Signal) else signal
    signal = checked(plain(fields), Signal, f"The signal {quoted(name)}")
    if signal.value is not None and not math.isfinite(signal.value):
        raise InputError(
            f"The signal {quoted(name)} is {signal.value}. Return the status `unknown` instead."
        )
    return signal
