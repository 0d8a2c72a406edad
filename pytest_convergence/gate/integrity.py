"""Reasons not to trust a run. Any one of them makes the verdict `not-verified`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np

from pytest_convergence.gate import levels
from pytest_convergence.gate.estimates import preference_tally
from pytest_convergence.gate.findings import about_change, about_tasks, commonest_cause
from pytest_convergence.gate.pairs import Pairs, comparable_seeds
from pytest_convergence.gate.table import ERRORED, MISSED, PASSED, VOID, TrialTable
from pytest_convergence.model.metrics import built_in
from pytest_convergence.model.result import Finding
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import MetricRule
from pytest_convergence.stats import Flags, Ints

_MOST_UNPAIRED = 0.1
_MOST_UNMATCHED = 0.5
_MOST_FLIPPED = 0.5  # of the pairs whose outputs differ


def lone_problems(table: TrialTable, arm: str, run: Run) -> list[Finding]:
    """Those that show without a control."""
    return [*out_of_budget(run), *_run_problems(table, run), *arm_problems(table, arm)]


def comparison_problems(pairs: Pairs, run: Run, judges: Mapping[str, set[str]]) -> list[Finding]:
    """All but a spent budget, which does not matter once a loss is shown."""
    table, (control, candidate) = pairs.table, pairs.arms
    found, new = list(_run_problems(table, run)), unmatched(table, run)
    if new.sum() > _MOST_UNMATCHED * len(new):
        found.append(about_tasks("mostly_unmatched", table, np.flatnonzero(new), total=len(new)))
    found += [*arm_problems(table, control, excused=new), *arm_problems(table, candidate)]
    # Arms that ran apart may have met different judges, and a kinder one is no gain.
    apart = run.baseline or run.against or run.source == "compare"
    if apart and judges[control] and judges[candidate] and judges[control] != judges[candidate]:
        found.append(Finding(kind="other_judge"))
    if apart and not run.against and _scales_differ(pairs):
        found.append(Finding(kind="other_scale"))
    # A judge that chooses by position makes every pair a tie, which would pass for "no worse".
    if (tally := preference_tally(pairs)) and tally.flipped > _MOST_FLIPPED * tally.differing:
        found.append(Finding(kind="judge_by_position", count=tally.flipped, total=tally.differing))
    if len(tasks := _with_outdated_cassettes(pairs)):
        found.append(about_tasks("outdated_cassette", table, tasks))
    return found or list(_pairing_problems(pairs, run))


def unjudged_grades(pairs: Pairs) -> Iterator[Finding]:
    """Where nothing missed and nothing else gates, a share that fell may be the eval's grade."""
    table, settings = pairs.table, pairs.table.settings
    if settings.gate != "no-regression" or settings.primary or (table.outcome == MISSED).any():
        return
    own = [metric for name, metric in table.metrics.items() if not built_in(name).field]
    shares = [m for m in own if m.sign >= 0 and not ((m.values < 0) | (m.values > 1)).any()]
    for each in map(pairs.measured, shares if required_metrics(table) == ["passed"] else ()):
        if len(each.pairs) and each.suite_test.toward(-1) <= levels.GUARDRAILS / len(shares):
            yield about_change("nothing_judged", each, tasks=())


def _run_problems(table: TrialTable, run: Run) -> Iterator[Finding]:
    received = len(table.trials)
    if run.cut:
        yield Finding(kind="cut", detail=run.cut)
    elif run.shard:
        yield Finding(kind="shard")
    elif run.planned and received < run.planned and not run.stop:
        yield Finding(kind="unfinished", count=received, total=run.planned)
    if not received:
        yield Finding(kind="no_trials")
        return
    if (table.outcome >= ERRORED).all():
        return  # each arm's own problem names the cause
    primary = table.primary_metric
    # Nor is failing more cheaply or more quickly a gain.
    needs_passes = table.primary == "passed" or built_in(table.primary).usage
    if needs_passes and not (table.outcome == PASSED).any():
        yield Finding(kind="nothing_passed")
    known = primary.values[~np.isnan(primary.values)]
    bottom = primary.bounds[0] if primary.bounds else 0
    if table.primary != "passed" and primary.sign > 0 and len(known) and (known == bottom).all():
        yield Finding(kind="all_at_bottom", subject=table.primary, observed=bottom)


def out_of_budget(run: Run) -> Iterator[Finding]:
    if run.stop and run.stop.kind == "budget":
        yield Finding(kind="out_of_budget", detail=run.stop.reason)


def arm_problems(table: TrialTable, arm: str, excused: Flags | None = None) -> Iterator[Finding]:
    """What is wrong with one arm. It need have no result for the `excused` tasks."""
    rows = table.rows[arm]
    if not len(rows):
        yield Finding(kind="empty_arm", arm=arm)
        return
    lost = rows[table.outcome[rows] >= ERRORED]
    if len(lost) == len(rows) or len(lost) > table.settings.most_lost(len(rows)):
        yield Finding(
            kind="too_many_lost",
            arm=arm,
            count=len(lost),
            total=len(rows),
            observed=len(lost) / len(rows),
            threshold=table.settings.max_error_rate,
            rate=True,
            detail=commonest_cause(table, lost),
        )
        return
    unjudged = table.critical & ~table.marked(table.task[rows[table.outcome[rows] != VOID]])
    if len(tasks := np.flatnonzero(unjudged if excused is None else unjudged & ~excused)):
        yield about_tasks("critical_unjudged", table, tasks, arm=arm)
    for name in required_metrics(table):
        if name not in table.metrics or np.isnan(table.metrics[name].values[rows]).all():
            yield Finding(kind="metric_missing", arm=arm, subject=name)


def _scales_differ(pairs: Pairs) -> bool:
    """Whether one arm's scores look like fractions, and the other's like percentages."""
    table = pairs.table
    if "score" not in table.metrics or table.settings.declared_range("score"):
        return False
    measured = pairs.measured(table.metrics["score"])
    return any(
        (np.abs(low) <= 1).all() and (low % 1).any() and (high > 10).mean() > 0.5
        for low, high in permutations((measured.control, measured.candidate))
    )


def _with_outdated_cassettes(pairs: Pairs) -> Ints:
    """The tasks whose arms differ in a request that neither a model nor its recording answered."""
    asked = pairs.table.unrecorded_requests
    rows = zip(pairs.control, pairs.candidate, strict=True) if asked else ()
    differing = [one for one, other in rows if asked.get(one) != asked.get(other)]
    return np.unique(pairs.table.task[differing])


def _pairing_problems(pairs: Pairs, run: Run) -> Iterator[Finding]:
    table, limit = pairs.table, _MOST_UNPAIRED
    unpaired, expected = unpaired_tasks(pairs, run)
    if not len(pairs.primary.pairs):
        yield Finding(kind="no_common_task")
    elif len(unpaired) > limit * expected + 1e-9:
        yield about_tasks("unpaired_tasks", table, unpaired, total=expected, threshold=limit)
    elif not run.stop:
        # An arm can also lose seeds rather than whole tasks.
        arms, paired = [table.rows[arm] for arm in pairs.arms], table.marked(pairs.task)
        seeds = comparable_seeds(table, *arms)
        wanted = max(
            int((paired[table.task[rows]] & np.isin(own, others)).sum())
            for rows, own, others in zip(arms, seeds, seeds[::-1], strict=True)
        )
        if (count := wanted - len(pairs)) > max(1, limit * wanted):
            yield Finding(kind="unpaired_seeds", count=count, total=wanted, threshold=limit)


def unpaired_tasks(pairs: Pairs, run: Run) -> tuple[Ints, int]:
    """The tasks that have no usable pair, and how many tasks should have one."""
    table = pairs.table
    ran = pairs.task if run.stop else table.task[np.hstack([table.rows[a] for a in pairs.arms])]
    expected = table.marked(ran) & ~unmatched(table, run)
    return np.flatnonzero(expected & ~table.marked(pairs.primary.pairs.task)), int(expected.sum())


def unmatched(table: TrialTable, run: Run) -> Flags:
    """The tasks that the control is known not to have."""
    return table.marked([table.task_index[t] for t in run.unmatched if t in table.task_index])


def required_metrics(table: TrialTable) -> list[str]:
    """Those that gate, or that have a limit."""
    settings = table.settings
    gating = [name for name in table.metrics if name == table.primary or settings.gates_on(name)]
    ruled = [n for n, rule in settings.metrics.items() if rule != MetricRule(range=rule.range)]
    return list(dict.fromkeys(gating + ruled))
