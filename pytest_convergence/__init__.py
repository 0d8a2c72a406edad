"""Tell an eval gain from noise, and catch outputs that collapse toward one shape."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_convergence.api import compare
    from pytest_convergence.errors import InputError
    from pytest_convergence.model.result import Comparison, Gate, Result, Signal
    from pytest_convergence.model.trials import Trial
    from pytest_convergence.plugin.execute.recorder import TrialRecorder

__all__ = [
    "Comparison",
    "Gate",
    "InputError",
    "Result",
    "Signal",
    "Trial",
    "TrialRecorder",
    "compare",
]

# This module loads in every pytest run, so each name is imported on first use.
_HOMES = {
    "Comparison": "model.result",
    "Gate": "model.result",
    "InputError": "errors",
    "Result": "model.result",
    "Signal": "model.result",
    "Trial": "model.trials",
    "TrialRecorder": "plugin.execute.recorder",
    "compare": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
