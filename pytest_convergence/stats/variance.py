"""Where the variance of a metric comes from: the tasks, or the seeds of one task."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytest_convergence.stats import Floats, Ints


class VarianceComponents(NamedTuple):
    between_tasks: float
    between_seeds: float

    def of_task_mean(self, seeds: float) -> float:
        return self.between_tasks + self.between_seeds / seeds


def split_variance(values: Floats, tasks: Ints) -> VarianceComponents:
    """A one-way random-effects fit. With one seed, all variance counts as between tasks."""
    _, index, counts = np.unique(tasks, return_inverse=True, return_counts=True)
    means = np.bincount(index, values) / counts
    repeats = len(values) - len(counts)
    scatter = float(((values - means[index]) ** 2).sum())
    within = scatter / repeats if scatter > 1e-24 * float(values @ values) else 0.0
    among = float(means.var(ddof=1)) if len(means) > 1 else 0.0
    return VarianceComponents(max(0.0, among - within * float(np.mean(1 / counts))), within)
