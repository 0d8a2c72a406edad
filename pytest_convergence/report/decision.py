"""What the gates decided, and which candidate that is about."""

from __future__ import annotations

from msgspec.structs import replace

from pytest_convergence.model.result import Comparison, Gate, Result
from pytest_convergence.report.cells import Tone

LEAST_LATENCY_MS = 1


def informative(result: Result) -> Result:
    """The result without what says nothing, which report.json alone keeps."""
    saved_control = bool(result.run.baseline or result.trials.reused)

    def pruned(comparison: Comparison) -> Comparison:
        metrics = dict(comparison.metrics)
        latency = metrics.get("latency_ms")
        says_nothing = latency and (saved_control or abs(latency.delta or 0) < LEAST_LATENCY_MS)
        if latency and says_nothing and not latency.gating:
            del metrics["latency_ms"]
        passes = metrics.get("passed")
        asserts_nothing = passes and passes.change == "same" and passes.control == 1
        if asserts_nothing and result.primary in metrics.keys() - {"passed"}:
            del metrics["passed"]
        return replace(comparison, metrics=metrics)

    signals = {
        arm: {name: each for name, each in own.items() if each.status != "unknown" or each.n}
        for arm, own in result.signals.items()
    }
    return replace(result, comparisons=tuple(map(pruned, result.comparisons)), signals=signals)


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
