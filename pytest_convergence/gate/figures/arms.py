"""Each arm by itself: its counts, means, spending and misses."""

from __future__ import annotations

import math
from collections.abc import Set

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate.columns import distinct
from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.figures.buckets import message_buckets, miss_buckets
from pytest_convergence.gate.figures.task_rows import lone_rows
from pytest_convergence.gate.table import ERRORED, MISSED, VOID, TrialTable
from pytest_convergence.model.result import Arm
from pytest_convergence.stats import Ints
from pytest_convergence.stats.rates import pass_k

_LARGEST_K = 10
_MOST_MODELS = 10


def describe_arms(data: RunData, withheld: Set[str]) -> dict[str, Arm]:
    """The `withheld` arms earned no look, so their held-out results are left out."""
    table, run = data.table, data.run
    # The plan is shared among the arms that run it all. A baseline's arm is already whole.
    sharing = run.arms[1:] if run.baseline or run.unmatched else run.arms
    rest = (run.planned or 0) - sum(len(table.rows[n]) for n in run.arms if n not in sharing)
    arms = {}
    for name, rows in table.rows.items():
        planned = max(len(rows), rest // len(sharing) if name in sharing else 0)
        arms[name] = _arm(data, name, planned, visible_only=name in withheld)
    if len(arms) == 1:
        own, omitted = lone_rows(table, name)
        rates = tuple(metric.name for metric in table.metrics.values() if metric.rate)
        arms[name] = replace(arms[name], rates=rates, rows=own, rows_omitted=omitted)
    return arms


def _arm(data: RunData, name: str, planned: int, *, visible_only: bool) -> Arm:
    table, rows = data.table, data.table.rows[name]
    everything = data.by_arm[name]
    visible = table.visible(rows)
    if visible_only:
        planned, rows = planned - (len(rows) - len(visible)), visible
    outcome = table.outcome[rows]
    passed, missed, errored, void = np.bincount(outcome, minlength=VOID + 1).tolist()
    costs = [trial.cost_usd for trial in everything if trial.cost_usd is not None]
    spent = [trial.cost_usd for trial in everything if trial.cost_usd and not trial.reused]
    means = ((metric, table.task_means(rows, metric)[1]) for metric in table.metrics)
    return Arm(
        params=table.settings.arms.get(name) or {},
        tasks=len(distinct(table.task[rows])),
        planned=planned,
        passed=passed,
        missed=missed,
        errored=errored,
        void=void,
        retries=sum(table.trials[row].retries for row in rows[table.retried[rows]].tolist()),
        metrics={metric: float(values.mean()) for metric, values in means if len(values)},
        pass_k=_pass_k(table, rows[outcome != VOID]),
        slices=_slice_means(table, visible),
        cost_usd=math.fsum(costs) if costs else None,
        spent_usd=math.fsum(spent) if costs else None,
        models=_named({trial.model for trial in everything if trial.model}),
        judges=_named(data.judges[name]),
        errors=message_buckets(table, rows[outcome >= ERRORED], "no cause was given"),
        buckets=miss_buckets(table, rows[(outcome == MISSED) | (outcome == ERRORED)]),
    )


def _pass_k(table: TrialTable, rows: Ints) -> tuple[float, ...]:
    runs = np.bincount(table.task[rows]).astype(float)
    passes = np.bincount(table.task[rows], table.metrics["passed"].values[rows]).astype(float)
    return tuple(
        float(pass_k(passes[runs >= k], runs[runs >= k], k).mean())
        for k in range(1, min(_LARGEST_K, int(runs.max(initial=0))) + 1)
    )


def _slice_means(table: TrialTable, rows: Ints) -> dict[str, float]:
    by_task = np.full(len(table.tasks), np.nan)
    tasks, means = table.task_means(rows, table.primary)
    by_task[tasks] = means
    return {
        name: float(np.nanmean(by_task[members]))
        for name, members in table.slices.items()
        if not np.isnan(by_task[members]).all()
    }


def _named(names: Set[str]) -> tuple[str, ...]:
    return tuple(sorted(names)[:_MOST_MODELS])
