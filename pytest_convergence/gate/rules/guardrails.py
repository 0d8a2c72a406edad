"""The rule on what the primary metric can hide: other metrics, slices and lost trials."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_convergence.gate import account, levels
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.findings import about_change, about_tasks, commonest_cause
from pytest_convergence.gate.forecast import UNKNOWN, Clearance, Forecaster
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.rules.base import Rule
from pytest_convergence.gate.table import ERRORED, PASSED, VOID, Metric
from pytest_convergence.model.result import Finding
from pytest_convergence.stats import Flags
from pytest_convergence.stats.multiple import holm
from pytest_convergence.stats.signflip import fewest_units

_LOST_TASKS = 2
_LOST_TRIALS = 4
_LOST_SEEDS = 3
_BY_CHANCE = 0.002  # tasks that may be expected to lose all their seeds, for one to count


class Guardrails(Rule):
    kind = "guardrails"
    level = levels.GUARDRAILS
    checks_worst_case = True

    def check(self, contrast: Contrast) -> Iterator[Finding]:
        """One Holm family, and then tasks that are too few for a test."""
        # A member with too few differences could never be found worse, so it takes no share of
        # the level. That depends on their count alone, not their signs (Tarone, 1990).
        alpha = self.level / contrast.candidates
        fewest = fewest_units(alpha)
        members = [each for each in _members(contrast) if each[2].suite_test.deciding >= fewest]
        adjusted = holm([measured.p_worse for _, _, measured in members])
        for p, index in sorted((p, index) for index, p in enumerate(adjusted) if p <= alpha):
            kind, subject, measured = members[index]
            yield about_change(kind, measured, subject=subject, p_value=p, level=alpha)
        if not contrast.original:
            yield from _never_finished(account.comparable(contrast.pairs))

    def forecast(self, ahead: Forecaster) -> Iterator[Clearance]:
        contrast, table, alpha = ahead.contrast, ahead.contrast.table, self._shared_level(ahead)
        pairs, passed = contrast.pairs, table.metrics["passed"]
        for metric in _other_metrics(contrast):
            yield ahead.changes(pairs, metric).no_loss(alpha)
        for name, size in ahead.population.slices.items():
            if size.units * table.settings.seeds < fewest_units(alpha):
                continue
            if name not in table.slices or not ahead.primary.endings:
                yield UNKNOWN
                continue
            own = pairs.of_tasks(table.slices[name])
            yield ahead.changes(own, contrast.primary, size, ahead.primary).no_loss(alpha)
        # Where no trial has been lost so far, none is expected to be.
        for _, _, compared, rows in _faults(pairs):
            if rows[compared.candidate].any():
                fewer = 1.0 * rows[compared.control] - rows[compared.candidate]
                yield ahead.total(compared, fewer, passed).no_loss(alpha)
        lost = table.outcome >= ERRORED
        for own_rows in (pairs.control, pairs.candidate):
            if lost[own_rows].any():
                slack = table.settings.max_error_rate - lost[own_rows].astype(float)
                yield ahead.total(pairs, slack, passed).over(0)
        pairs = account.comparable(pairs)
        never_finished = np.setdiff1d(pairs.task, pairs.task[~lost[pairs.candidate]])
        if len(never_finished) and not lost[pairs.control].any():
            yield UNKNOWN

    def _shared_level(self, ahead: Forecaster) -> float:
        """The level, shared among the slices that are sure to take a share of it."""
        contrast = ahead.contrast
        alpha = self.level / contrast.candidates
        measured = contrast.pairs.primary
        differing = (measured.control != measured.candidate).sum() / max(len(measured.pairs), 1)
        members = sum(
            bool(differing * size.units * contrast.settings.seeds >= 2 * fewest_units(alpha))
            for size in ahead.population.slices.values()
        )
        return alpha / max(members, 1)


def _other_metrics(contrast: Contrast) -> list[Metric]:
    return [
        metric
        for name, metric in contrast.table.metrics.items()
        if contrast.settings.gates_on(name)
        and name not in (contrast.table.primary, *contrast.margins)
    ]


def _members(contrast: Contrast) -> Iterator[tuple[str, str, Measured]]:
    """What is tested, each with the kind and the subject of its finding."""
    for metric in _other_metrics(contrast):
        yield "metric_worse", metric.name, contrast.measured[metric.name]
    margin = contrast.margins.get(contrast.table.primary)
    for name, measured in contrast.slices.items():
        # A loss that the whole suite may have is no fault in a part of it.
        if not margin or (len(measured.pairs) and abs(measured.delta) > margin * measured.scale):
            yield "slice_worse", name, measured
    for kind, subject, pairs, rows in () if contrast.original else _faults(contrast.shown):
        if rows.any():
            yield (
                kind,
                subject,
                pairs.measured(Metric(subject, rows.astype(float), sign=-1, rate=True)),
            )


def _faults(pairs: Pairs) -> Iterator[tuple[str, str, Pairs, Flags]]:
    """Each kind of fault, its subject, the pairs that it is compared in, and the rows with it."""
    table = pairs.table
    yield "more_lost", "", account.comparable(pairs), np.isnan(table.primary_metric.values)
    yield "more_errors", "", pairs, table.outcome == ERRORED
    if table.retried.any():
        yield "more_retries", "", pairs.where(account.live(pairs)), table.retried
    # A judge that fails on the worst answers must not make the rest look good.
    for metric in account.always_expected(table):
        unknown = np.isnan(metric.values) & (table.outcome == PASSED)
        if metric.name != table.primary and unknown.any():
            both_passed = ~pairs.either(table.outcome != PASSED)
            compared = both_passed & (account.live(pairs) | (metric.name != "latency_ms"))
            yield "more_unmeasured", metric.name, pairs.where(compared), unknown


def _never_finished(pairs: Pairs) -> Iterator[Finding]:
    """Whole tasks that only the candidate cannot finish."""
    table = pairs.table
    lost = table.outcome >= ERRORED
    if not lost[pairs.candidate].any():
        return
    in_control, in_candidate = (
        np.bincount(pairs.task, ~lost[side]) > 0 for side in (pairs.control, pairs.candidate)
    )
    tasks = np.flatnonzero(in_control & ~in_candidate)
    # A task that neither arm ever finishes, such as a skipped one, says nothing of the change.
    finished = np.flatnonzero(in_control | in_candidate)
    own, pairs = pairs.of_tasks(tasks), pairs.where((in_control | in_candidate)[pairs.task])
    rows = pairs.candidate[lost[pairs.candidate]]
    strays = int(lost[pairs.control].sum())
    # Chance seldom takes three seeds of one task, so a stray loss in the control is no excuse.
    several = (
        len(tasks) >= _LOST_TASKS
        and len(rows) >= _LOST_TRIALS
        and (not strays or (strays < _LOST_SEEDS and len(own) >= _LOST_SEEDS * len(tasks)))
    )
    # One task is enough where it is void throughout, since nothing else counts it as missed.
    seeds = np.bincount(own.task, table.outcome[own.candidate] == VOID).max(initial=0)
    rate = (1 + strays + len(rows) - len(own)) / (2 * len(pairs) + 1)
    if several or (seeds >= _LOST_SEEDS and len(finished) * rate**seeds <= _BY_CHANCE):
        cause = commonest_cause(table, own.candidate)
        yield about_tasks("never_finished", table, tasks, detail=cause)
