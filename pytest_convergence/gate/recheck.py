"""Which tasks must run live before a decision may rest on stored answers."""

from __future__ import annotations

import numpy as np

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.integrity import required_metrics
from pytest_convergence.gate.table import PASSED
from pytest_convergence.stats import Ints


def to_recheck(contrast: Contrast) -> Ints:
    """The tasks with a replayed trial on which the arms differ, and the critical ones missed."""
    table, pairs = contrast.table, contrast.pairs
    # A baseline cannot run again.
    stored = table.replayed[pairs.candidate] | (
        table.replayed[pairs.control] & (not contrast.run.baseline)
    )
    if not stored.any():
        return np.zeros(0, dtype=np.intp)
    differs = table.critical[pairs.task] & (table.outcome[pairs.candidate] != PASSED)
    for name in required_metrics(table):
        if metric := table.metrics.get(name):
            before, after = metric.values[pairs.control], metric.values[pairs.candidate]
            differs |= ~np.isclose(before, after, rtol=1e-12, atol=0, equal_nan=True)
    tasks = np.intersect1d(pairs.task[stored], pairs.task[differs])
    # Drawing only those anew would keep every lucky tie, and so make a loss look smaller.
    return np.unique(pairs.task[stored]) if contrast.margins and len(tasks) else tasks
