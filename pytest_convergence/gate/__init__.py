"""Trials and settings in, typed findings out. `assessment` is the way in."""

from pytest_convergence.gate.figures import task_rows as task_rows
