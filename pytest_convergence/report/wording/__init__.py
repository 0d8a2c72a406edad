"""The gate's findings in sentences. Each module words some kinds, which `words` registers."""

from pytest_convergence.report.wording import comparison, integrity, margin, rules
from pytest_convergence.report.wording.base import Wording, explain
from pytest_convergence.report.wording.result import worded

__all__ = ["Wording", "comparison", "explain", "integrity", "margin", "rules", "worded"]
