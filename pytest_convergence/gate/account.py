"""The account of the plan: which values each arm lacks, why, and the worst that they could be."""

from __future__ import annotations

import copy
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate import integrity
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import ERRORED, PASSED, VOID, Metric, TrialTable
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import Trial
from pytest_convergence.stats import Flags, Floats, Ints

_ABSENT_TRIAL = Trial(task="", arm="", seed=0, passed=False, outcome="void")


class Lack(IntEnum):
    """Why a trial has no value. The arms' losses are compared kind by kind."""

    NONE = 0
    ERRORED = 1
    OUTAGE = 2  # void through a provider's fault
    VOID = 3
    UNMEASURED = 4  # its judge failed, or nothing recorded the value
    ABSENT = 5


class WorstCase(NamedTuple):
    pairs: Pairs  # of a table in which the values are filled in
    rows: Ints  # where they were


def worst_case(pairs: Pairs, run: Run, *, promoting: bool = False) -> WorstCase | None:
    """The pairs, with the worst value for what the candidate lacks beyond its allowance.

    None where nothing is beyond it. A promotion gets no benefit of the doubt: its allowance is
    only what the control lost, and the control's own excess gets the best value.
    """
    if not len(pairs):
        return None
    pairs = _with_absent(pairs, run)
    table, metrics, changed = pairs.table, {}, []
    for metric in always_expected(table):
        values = metric.values
        if promoting:
            # Another tool's harness error counts as a miss, but hides what the arm would score.
            values = np.where(_transient(table, ERRORED), np.nan, values)
        if not np.isnan(values).any():
            continue
        metrics[metric.name] = metric = replace(metric, values=values.copy())
        worst, best = _extremes(metric, table)
        before, after = (_lacks(pairs, metric, side) for side in (pairs.control, pairs.candidate))
        damage = np.abs(values[pairs.control] - worst)
        changed.append(pairs.candidate[_unexcused(after, before, damage, slack=not promoting)])
        metric.values[changed[-1]] = worst
        if promoting:
            before[before == Lack.ABSENT] = Lack.NONE  # a new task is no loss of the control's
            damage = np.abs(values[pairs.candidate] - best)
            changed.append(pairs.control[_unexcused(before, after, damage, slack=False)])
            metric.values[changed[-1]] = best
        elif metric.name == "passed" and np.count_nonzero(after) == 1:
            # That a critical task was skipped or left out is not put down to chance.
            lost = np.isin(after, (Lack.VOID, Lack.ABSENT)) & ~np.isin(after, before[before > 0])
            changed.append(pairs.candidate[lost & table.critical[pairs.task]])
            metric.values[changed[-1]] = worst
    if not any(map(len, changed)):
        return None
    filled = copy.copy(table)
    filled.metrics = table.metrics | metrics
    rows = np.unique(np.hstack(changed))
    return WorstCase(Pairs(filled, pairs.arms, pairs.control, pairs.candidate), rows)


def always_expected(table: TrialTable) -> list[Metric]:
    """The metrics that every trial must measure."""
    names = (name for name in integrity.required_metrics(table) if not built_in(name).conditional)
    return [table.metrics[name] for name in names if name in table.metrics]


def allowance(lost_in_control: int) -> int:
    """What the control lost, and two standard deviations of the difference of two such counts.

    >>> [allowance(lost) for lost in (0, 1, 2, 12)]
    [0, 3, 6, 21]
    """
    return lost_in_control + math.floor(2 * math.sqrt(2 * lost_in_control))


def live(pairs: Pairs) -> Flags:
    """The pairs in which both arms really called their provider. Stored answers never fail."""
    return ~pairs.either(pairs.table.replayed)


def comparable(pairs: Pairs) -> Pairs:
    """Without the outages that only one arm was exposed to."""
    kept = live(pairs)
    return pairs if kept.all() else pairs.where(kept | ~pairs.either(_transient(pairs.table, VOID)))


def _transient(table: TrialTable, outcome: int) -> Flags:
    """The rows that ended so through a fault outside the system."""
    found: Flags = table.outcome == outcome
    found[found] = [table.trials[row].transient for row in np.flatnonzero(found).tolist()]
    return found


def _with_absent(pairs: Pairs, run: Run) -> Pairs:
    """With an empty row as the partner of each trial that has none."""
    table, arms = pairs.table, pairs.arms
    if run.stop or all(len(table.rows[arm]) == len(pairs) for arm in arms):
        return pairs
    expected = ~integrity.unmatched(table, run)
    lone = []
    for arm, paired in zip(arms, (pairs.control, pairs.candidate), strict=True):
        rows = np.setdiff1d(table.rows[arm], paired, assume_unique=True)
        # An arm that was given fewer seeds than the other lacks nothing.
        at_shared_seed = np.isin(table.seed[rows], table.seed[paired])
        lone.append(rows[expected[table.task[rows]] & at_shared_seed])
    sources = np.hstack(lone)
    more = 0, len(sources)

    wider = copy.copy(table)
    wider.trials = table.trials + [_ABSENT_TRIAL] * len(sources)
    wider.task, wider.seed = (np.append(each, each[sources]) for each in (table.task, table.seed))
    wider.outcome = np.pad(table.outcome, more, constant_values=PASSED)
    wider.replayed = np.pad(table.replayed, more)
    wider.metrics = {
        name: replace(metric, values=np.pad(metric.values, more, constant_values=np.nan))
        for name, metric in table.metrics.items()
    }
    wider.rows = dict(table.rows)
    added = np.split(len(table.trials) + np.arange(len(sources)), [len(lone[0])])
    for arm, rows in zip(arms[::-1], added, strict=True):
        rows = np.append(table.rows[arm], rows)
        wider.rows[arm] = rows[np.argsort(wider.task[rows], kind="stable")]
    control = np.hstack([pairs.control, lone[0], added[1]])
    candidate = np.hstack([pairs.candidate, added[0], lone[1]])
    return Pairs(wider, arms, control, candidate).where(
        np.argsort(wider.task[control], kind="stable")
    )


def _lacks(pairs: Pairs, metric: Metric, side: Ints) -> Ints:
    """For each pair, why this side alone lacks the value, if it does."""
    table, unknown = pairs.table, np.isnan(metric.values)
    alone = unknown[side] & (unknown[pairs.control] != unknown[pairs.candidate])
    if metric.binary and metric.sign < 0 and metric.name != table.primary:
        # A trial that failed already counts against its arm, and is no sign of a rare harm.
        alone &= table.outcome[side] == PASSED
    kinds = np.zeros(len(pairs), dtype=np.intp)
    kinds[alone] = [_lack(table.trials[row]) for row in side[alone].tolist()]
    # Only a live call can meet an outage, or be timed.
    kinds[~live(pairs) & ((kinds == Lack.OUTAGE) | (metric.name == "latency_ms"))] = Lack.NONE
    return kinds


def _lack(trial: Trial) -> Lack:
    if trial is _ABSENT_TRIAL:
        return Lack.ABSENT
    if trial.outcome == "void" and not trial.judge_failed:
        return Lack.OUTAGE if trial.transient else Lack.VOID
    return Lack.ERRORED if trial.outcome == "errored" else Lack.UNMEASURED


def _unexcused(lacks: Ints, others: Ints, damage: Floats, *, slack: bool) -> Ints:
    """The pairs whose lack counts. Those that matter least are the ones excused."""
    counted = [np.zeros(0, dtype=np.intp)]
    if np.count_nonzero(lacks) > 1:  # one chance outage blocks nothing
        for kind in filter(None, Lack):
            own, lost = np.flatnonzero(lacks == kind), int((others == kind).sum())
            own = own[np.argsort(damage[own], kind="stable")]
            counted.append(own[allowance(lost) if slack else lost :])
    return np.hstack(counted)


def _extremes(metric: Metric, table: TrialTable) -> tuple[float, float]:
    """The worst and the best value. Without a range, they lie well beyond those seen."""
    if metric.bounds or metric.binary:
        low, high = metric.bounds or (0.0, 1.0)
    else:
        known = metric.values[~np.isnan(metric.values)]
        least, most = float(known.min(initial=0)), float(known.max(initial=0))
        low, high = 2 * least, 2 * most or 1.0
    rule = table.settings.rule(metric.name)
    capped = rule.max is not None or rule.max_increase is not None
    return (high, low) if metric.sign < 0 or (not metric.sign and capped) else (low, high)
