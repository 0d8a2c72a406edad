"""The account of the plan: which values each arm lacks, why, and the worst that they could be."""

from __future__ import annotations

import copy
import dataclasses
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate import integrity
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import ERRORED, MISSED, PASSED, VOID, Metric, TrialTable
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import Trial
from pytest_convergence.stats import Flags, Floats, Ints


class Lack(IntEnum):
    """Why a trial has no value. The arms' losses are compared kind by kind."""

    ERRORED = 0
    OUTAGE = 1  # void through a provider's fault
    VOID = 2
    UNMEASURED = 3  # its judge failed, or nothing recorded the value
    ABSENT = 4


class WorstCase(NamedTuple):
    pairs: Pairs  # of a table in which the values are filled in
    rows: Ints  # where they were


class _Lacks(NamedTuple):
    pairs: Ints
    kinds: Ints


def worst_case(pairs: Pairs, run: Run, *, promoting: bool = False) -> WorstCase | None:
    """The pairs, with the worst value for what the candidate lacks beyond its allowance.

    None where nothing is beyond it. A promotion gets no benefit of the doubt: its allowance is
    only what the control lost, and the control's own excess gets the best value.
    """
    table = pairs.table
    metrics = [
        table.metrics[name]
        for name in integrity.required_metrics(table)
        if name in table.metrics and not built_in(name).conditional
    ]
    if not len(pairs):
        return None
    whole = _with_absent(pairs, run)
    values, changed = {}, []
    for metric in metrics:
        own = whole.table.metrics[metric.name]
        if promoting:
            own = _without_harness_errors(own, whole.table)
        if not np.isnan(own.values).any():
            continue
        worst, best = _extremes(own, table)
        filled = own.values.copy()
        lacks, excuses = (
            _one_sided(whole, own, side, len(table.trials))
            for side in (whole.candidate, whole.control)
        )
        fills = [(whole.candidate, whole.control, lacks, excuses.kinds, worst)]
        if promoting:
            ran = excuses.kinds != Lack.ABSENT  # a new task is no loss of the control's
            excuses = _Lacks(excuses.pairs[ran], excuses.kinds[ran])
            fills.append((whole.control, whole.candidate, excuses, lacks.kinds, best))
        for rows, partners, (found, kinds), others, value in fills:
            damage = np.abs(own.values[partners[found]] - value)
            counted = _beyond_allowance(kinds, others, damage, not promoting)
            if len(found) == 1 and _may_be_chance(whole.table, metric, rows[found[0]], kinds[0]):
                counted = counted[:0]
            changed.append(rows[found[counted]])
            filled[changed[-1]] = value
        values[metric.name] = dataclasses.replace(own, values=filled)
    if not any(map(len, changed)):
        return None
    result = copy.copy(whole.table)
    result.metrics = whole.table.metrics | values
    return WorstCase(Pairs(result, whole.control, whole.candidate), np.unique(np.hstack(changed)))


def allowance(lost_in_control: int) -> int:
    """What the control lost, and two standard deviations of the difference of two such counts.

    >>> [allowance(lost) for lost in (0, 1, 2, 12)]
    [0, 3, 6, 21]
    """
    return lost_in_control + math.floor(2 * math.sqrt(2 * lost_in_control))


def live(pairs: Pairs) -> Flags:
    """The pairs in which both arms really called their provider. Stored answers never fail."""
    replayed = pairs.table.replayed
    both: Flags = ~(replayed[pairs.control] | replayed[pairs.candidate])
    return both


def comparable(pairs: Pairs) -> Pairs:
    """Without the outages that only one arm was exposed to."""
    table, kept = pairs.table, live(pairs)
    if kept.all():
        return pairs
    outage = np.zeros(len(table.trials), dtype=bool)
    void = np.flatnonzero(table.outcome == VOID)
    outage[void] = [table.trials[row].transient for row in void.tolist()]
    return pairs.where(kept | ~(outage[pairs.control] | outage[pairs.candidate]))


def served_once(pairs: Pairs) -> Flags:
    """The pairs in which one set of model calls served both arms, with one result."""
    table = pairs.table
    free = np.array(
        [
            bool(calls and calls.shared and not calls.sent)
            for t in table.trials
            for calls in [t.call_counts]
        ],
        dtype=bool,
    )
    values = table.metrics[table.primary].values
    same = values[pairs.control] == values[pairs.candidate]
    # A stored control is free whatever the candidate asked.
    once: Flags = same & (free[pairs.candidate] | (free & ~table.replayed)[pairs.control])
    return once


def _with_absent(pairs: Pairs, run: Run) -> Pairs:
    """With an empty row as the partner of each trial that has none."""
    table = pairs.table
    arms = table.trials[pairs.control[0]].arm, table.trials[pairs.candidate[0]].arm
    if run.stop or all(len(table.rows[arm]) == len(pairs) for arm in arms):
        return pairs
    expected = ~integrity.unmatched(table, run)
    lone = []
    for arm, paired in zip(arms, (pairs.control, pairs.candidate), strict=True):
        rows = np.setdiff1d(table.rows[arm], paired, assume_unique=True)
        # An arm that was given fewer seeds than the other lacks nothing.
        lone.append(
            rows[expected[table.task[rows]] & np.isin(table.seed[rows], table.seed[paired])]
        )
    sources = np.hstack(lone)
    added = np.split(len(table.trials) + np.arange(len(sources)), [len(lone[0])])

    wider = copy.copy(table)
    wider.task = np.append(table.task, table.task[sources])
    wider.seed = np.append(table.seed, table.seed[sources])
    wider.outcome = np.append(table.outcome, np.full(len(sources), PASSED, dtype=np.int8))
    wider.replayed = np.append(table.replayed, np.zeros(len(sources), dtype=bool))
    wider.trials = table.trials + [
        Trial(task=table.trials[row].task, arm=arm, seed=0, passed=False, outcome="void")
        for arm, rows in zip(arms[::-1], lone, strict=True)
        for row in rows.tolist()
    ]
    wider.metrics = {
        name: dataclasses.replace(m, values=np.append(m.values, np.full(len(sources), np.nan)))
        for name, m in table.metrics.items()
    }
    wider.rows = dict(table.rows)
    for arm, rows in zip(arms[::-1], added, strict=True):
        rows = np.append(table.rows[arm], rows)
        wider.rows[arm] = rows[np.argsort(wider.task[rows], kind="stable")]
    control = np.hstack([pairs.control, lone[0], added[1]])
    order = np.argsort(wider.task[control], kind="stable")
    return Pairs(wider, control[order], np.hstack([pairs.candidate, added[0], lone[1]])[order])


def _without_harness_errors(metric: Metric, table: TrialTable) -> Metric:
    """An error of another tool's harness counts as a miss, but hides what the arm would score."""
    errored = np.flatnonzero(table.outcome == ERRORED).tolist()
    values = metric.values.copy()
    values[[row for row in errored if table.trials[row].transient]] = np.nan
    return dataclasses.replace(metric, values=values)


def _one_sided(pairs: Pairs, metric: Metric, side: Ints, real: int) -> _Lacks:
    """The pairs in which this side alone lacks the value. Rows from `real` on are absent trials."""
    table, unknown = pairs.table, np.isnan(metric.values)
    found = np.flatnonzero(unknown[side] & (unknown[pairs.control] != unknown[pairs.candidate]))
    rows = side[found]
    kinds = np.array(
        [Lack.ABSENT if row >= real else _lack(table.trials[row]) for row in rows.tolist()],
        dtype=np.intp,
    )
    counts = live(pairs)[found] | ((kinds != Lack.OUTAGE) & (metric.name != "latency_ms"))
    if metric.binary and metric.sign < 0 and metric.name != table.primary:
        # A trial that failed already counts against its arm, and is no sign of a rare harm.
        counts &= ~np.isin(table.outcome[rows], (MISSED, ERRORED, VOID))
    return _Lacks(found[counts], kinds[counts])


def _may_be_chance(table: TrialTable, metric: Metric, row: int, kind: int) -> bool:
    """One lost trial blocks nothing, unless a critical task was skipped or left out."""
    critical = metric.name == "passed" and table.critical[table.task[row]]
    return not (critical and kind in (Lack.VOID, Lack.ABSENT))


def _lack(trial: Trial) -> Lack:
    if trial.outcome == "void" and not trial.judge_failed:
        return Lack.OUTAGE if trial.transient else Lack.VOID
    return Lack.ERRORED if trial.outcome == "errored" else Lack.UNMEASURED


def _beyond_allowance(kinds: Ints, others: Ints, damage: Floats, slack: bool) -> Ints:
    """Which of these lacks count. Those that matter least are the ones excused."""
    counted = [np.zeros(0, dtype=np.intp)]
    for kind in Lack:
        own, lost = np.flatnonzero(kinds == kind), int((others == kind).sum())
        counted.append(
            own[np.argsort(damage[own], kind="stable")][allowance(lost) if slack else lost :]
        )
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
