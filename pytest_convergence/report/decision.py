"""What the gates decided, and which candidate that is about."""

from __future__ import annotations

from pytest_convergence.model.result import Comparison, Gate, Result
from pytest_convergence.report.cells import Tone


def status(result: Result) -> str:
    """What the gates decided. It comes before the verdict, which may be good when they fail."""
    if result.shadow:
        return "Would pass" if result.passed else "Would fail"
    return "Passed" if result.passed else "Failed"


def tone(result: Result) -> Tone:
    return "good" if result.passed else "warn" if result.shadow else "bad"


def failed_gates(result: Result) -> list[Gate]:
    """The gates that fail the run, those of the candidate in the headline first."""
    return [gate for gate in ordered_gates(result) if not gate.passed and gate.blocking]


def failed_metric(result: Result, comparison: Comparison) -> str | None:
    """The first metric besides the primary one that fails this candidate."""
    directed = {name for name, each in comparison.metrics.items() if each.better} - {result.primary}
    gates = (gate for gate in failed_gates(result) if gate.arm == comparison.candidate)
    subjects = (found.subject for gate in gates for found in gate.findings if found.fails)
    return next((subject for subject in subjects if subject in directed), None)


def ordered_gates(result: Result) -> list[Gate]:
    return sorted(result.gates, key=lambda g: (g.passed, not g.blocking, g.arm != result.deciding))


def beyond_summary(gate: Gate, result: Result) -> str:
    """What the gate's reason adds to the summary."""
    return gate.reason.removeprefix((leader(result) or result).summary).lstrip()


def leader(result: Result) -> Comparison | None:
    """The comparison that the headline is about."""
    name = result.deciding or result.promoted
    return max(
        result.comparisons,
        key=lambda each: (each.candidate == name, each.verdict == result.verdict),
        default=None,
    )
