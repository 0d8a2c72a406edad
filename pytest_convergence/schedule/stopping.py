"""`--early-stop`: end the plan once the rest of it could not plausibly change the decision."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from pytest_convergence.errors import InputError
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.forecast import Forecaster, Population
from pytest_convergence.gate.margin import has_margin
from pytest_convergence.gate.rules import RULES, gates_of
from pytest_convergence.gate.rules.base import SURE, Rule
from pytest_convergence.gate.rules.verified import Verified
from pytest_convergence.model.run import Stop
from pytest_convergence.model.trials import Task
from pytest_convergence.schedule.order import Cell, seed_by_seed
from pytest_convergence.schedule.progress import Batch, Progress
from pytest_convergence.schedule.sharing import Reach, Sharing
from pytest_convergence.text import listed

_FEWEST_BLOCKS = 10  # between two checkpoints
_SHARE_OF_PLAN = 0.03
_SHARE_OF_DONE = 0.1
_MOVED = 0.5  # of a metric's range

_STOPPED = Stop(
    kind="early",
    reason="The run stopped early: the rest was very unlikely to change its decision.",
)


class Stopping:
    """Checkpoints come at fixed points of a fixed order, with nothing running.

    So quick trials are not favoured, and neither `--jobs` nor a resume changes which trials run.
    """

    def __init__(self, tasks: Sequence[Task], progress: Progress) -> None:
        settings, run = progress.settings, progress.run
        self._progress, self._settings = progress, settings
        self._critical, self._blocks = seed_by_seed(
            tasks, settings.seeds, order_seed=run.order_seed, holdout=settings.holdout
        )
        self.cells = [*self._critical, *(cell for block in self._blocks for cell in block)]
        unmatched = set(run.unmatched)
        compared = [task for task in tasks if task.name not in unmatched]
        self._population = Population(compared, settings.holdout)
        self._per_seed = len(self._blocks) // settings.seeds
        self._done = 0  # in blocks
        self._position = 0  # the same, in cells
        self._sharing = Sharing(progress.load)
        self._skipped: list[Cell] = []  # of untouched tasks, among the blocks that are done
        self._failed: list[str] = []
        self._ended = False

    @property
    def failed(self) -> frozenset[str]:
        """The candidates that need no more trials of any kind."""
        return frozenset(self._failed)

    @property
    def stop(self) -> Stop | None:
        held = sum(not trial.confirmation for trial in self._progress.trials.values())
        if held >= (self._progress.run.planned or 0) or not (self._ended or self._failed):
            return None
        if self._ended:
            return _STOPPED
        reason = f"{listed(self._failed)} stopped early, being very unlikely to be promoted."
        return Stop(kind="early", reason=reason)

    def rest(self) -> Iterator[Batch]:
        """What was left out, where live trials have overturned the decision that was foreseen."""
        promoting = self._settings.gate == "promote"
        passing = {c.arm for c in self._progress.contrasts() if _passes(c)}
        foreseen = set(self._progress.run.arms[1:]) - self.failed
        if self.stop and (passing - foreseen or (promoting and foreseen and not passing)):
            self._failed, self._ended = [], False
            yield Batch(self._progress.keys(self.cells, self._progress.arms))

    def batches(self) -> Iterator[Batch]:
        # A margin needs every task at each seed, and held-out results must not steer the run.
        whole = has_margin(self._settings) or self._population.heldout.tasks
        yield from self._in_order(skipping=not whole)
        if self._skipped and not self._ended:
            # The other tasks did not settle it, so the untouched ones take their turns after all.
            yield from self._in_order(skipping=False, after=self._per_seed)

    def _in_order(self, *, skipping: bool, after: int = -1) -> Iterator[Batch]:
        """Go through the checkpoints, `skipping` the later seeds of untouched tasks or not."""
        progress = self._progress
        # A resumed run may hold later trials too. A forecast uses only this prefix of the order.
        prefix = {
            trial.key: trial
            for trial in progress.of_plan()
            if trial.arm not in progress.arms or trial.arm in self._failed
        }
        untouched: set[str] = set()
        self._skipped, self._position = [], 0
        for done in (done for done in self._checkpoints() if done > after):
            end = len(self._critical) + sum(map(len, self._blocks[:done]))
            due = [*self._skipped, *self.cells[self._position : end]]
            self._skipped = [cell for cell in due if cell[0] in untouched]
            self._done, self._position = done, end
            batch = self._batch([cell for cell in due if cell[0] not in untouched], end)
            yield batch
            prefix.update((key, progress.trials[key]) for key in batch.keys)
            if end == len(self.cells) and not self._skipped:
                return
            if self._skipped and done < 2 * self._per_seed:
                continue  # a second seed of the others shows whether one seed tells them apart
            # The gate reports trials that it cannot take, once they are all saved.
            with suppress(InputError):
                contrasts = self._live(progress.contrasts(list(prefix.values())))
                reaches = [self._sharing.reach(contrast.pairs) for contrast in contrasts]
                if skipping and done >= self._per_seed:
                    untouched = set.intersection(*(reach.untouched for reach in reaches))
                yield from self._decide(self._forecasters(contrasts, reaches), len(prefix))
            if self._ended:
                return

    def _checkpoints(self) -> Iterator[int]:
        """After how many blocks. One comes straight after the critical tasks."""
        total, done = len(self._blocks), 0
        if self._critical:
            yield 0
        while done < total:
            step = math.ceil(max(_FEWEST_BLOCKS, _SHARE_OF_PLAN * total, _SHARE_OF_DONE * done))
            goal = self._per_seed if done < self._per_seed else total
            done = goal if done + 1.5 * step > goal else done + step
            yield done

    def _batch(self, cells: Sequence[Cell], end: int) -> Batch:
        """These cells in the arms that still run, after which so many of the plan's are done."""
        arms = [arm for arm in self._progress.arms if arm not in self._failed]
        later = (len(self.cells) - end + len(self._skipped)) * len(arms)
        return Batch(self._progress.keys(cells, arms), later=later)

    def _forecasters(self, contrasts: list[Contrast], reaches: list[Reach]) -> list[Forecaster]:
        blocks, ran = len(self._blocks), 1 - len(self._skipped) / max(self._position, 1)
        later_seeds = (self._done - self._per_seed) / max(blocks - self._per_seed, 1)
        switches = max(reach.switches for reach in reaches) / later_seeds if later_seeds > 0 else 0
        return [
            Forecaster(
                contrast=contrast,
                population=self._population,
                trials_per_arm=len(self.cells),
                done=self._done / blocks * ran,
                shared_pairs=reach.shared_pairs,
                skipped=[cell[:2] for cell in self._skipped],
                switches=switches,
                rivals=len(contrasts) - 1,
            )
            for contrast, reach in zip(contrasts, reaches, strict=True)
        ]

    def _decide(self, forecasters: list[Forecaster], prefix: int) -> Iterator[Batch]:
        """Act on forecasts from a `prefix` of so many trials, where all those in hand agree."""
        promoting = self._settings.gate == "promote"

        @cache
        def in_hand() -> list[Contrast]:
            trials = self._progress.of_plan()
            if len(trials) == prefix:
                return [ahead.contrast for ahead in forecasters]
            return self._progress.contrasts(trials)

        for ahead in forecasters:
            doomed = (rule for rule in RULES if rule.doomed(ahead))
            arm = ahead.contrast.arm
            if any(_fails(c, rule) for rule in doomed for c in in_hand() if c.arm == arm):
                self._failed.append(arm)
        live = [ahead for ahead in forecasters if ahead.contrast.arm not in self._failed]
        if not live or (self._failed and not promoting):
            self._failed += [ahead.contrast.arm for ahead in live]
            self._ended = True
            return

        # One broken task cannot be predicted: each must have run, and any that moved, in full.
        thorough = not promoting or self._settings.confirms
        if (thorough and self._done < self._per_seed) or not all(map(_safe, live)):
            return
        if thorough:
            moved = {name for ahead in live for name in _moved(ahead.contrast)}
            rest = [cell for cell in self.cells[self._position :] if cell[0] in moved]
            yield self._batch(rest, self._position + len(rest))
            in_hand.cache_clear()
        self._ended = all(map(_passes, self._live(in_hand())))

    def _live(self, contrasts: list[Contrast]) -> list[Contrast]:
        return [contrast for contrast in contrasts if contrast.arm not in self._failed]


def _safe(ahead: Forecaster) -> bool:
    return all(each.low >= SURE for rule in RULES for each in rule.forecast(ahead))


def _passes(contrast: Contrast) -> bool:
    """Stored answers are rechecked after the stop."""
    failures = {f.kind for gate in gates_of(contrast) for f in gate.findings if f.fails}
    return failures <= {"not_rechecked"}


def _fails(contrast: Contrast, rule: Rule) -> bool:
    """Whether the gate, as things stand, fails by this rule."""
    if contrast.problems:
        # A problem that more trials might cure would stand in the report in place of the reason.
        return isinstance(rule, Verified)
    return not all(gate.passed for gate in rule.gates(contrast))


def _moved(contrast: Contrast) -> Iterator[str]:
    """Tasks that rose count too: completing only those that fell would tilt the estimates."""
    table, pairs = contrast.table, contrast.pairs
    for metric in (table.metrics["passed"], contrast.primary):
        change = np.abs(metric.values[pairs.candidate] - metric.values[pairs.control])
        # A void pair is no sign that a task still works.
        for task in pairs.task[~(change < _MOVED * metric.span)].tolist():
            yield table.tasks[task]
