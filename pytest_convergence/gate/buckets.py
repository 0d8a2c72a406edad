"""Moved to `gate.figures.buckets`."""

from pytest_convergence.gate.figures.buckets import in_bucket as in_bucket
