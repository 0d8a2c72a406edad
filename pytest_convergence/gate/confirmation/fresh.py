"""The values of the confirmation trials, paired by task and seed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytest_convergence.gate.pairs import Measured
from pytest_convergence.gate.table import Metric
from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.trials import Trial

MOST_LOST = 4  # fresh seeds of one task that may come to nothing before it is given up


class FreshPair(NamedTuple):
    seed: int
    control: float
    candidate: float
    control_errored: bool

    @property
    def known(self) -> bool:
        return not math.isnan(self.control + self.candidate)

    @property
    def informative(self) -> bool:
        """An outage that makes the control fail too must not pass for a task's recovery."""
        return self.known and not self.control_errored


FreshPairs = dict[int, list[FreshPair]]  # by task


def fresh_pairs(planned: Measured, trials: Sequence[Trial], *, baseline: bool) -> FreshPairs:
    """A baseline cannot run again, so its mean on the task stands in for the control's value."""
    table, metric, control = planned.pairs.table, planned.metric, planned.pairs.arms[0]
    controls = {(trial.task, trial.seed): trial for trial in trials if trial.arm == control}
    means = dict(zip(*planned.by_task[:2], strict=True)) if baseline and trials else {}
    found = defaultdict(list)
    for trial in trials:
        task = table.task_index.get(trial.task)
        if trial.arm == control or task is None:
            continue
        if baseline:
            before, errored = float(means.get(task, math.nan)), False
        elif partner := controls.get((trial.task, trial.seed)):
            before, errored = _value(partner, metric), partner.outcome == "errored"
        else:
            continue
        found[task].append(FreshPair(trial.seed, before, _value(trial, metric), errored))
    return dict(found)


def _value(trial: Trial, metric: Metric) -> float:
    """As the table would hold it: the worst for an error, and NaN where nothing is known."""
    if trial.outcome in ("errored", "void"):
        return metric.worst if trial.outcome == "errored" else math.nan
    name = metric.name
    value = getattr(trial, name) if name in FIELD_METRICS else (trial.metrics or {}).get(name)
    return math.nan if value is None else float(value)
