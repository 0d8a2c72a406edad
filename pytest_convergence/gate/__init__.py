"""Trials and settings in, typed findings out. `assessment` is the way in."""

from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.evaluate import evaluate
from pytest_convergence.gate.preflight import check_signal_names

__all__ = ["RunData", "check_signal_names", "evaluate"]
