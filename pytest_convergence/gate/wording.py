"""The name of a metric, for `power`."""

from pytest_convergence.gate.table import Metric
from pytest_convergence.text import quoted


def metric_name(metric: Metric) -> str:
    return "the pass rate" if metric.name == "passed" else quoted(metric.name)
