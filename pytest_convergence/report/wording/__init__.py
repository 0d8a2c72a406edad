"""The gate's findings in sentences. Each module words some kinds, which `words` registers."""

from pytest_convergence.report.wording import advice, comparison, integrity, margin, rules, signals
from pytest_convergence.report.wording.base import Wording, explain
from pytest_convergence.report.wording.result import worded

__all__ = [
    "Wording",
    "advice",
    "comparison",
    "explain",
    "integrity",
    "margin",
    "rules",
    "signals",
    "worded",
]
