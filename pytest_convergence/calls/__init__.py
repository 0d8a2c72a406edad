"""Sees the model calls that trials make, below the SDKs, and shares their answers."""

from pytest_convergence.calls.edits import changed_requests, remember_requests
from pytest_convergence.calls.store import store_folder
from pytest_convergence.calls.trial import TrialCalls
from pytest_convergence.calls.watcher import Watcher

__all__ = ["TrialCalls", "Watcher", "changed_requests", "remember_requests", "store_folder"]
