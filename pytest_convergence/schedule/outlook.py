"""How each of one candidate's gates is likely to end, were the whole plan run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate import guardrails, levels
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.estimates import floor_of, scale
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import ERRORED, Metric
from pytest_convergence.model.trials import Task
from pytest_convergence.schedule.forecast import UNKNOWN, Forecast, Margin, forecast
from pytest_convergence.schedule.order import unit_of
from pytest_convergence.stats import Floats, Ints
from pytest_convergence.stats.signflip import fewest_units

# With no harmful event in this much of the plan, three in the rest have a chance of about 0.5%.
_HARMLESS_SHARE = 0.77


class Size(NamedTuple):
    tasks: int
    units: int

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> Size:
        return cls(len(tasks), len(set(map(unit_of, tasks))))


class Population:
    """How large each part of the full comparison is."""

    def __init__(self, tasks: Sequence[Task], holdout: float) -> None:
        sides: dict[bool, list[Task]] = {False: [], True: []}
        slices: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            sides[task.is_hidden(holdout)].append(task)
            for name in task.slice:
                slices[name].append(task)
        self.whole = Size.of(tasks)
        self.visible, self.heldout = Size.of(sides[False]), Size.of(sides[True])
        self.slices = {name: Size.of(members) for name, members in slices.items()}


class Outlook:
    """A margin is positive where the gate should pass."""

    def __init__(self, contrast: Contrast, population: Population) -> None:
        self._contrast, self._population = contrast, population
        self._table = contrast.table
        self._settings = contrast.table.settings

    def promotion(self, rivals: int) -> Margin:
        """`rivals` are the other candidates that may yet be found better, easing Holm's level."""
        contrast, population = self._contrast, self._population
        ladder = contrast.run.ladder if population.heldout.tasks else None
        if contrast.run.promotion_veto or (ladder and ladder.looks_used >= ladder.looks_allowed):
            return Margin(-math.inf, -math.inf)
        if not ladder:
            pairs = contrast.pairs.heldout() if population.heldout.tasks else contrast.pairs
            size = population.heldout if population.heldout.tasks else population.whole
            strict = levels.PROMOTION / contrast.candidates
            return self._gain(
                pairs, size, strict, levels.PROMOTION / (contrast.candidates - rivals)
            )
        gains = self._gains(contrast.pairs.visible(), population.visible)
        by_pair = self._settings.scope == "suite"
        visible = gains.gain(levels.EARNS_A_LOOK, by_pair=by_pair)
        if contrast.evidence.withheld or not self._table.heldout.any():
            # No look is being spent, so the held-out results must not steer the run either.
            return Margin(-math.inf, visible.high)
        alpha = contrast.evidence.alpha
        hidden = self._gain(contrast.pairs.heldout(), population.heldout, alpha, alpha)
        return Margin(min(visible.low, hidden.low), min(visible.high, hidden.high))

    @cached_property
    def margins(self) -> list[tuple[str, Margin]]:
        """The kind of each other gate, with a margin for each way in which it could fail."""
        return list(self._margins())

    def _margins(self) -> Iterator[tuple[str, Margin]]:
        contrast = self._contrast
        yield "regression", self._primary.no_loss(levels.REGRESSION)
        alpha = self._family_level()
        for name, metric in self._table.metrics.items():
            if name != self._table.primary and self._settings.gates_on(name):
                yield "guardrails", self._changes(contrast.pairs, metric).no_loss(alpha)
        yield from (("limits", margin) for margin in self._limits())
        yield from (("guardrails", margin) for margin in self._slices(alpha))
        yield from (("guardrails", margin) for margin in self._losses(alpha))
        for name in dict.fromkeys([self._table.primary, "passed"]):
            metric, measured = self._table.metrics[name], contrast.measured[name]
            allowed = (
                self._settings.max_drop * scale(measured, metric) if len(measured.pairs) else 0
            )
            ahead = (
                self._primary
                if metric is contrast.primary
                else self._changes(contrast.pairs, metric)
            )
            yield "max_drop", ahead.over(-allowed * self._population.whole.tasks)
        if self._may_harm():
            yield "harm", UNKNOWN

    def _family_level(self) -> float:
        """The guardrails' level, shared among the slices that are sure to take a share of it."""
        alpha = levels.GUARDRAILS / self._contrast.candidates
        measured = self._contrast.pairs.measured(self._contrast.primary)
        differing = int((measured.control != measured.candidate).sum()) / max(
            len(measured.pairs), 1
        )
        members = sum(
            differing * size.units * self._settings.seeds >= 2 * fewest_units(alpha)
            for size in self._population.slices.values()
        )
        return alpha / max(members, 1)

    @cached_property
    def _primary(self) -> Forecast:
        return self._changes(self._contrast.pairs, self._contrast.primary)

    def _gain(self, pairs: Pairs, size: Size, strict: float, lenient: float) -> Margin:
        primary, settings = self._contrast.primary, self._settings
        measured = pairs.measured(primary)
        if not len(measured.pairs):
            return UNKNOWN
        gains, by_pair = self._gains(pairs, size), settings.scope == "suite"
        shrunk = math.sqrt(len(measured.by_unit[0]) / size.units)
        floor = settings.min_sigma * floor_of(measured, primary) * shrunk * size.tasks
        # The spread of the control's task means falls as they gain seeds; a rate's floor does not.
        seeded = 1 if primary.rate else len(pairs) / len(measured.by_task[0]) / settings.seeds
        return Margin(
            gains.gain(strict, by_pair=by_pair, floor=floor).low,
            gains.gain(lenient, by_pair=by_pair, floor=floor * math.sqrt(seeded)).high,
        )

    def _gains(self, pairs: Pairs, size: Size) -> Forecast:
        """As promotion counts them: where the candidate has no value, it has the worst."""
        metric = self._contrast.primary
        candidate = np.nan_to_num(metric.values[pairs.candidate], nan=metric.worst)
        gains = metric.sign * (candidate - metric.values[pairs.control])
        return self._forecast(pairs, gains, metric, size)

    def _changes(
        self, pairs: Pairs, metric: Metric, size: Size | None = None, whole: Forecast | None = None
    ) -> Forecast:
        changes = metric.sign * (metric.values[pairs.candidate] - metric.values[pairs.control])
        return self._forecast(pairs, changes, metric, size, whole)

    def _limits(self) -> Iterator[Margin]:
        pairs = self._contrast.pairs
        for name, rule in self._settings.metrics.items():
            if not (metric := self._table.metrics.get(name)):
                continue
            before, after = metric.values[pairs.control], metric.values[pairs.candidate]
            for slack in (
                None if rule.max is None else rule.max - after,
                None if rule.min is None else after - rule.min,
                None
                if rule.max_increase is None
                else before + rule.max_increase * np.abs(before) - after,
            ):
                if slack is not None:
                    yield self._forecast(pairs, slack, metric).over(0)

    def _slices(self, alpha: float) -> Iterator[Margin]:
        contrast = self._contrast
        for name, size in self._population.slices.items():
            if size.units * self._settings.seeds < fewest_units(alpha):
                continue
            if name not in self._table.slices or not self._primary.endings:
                yield UNKNOWN
                continue
            pairs = contrast.pairs.of_tasks(self._table.slices[name])
            yield self._changes(pairs, contrast.primary, size, self._primary).no_loss(alpha)

    def _losses(self, alpha: float) -> Iterator[Margin]:
        """Errored, void and unmeasured trials. Where none have been, none are expected."""
        table, pairs = self._table, self._contrast.pairs
        gating = [m for name, m in table.metrics.items() if self._settings.gates_on(name)]
        passed, lost = table.metrics["passed"], table.outcome >= ERRORED
        for kind in (table.outcome == ERRORED, *(np.isnan(metric.values) for metric in gating)):
            if kind[pairs.candidate].any():
                fewer = 1.0 * kind[pairs.control] - kind[pairs.candidate]
                yield self._forecast(pairs, fewer, passed).no_loss(alpha)
        for rows in (pairs.control, pairs.candidate):
            if lost[rows].any():
                slack = self._settings.max_error_rate - lost[rows].astype(float)
                yield self._forecast(pairs, slack, passed).over(0)
        never_finished = np.setdiff1d(pairs.task, pairs.task[~lost[pairs.candidate]])
        if len(never_finished) and not lost[pairs.control].any():
            yield UNKNOWN

    def _may_harm(self) -> bool:
        """Whether a harmful event that the control never had could still occur often enough."""
        pairs = self._contrast.pairs
        late = len(pairs) >= _HARMLESS_SHARE * self._population.whole.tasks * self._settings.seeds
        return any(
            not _occurred(metric, self._table.rows[self._contrast.control])
            and (not late or _occurred(metric, pairs.candidate))
            for metric in guardrails.harmful_metrics(pairs)
        )

    def _forecast(
        self,
        pairs: Pairs,
        values: Floats,
        metric: Metric,
        size: Size | None = None,
        whole: Forecast | None = None,
    ) -> Forecast:
        """`values` has one for each pair. An unknown one adds nothing, as in the gate's sums."""
        table, size = self._table, size or self._population.whole
        values = np.nan_to_num(values)
        units, unit = np.unique(table.unit[pairs.task], return_inverse=True)
        sampled = ~np.isin(units, table.unit[table.critical])
        if table.clustered:
            width = self._settings.seeds + 1
            cells, cell = np.unique(unit * width + table.seed[pairs.control], return_inverse=True)
            values, unit = np.bincount(cell, values).astype(float), cells // width
        strayed = float(np.abs(values - values.mean()).max()) if len(values) else 0.0
        return forecast(
            values,
            unit,
            sampled,
            units=size.units,
            seeds=self._settings.seeds,
            surprise=max(strayed, 1.0) if metric.binary else strayed or metric.span,
            whole=whole,
        )


def _occurred(metric: Metric, rows: Ints) -> bool:
    return bool((metric.values[rows] == 1).any())
