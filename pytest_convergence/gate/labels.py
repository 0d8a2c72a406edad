"""Moved to `redaction.task_names`."""

from pytest_convergence.redaction.task_names import _shortener

labeller = _shortener
