"""Confirmation trials, matched by task and seed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import Metric
from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.trials import Trial

MOST_LOST = 4  # fresh seeds of one task that may come to nothing before it is given up


class FreshPair(NamedTuple):
    control: Trial | None  # None with a baseline
    candidate: Trial

    def measures(self, metric: Metric) -> bool:
        return not any(trial and math.isnan(value_of(trial, metric)) for trial in self)


def fresh_pairs(pairs: Pairs, fresh: Sequence[Trial], *, alone: bool) -> dict[int, list[FreshPair]]:
    """The fresh pairs of each task. `alone` says that the control cannot be rerun."""
    table = pairs.table
    control = next(iter(table.rows))
    controls = {(trial.task, trial.seed): trial for trial in fresh if trial.arm == control}
    found: dict[int, list[FreshPair]] = defaultdict(list)
    for trial in fresh:
        partner = None if alone else controls.get((trial.task, trial.seed))
        if trial.arm != control and trial.task in table.task_index and (alone or partner):
            found[table.task_index[trial.task]].append(FreshPair(partner, trial))
    return dict(found)


def value_of(trial: Trial, metric: Metric) -> float:
    """As the table would hold it: the worst for an error, and NaN where nothing is known."""
    if trial.outcome in ("errored", "void"):
        return metric.worst if trial.outcome == "errored" else math.nan
    name = metric.name
    value = getattr(trial, name) if name in FIELD_METRICS else (trial.metrics or {}).get(name)
    return math.nan if value is None else float(value)
