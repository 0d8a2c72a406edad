"""What every format is drawn from. Formats that share one work out its tables only once."""

from __future__ import annotations

from msgspec.structs import replace

from pytest_convergence.model.result import Comparison, Result
from pytest_convergence.report.decision import leader
from pytest_convergence.report.details.facts import notes
from pytest_convergence.report.details.views import LEAST_LATENCY_MS, CandidateView, LoneView

View = CandidateView | LoneView


class Content:
    """A result without what says nothing, which report.json alone keeps."""

    def __init__(self, result: Result) -> None:
        signals = {
            arm: {name: each for name, each in own.items() if each.status != "unknown" or each.n}
            for arm, own in result.signals.items()
        }
        comparisons = tuple(_informative(each, result) for each in result.comparisons)
        self.result = result = replace(result, comparisons=comparisons, signals=signals)
        self.notes = notes(result)
        self.leader = leader(result)
        # The deciding candidate comes first.
        ordered = sorted(comparisons, key=lambda each: each is not self.leader)
        self.views: list[View] = [CandidateView(result, each) for each in ordered]
        self.views = self.views or [LoneView(result, arm) for arm in result.arms]


def _informative(comparison: Comparison, result: Result) -> Comparison:
    metrics = dict(comparison.metrics)
    latency, passes = metrics.get("latency_ms"), metrics.get("passed")
    saved_control = result.run.baseline or result.trials.reused
    says_nothing = latency and (saved_control or abs(latency.delta or 0) < LEAST_LATENCY_MS)
    if latency and says_nothing and not latency.gating:
        del metrics["latency_ms"]
    asserts_nothing = passes and passes.change == "same" and passes.control == 1
    if asserts_nothing and result.primary in metrics.keys() - {"passed"}:
        del metrics["passed"]
    return replace(comparison, metrics=metrics)
