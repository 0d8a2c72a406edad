"""One candidate's confirmation so far. The gate judges it, and the planner asks it what to run."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, islice
from statistics import fmean

import numpy as np

from pytest_convergence.gate.confirmation.evidence import joint_evidence, pooled_evidence
from pytest_convergence.gate.confirmation.fall import Fall, past_max_drop
from pytest_convergence.gate.confirmation.fresh import fresh_pairs
from pytest_convergence.gate.confirmation.suspect import SUSPECT_MOVE, Suspect
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import VOID
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import Trial

_SMALLEST_CAP = 100
_LOPSIDED = 2  # broken tasks for each fixed one
_NET_LOSS = 0.03 - 1e-9  # of the range
# The pooled test's share of the error budget. The tests of single tasks have the rest.
_POOLED_SHARE, _POOLED_SHARE_WITH_BASELINE = 0.5, 0.2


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
        table = self.table = pairs.table
        self.baseline = run.baseline is not None
        self._pairs, self._run, self._excused = pairs, run, better or tolerant
        self._used = {(trial.task, trial.seed) for trial in fresh}
        self._shards = run.shard[1] if run.shard else 1
        share = _POOLED_SHARE_WITH_BASELINE if self.baseline else _POOLED_SHARE
        self._pooled_alpha = share * alpha

        names = dict.fromkeys(["passed", table.per_trial.name])
        planned = {name: pairs.measured(table.metrics[name]) for name in names}
        self._bounded = [measured for measured in planned.values() if measured.metric.bounds]
        # A recheck's trials are in the table, and so helped to pick the suspects.
        fresh = [trial for trial in fresh if trial.purpose != "recheck"]
        self._fresh = {
            name: fresh_pairs(planned[name], fresh, baseline=self.baseline) for name in names
        }
        self.fall, name = None, table.per_trial.name
        if not tolerant and not run.shard and past_max_drop(planned[name]):
            self.fall = Fall(planned[name], self._fresh[name])

        self._eligible = 0  # the tasks on which the candidate did badly enough to be suspected
        self._suspects = list(self._find_suspects((1 - share) * alpha))
        self.fallen = [suspect for suspect in self._suspects if suspect.fell]
        self._risen = [suspect for suspect in self._suspects if not suspect.fell]
        self.broken = [suspect for suspect in self.fallen if suspect.state == "confirmed"]
        self.fixed = [suspect for suspect in self._risen if suspect.state == "confirmed"]

        margins = {(t.task, t.seed) for t in fresh if t.purpose}
        seeds = sum(
            (table.tasks[task], pair.seed) not in margins
            for task, own in self._fresh["passed"].items()
            for pair in own
        )
        arms, candidates = 1 if self.baseline else 2, len(table.rows) - 1
        self.trials = seeds * arms
        cap = max(_SMALLEST_CAP, (run.planned or len(table.trials)) // candidates)
        if table.settings.max_confirm_trials is not None:
            cap = table.settings.max_confirm_trials // candidates // self._shards
        self.room = max(0, cap - self.trials) // arms  # for fresh seeds, over all tasks

    @cached_property
    def pooled_p_value(self) -> float | None:
        # Against a baseline the pooled test only stands in for single tests that cannot tell.
        return None if self.baseline and self.broken else self._pooled(self._suspects)

    @property
    def pooled_worse(self) -> bool:
        return self.pooled_p_value is not None and self.pooled_p_value <= self._pooled_alpha

    @property
    def lopsided(self) -> bool:
        return len(self.broken) > _LOPSIDED * sum(map(self._offsets_a_break, self._risen))

    def _offsets_a_break(self, risen: Suspect) -> bool:
        if risen.state == "open":  # tasks that rose are rerun last, so the cap cuts them short
            return not self.room and risen.seeds > 0
        if risen.state == "stuck":  # one pass in a baseline keeps a real fix from being confirmed
            return self.baseline and all(move > 0 for _, move in risen.differences)
        return risen.state == "confirmed"

    @property
    def worse(self) -> bool:
        """A trade is not a break: fixed tasks offset broken ones, unless much is lost overall."""
        if self._excused or not (self.broken or self.pooled_worse):
            return False
        moves = Counter(move for suspect in self._suspects for _, move in suspect.differences)
        if self.baseline:  # the tasks' seeds are too unequal in number to be counted
            moves = Counter(-1 if s.fell else 1 for s in self._suspects if s.state != "cleared")
        if self.lopsided or (self.pooled_worse and moves[-1] > _LOPSIDED * moves[1]):
            return True
        behind = self.pooled_worse or len(self.broken) > len(self.fixed)
        return behind and max(map(self._net_loss, self._bounded)) >= _NET_LOSS

    def wanted(self) -> list[tuple[str, int]]:
        """The tasks and seeds to run next, all at once. Empty when there is no more to learn."""
        # Tasks that rose only matter as a counterweight, so they wait until one is needed. A shard
        # cannot know whether another has a break for its gains to offset.
        pooled = self._pooled(self.fallen)
        weigh = (
            self.broken or self._run.shard or (pooled is not None and pooled <= self._pooled_alpha)
        )
        suspects = sorted(
            self._suspects if weigh else self.fallen, key=lambda s: (s.fell, -s.evidence)
        )
        more = {s.task: s.seeds_wanted() for s in suspects if s.state == "open"}
        if not more and self.fall and not self.worse:
            more = self.fall.seeds_wanted(self.room)
        cells = (cell for task, seeds in more.items() for cell in islice(self._unused(task), seeds))
        return list(islice(cells, self.room))

    def _unused(self, task: int) -> Iterator[tuple[str, int]]:
        cells = ((self.table.tasks[task], seed) for seed in count(self.table.settings.seeds + 1))
        return (cell for cell in cells if cell not in self._used)

    def _net_loss(self, planned: Measured) -> float:
        """Over the whole suite, fresh seeds included, as a share of the range."""
        metric = planned.metric
        seeds = np.bincount(planned.pairs.task).tolist()
        changes = dict(
            zip(planned.by_task[0].tolist(), planned.task_differences.tolist(), strict=True)
        )
        for task, pairs in self._fresh[metric.name].items():
            if task in changes:
                more = [pair.candidate - pair.control for pair in pairs if pair.known]
                changes[task] = fmean([changes[task]] * seeds[task] + more)
        return -metric.sign * fmean(changes.values() or [0]) / metric.span

    def _pooled(self, suspects: Sequence[Suspect]) -> float | None:
        """The p-value of these tasks taken together. A cluster counts once."""
        unit = self.table.unit
        if self.baseline:
            fallen = sorted((s for s in suspects if s.fell), key=lambda s: s.evidence)
            best = {unit[s.task]: s.evidence for s in fallen if s.seeds}
            evidence = (
                joint_evidence(list(best.values()), self._eligible) if len(best) > 1 else None
            )
        else:
            cells = defaultdict(list)
            for suspect in suspects:
                for seed, difference in suspect.differences:
                    cells[unit[suspect.task], seed].append(difference)
            evidence = pooled_evidence(list(map(fmean, cells.values()))) if cells else None
        return None if evidence is None else math.exp(-max(0.0, evidence))

    def _find_suspects(self, alpha: float) -> Iterator[Suspect]:
        """The tasks that moved by two thirds of the pass rate, or of the primary metric's range."""
        moved: dict[int, tuple[bool, Measured]] = {}
        compared = 0
        for measured in map(self._with_unfinished, self._bounded):
            metric, (tasks, _, means) = measured.metric, measured.by_task
            moves, far = metric.sign * measured.task_differences, SUSPECT_MOVE * metric.span
            compared += len(tasks) * bool(moves.any())
            self._eligible += int((np.abs(means - metric.worst) <= metric.span - far).sum())
            for index in np.flatnonzero(np.abs(moves) >= far).tolist():
                moved.setdefault(int(tasks[index]), (bool(moves[index] < 0), measured))
        alike = Counter(fell for fell, _ in moved.values())
        for task, (fell, measured) in sorted(moved.items()):
            # A baseline's trials both pick the suspects and testify against them, so the correction
            # is for every task that a luckier baseline could have made a suspect.
            tests = max(self._eligible, 1) if self.baseline else alike[fell]
            if self._run.shard:  # at least as many as the merged run will have
                tests = max(compared, len(self.table.tasks) + 1) * self._shards
            yield Suspect(
                task,
                measured,
                self._fresh[measured.metric.name].get(task, []),
                fell=fell,
                baseline=self.baseline,
                needed=math.log(tests / alpha),
            )

    def _with_unfinished(self, measured: Measured) -> Measured:
        """A task that the candidate never finishes may be broken, so it has the worst value."""
        pairs, metric = self._pairs, measured.metric
        void = self.table.outcome[pairs.candidate] == VOID
        if not void.any():
            return measured
        never = ~np.isin(pairs.task, pairs.task[~void])
        candidate = np.where(never, metric.worst, metric.values[pairs.candidate])
        return pairs.between(metric.values[pairs.control], candidate, metric)
