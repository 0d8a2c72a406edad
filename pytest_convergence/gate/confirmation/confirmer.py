"""One candidate's confirmation so far. The gate judges it, and the planner asks it what to run."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, islice
from statistics import fmean

import numpy as np

from pytest_convergence.gate.confirmation.evidence import Count, pooled_evidence
from pytest_convergence.gate.confirmation.fall import Fall
from pytest_convergence.gate.confirmation.fresh import FreshPair, fresh_pairs, value_of
from pytest_convergence.gate.confirmation.suspect import SUSPECT_MOVE, Suspect
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import VOID, Metric
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import Trial

_SMALLEST_CAP = 100
_LOPSIDED = 2  # broken tasks for each fixed one
_NET_LOSS = 0.03 - 1e-9  # of the range


class Confirmer:
    """`better` says that the task test found the candidate better, and `tolerant` that a margin
    decides how much may be lost. Broken tasks are then only listed."""

    def __init__(
        self,
        pairs: Pairs,
        fresh: Sequence[Trial],
        run: Run,
        *,
        alpha: float,
        better: bool,
        tolerant: bool = False,
    ) -> None:
        self.table = pairs.table
        self.alone = run.baseline is not None
        # A recheck's trials are in the table, and so helped to pick the suspects.
        testifying = [trial for trial in fresh if trial.purpose != "recheck"]
        self.fresh = fresh_pairs(pairs, testifying, alone=self.alone)
        self.fall = Fall(pairs, self.fresh, watched=not tolerant and not run.shard)
        self._pairs, self._run, self._excused = pairs, run, better or tolerant
        self._used = {(trial.task, trial.seed) for trial in fresh}
        self._shards = run.shard[1] if run.shard else 1
        # The tasks share the error budget with the pooled test, which needs a fresh control.
        self._alpha = alpha if self.alone else alpha / 2
        suspects = list(self._suspects())
        self.fallen = [suspect for suspect in suspects if suspect.fell]
        self.risen = [suspect for suspect in suspects if not suspect.fell]

    @cached_property
    def broken(self) -> list[Suspect]:
        return [suspect for suspect in self.fallen if suspect.state == "confirmed"]

    @cached_property
    def fixed(self) -> list[Suspect]:
        return [suspect for suspect in self.risen if suspect.state == "confirmed"]

    @cached_property
    def pooled_p_value(self) -> float | None:
        return self._pooled([*self.fallen, *self.risen])

    @property
    def pooled_worse(self) -> bool:
        return self.pooled_p_value is not None and self.pooled_p_value <= self._alpha

    @property
    def lopsided(self) -> bool:
        # Tasks that rose are rerun last, so it is they that the cap cuts short.
        cut_short = 0 if self.room else sum(s.state == "open" and s.seeds > 0 for s in self.risen)
        return len(self.broken) > _LOPSIDED * (len(self.fixed) + cut_short)

    @property
    def worse(self) -> bool:
        """A trade is not a break: fixed tasks offset broken ones, unless much is lost overall."""
        if self._excused or not (self.broken or self.pooled_worse):
            return False
        moves = Counter(move for s in (*self.fallen, *self.risen) for _, move in s.differences)
        return (
            self.lopsided
            or (self.pooled_worse and moves[-1] > _LOPSIDED * moves[1])
            or (
                (self.pooled_worse or len(self.broken) > len(self.fixed))
                and self._net_loss >= _NET_LOSS
            )
        )

    @property
    def trials(self) -> int:
        own = sum(not pair.candidate.purpose for pairs in self.fresh.values() for pair in pairs)
        return own * self._trials_per_seed

    @cached_property
    def room(self) -> int:
        """The fresh seeds, over all tasks, that this candidate's share of the cap still allows."""
        candidates = len(self.table.rows) - 1
        cap = self.table.settings.max_confirm_trials
        planned = self._run.planned or len(self.table.trials)
        share = (
            max(_SMALLEST_CAP, planned // candidates)
            if cap is None
            else cap // candidates // self._shards
        )
        return max(0, share - self.trials) // self._trials_per_seed

    def wanted(self) -> list[tuple[str, int]]:
        """The tasks and seeds to run next, all at once. Empty when there is no more to learn."""
        # Tasks that rose only matter as a counterweight, so they wait until one is needed.
        pooled = self._pooled(self.fallen)
        weigh = bool(self.broken) or (pooled is not None and pooled <= self._alpha)
        # A shard cannot know whether another has a break for its gains to offset.
        weigh = weigh or bool(self._run.shard)
        suspects = [*(self.risen if weigh else ()), *self.fallen]
        suspects.sort(key=lambda suspect: (suspect.fell, -suspect.evidence))
        more = {s.task: s.seeds_wanted() for s in suspects if s.state == "open"}
        if not more and not self.worse:
            more = self.fall.seeds_wanted(self.room)
        seeds = (
            (self.table.tasks[task], seed)
            for task, number in more.items()
            for seed in islice(self._unused_seeds(task), number)
        )
        return list(islice(seeds, self.room))

    @property
    def _trials_per_seed(self) -> int:
        return 1 if self.alone else 2

    def _unused_seeds(self, task: int) -> Iterator[int]:
        name = self.table.tasks[task]
        return (s for s in count(self.table.settings.seeds + 1) if (name, s) not in self._used)

    @property
    def _metrics(self) -> list[Metric]:
        named = {
            metric.name: metric for metric in (self.table.metrics["passed"], self.table.per_trial)
        }
        return [metric for metric in named.values() if metric.bounds]

    @cached_property
    def _net_loss(self) -> float:
        """The larger of the losses in the pass rate and in the primary metric."""
        return max(-metric.sign * self._change(metric) / metric.span for metric in self._metrics)

    def _change(self, metric: Metric) -> float:
        """Over the suite, with the fresh seeds of the tasks that have any."""
        measured = self._pairs.measured(metric)
        tasks, changes = measured.by_task[0], measured.task_differences.copy()
        planned = np.bincount(measured.pairs.task)
        for index in np.flatnonzero(np.isin(tasks, list(self.fresh))).tolist():
            usable = [pair for pair in self.fresh[tasks[index]] if pair.measures(metric)]
            before, after = _values(usable, metric)
            if before:
                total = changes[index] * planned[tasks[index]] + sum(after) - sum(before)
                changes[index] = total / (planned[tasks[index]] + len(before))
        return float(changes.mean()) if len(changes) else 0.0

    def _with_unfinished(self, metric: Metric) -> Measured:
        """A task that the candidate never finishes may be broken, so it has the worst value."""
        pairs = self._pairs
        void = self.table.outcome[pairs.candidate] == VOID
        if not void.any():
            return pairs.measured(metric)
        never = ~np.isin(pairs.task, pairs.task[~void])
        candidate = np.where(never, metric.worst, metric.values[pairs.candidate])
        return pairs.between(metric.values[pairs.control], candidate)

    def _pooled(self, suspects: Sequence[Suspect]) -> float | None:
        units: dict[tuple[int, int], list[int]] = defaultdict(list)
        for suspect in suspects:
            for seed, difference in suspect.differences:
                units[self.table.unit[suspect.task], seed].append(difference)
        if not units:
            return None
        return math.exp(-max(0.0, pooled_evidence([fmean(unit) for unit in units.values()])))

    def _suspects(self) -> Iterator[Suspect]:
        """The tasks that moved by two thirds of the pass rate, or of the primary metric's range."""
        moved: dict[int, tuple[bool, Measured, Metric]] = {}
        chances = 0
        for metric in self._metrics:
            measured = self._with_unfinished(metric)
            tasks, moves = measured.by_task[0], metric.sign * measured.task_differences
            chances += len(tasks) * bool(moves.any())
            far = np.abs(moves) >= SUSPECT_MOVE * metric.span
            for task, move in zip(tasks[far].tolist(), moves[far].tolist(), strict=True):
                moved.setdefault(task, (move < 0, measured, metric))
        fallen = sum(fell for fell, _, _ in moved.values())
        for task, (fell, measured, metric) in sorted(moved.items()):
            # A baseline's trials both pick the suspects and testify against them, so the
            # correction is for every task that could have been picked.
            tests = chances if self.alone else fallen if fell else len(moved) - fallen
            if self._run.shard:  # at least as many as the merged run will have
                tests = max(chances, len(self.table.tasks) + 1) * self._shards
            yield self._suspect(task, measured, metric, math.log(tests / self._alpha), fell=fell)

    def _suspect(
        self, task: int, measured: Measured, metric: Metric, needed: float, *, fell: bool
    ) -> Suspect:
        middle = fmean(metric.bounds or (0, 1))

        def good(value: float) -> bool:
            return metric.sign * (value - middle) > 0

        def counted(values: Sequence[float]) -> Count:
            return Count(sum(good(value) == fell for value in values), len(values))

        own = slice(*np.searchsorted(measured.pairs.task, [task, task + 1]))
        planned = measured.control[own].tolist(), measured.candidate[own].tolist()
        fresh = self.fresh.get(task, [])
        usable = [pair for pair in fresh if pair.measures(metric)]
        # An outage that makes the control fail too must not pass for the task having recovered.
        telling = [p for p in usable if not p.control or p.control.outcome != "errored"]
        control, candidate = _values(usable, metric)
        shown = _values(telling, metric)
        return Suspect(
            task=task,
            fell=fell,
            alone=self.alone,
            needed=needed,
            tested=(counted(planned[0] if self.alone else control), counted(candidate)),
            seen=(counted(planned[0] + shown[0]), counted(planned[1] + shown[1])),
            seeds=len(telling),
            lost=len(fresh) - len(telling),
            differences=tuple(
                (pair.candidate.seed, good(after) - good(before))
                for pair, before, after in zip(usable, control, candidate, strict=False)
            ),
        )


def _values(pairs: Sequence[FreshPair], metric: Metric) -> tuple[list[float], list[float]]:
    """The control's values, which a baseline has none of, and the candidate's."""
    control = [value_of(pair.control, metric) for pair in pairs if pair.control]
    return control, [value_of(pair.candidate, metric) for pair in pairs]
