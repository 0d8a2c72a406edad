"""`--early-stop`: end the plan once the rest of it could not plausibly change the decision."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.gate.collapse import signal_gates
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.limits import limit_gates
from pytest_convergence.gate.own_signals import all_signals
from pytest_convergence.gate.table import ERRORED
from pytest_convergence.model.result import Gate, Signal
from pytest_convergence.model.run import Stop
from pytest_convergence.model.trials import Loader, Task, Trial, TrialKey
from pytest_convergence.schedule.ledger import Batch, Ledger
from pytest_convergence.schedule.order import Cell, seed_by_seed, trials_of
from pytest_convergence.schedule.outlook import Outlook, Population
from pytest_convergence.text import listed

if TYPE_CHECKING:
    import pluggy

SURE = 2.6  # standard deviations, to pass or to block
# The chance of a promotion below which a candidate is given up, halfway through the plan. It is
# less near the start, where even a large gain can look poor, and near the end, with little to save.
FUTILE = 0.0625

_FEWEST_BLOCKS = 10  # between two looks
_SHARE_OF_PLAN = 0.03
_SHARE_OF_DONE = 0.1
_MOVED = 0.5  # of a metric's range

_STOPPED = Stop(
    kind="early",
    reason="The run stopped early: the rest was very unlikely to change its decision.",
)


class Stopping:
    """Looks come at fixed points of a fixed order, with nothing running.

    So quick trials are not favoured, and neither `--jobs` nor a resume changes which trials run.
    """

    def __init__(
        self, tasks: Sequence[Task], ledger: Ledger, load: Loader, hooks: pluggy.HookRelay | None
    ) -> None:
        settings, run = ledger.settings, ledger.run
        self._ledger, self._settings, self._load, self._hooks = ledger, settings, load, hooks
        self._critical, self._blocks = seed_by_seed(
            tasks, settings.seeds, order_seed=run.order_seed, holdout=settings.holdout
        )
        self.cells = [*self._critical, *(cell for block in self._blocks for cell in block)]
        unmatched = set(run.baseline.unmatched if run.baseline else ())
        compared = [task for task in tasks if task.name not in unmatched]
        self._population = Population(compared, settings.holdout)
        self._done = 0  # blocks
        self._failed: list[str] = []
        self._ended = False

    @property
    def failed(self) -> frozenset[str]:
        """The candidates that need no more trials of any kind."""
        return frozenset(self._failed)

    @property
    def stop(self) -> Stop | None:
        held = sum(not trial.confirmation for trial in self._ledger.trials.values())
        if held >= (self._ledger.run.planned or 0) or not (self._ended or self._failed):
            return None
        if self._ended:
            return _STOPPED
        reason = f"{listed(self._failed)} stopped early, being very unlikely to be promoted."
        return Stop(kind="early", reason=reason)

    def batches(self) -> Iterator[Batch]:
        ledger = self._ledger
        prefix = [t for t in ledger.of_plan() if t.arm not in ledger.arms]
        position = 0
        for done in self._looks():
            end = position + sum(map(len, self._blocks[self._done : done]))
            end += 0 if position else len(self._critical)
            keys = self._keys(self.cells[position:end])
            position, self._done = end, done
            yield self._batch(keys, position)
            prefix += [ledger.trials[key] for key in keys]
            if position == len(self.cells):
                return
            # The gate reports trials that it cannot take, once they are all saved.
            with suppress(InputError):
                yield from self._look(prefix, position)
            if self._ended:
                return

    def _looks(self) -> Iterator[int]:
        """After how many blocks. One comes straight after the critical tasks."""
        total, done = len(self._blocks), 0
        sweep = total // self._settings.seeds
        if self._critical:
            yield 0
        while done < total:
            step = math.ceil(max(_FEWEST_BLOCKS, _SHARE_OF_PLAN * total, _SHARE_OF_DONE * done))
            goal = sweep if done < sweep else total
            done = goal if done + 1.5 * step > goal else done + step
            yield done

    def _keys(self, cells: Sequence[Cell]) -> list[TrialKey]:
        return trials_of(cells, [arm for arm in self._ledger.arms if arm not in self._failed])

    def _batch(self, keys: list[TrialKey], position: int) -> Batch:
        arms = len(self._ledger.arms) - len(self._failed)
        return Batch(keys, later=(len(self.cells) - position) * arms)

    def _look(self, prefix: list[Trial], position: int) -> Iterator[Batch]:
        """Predict from the prefix, and act only where the gate on all trials in hand agrees."""
        promoting = self._settings.gate == "promote"
        predicted = self._live(self._ledger.contrasts(prefix, _STOPPED))
        outlooks = {c.candidate: Outlook(c, self._population) for c in predicted}
        rivals = len(predicted) - 1
        doomed = {c.candidate: self._doomed(c, outlooks[c.candidate], rivals) for c in predicted}

        def in_hand() -> list[Contrast]:
            trials = self._ledger.of_plan()
            same = len(trials) == len(prefix)
            return self._live(predicted if same else self._ledger.contrasts(trials, _STOPPED))

        if any(doomed.values()):
            self._failed += [c.candidate for c in in_hand() if _fails(c, doomed[c.candidate])]
        live = self._live(predicted)
        if not live or (self._failed and not promoting):
            self._failed += [contrast.candidate for contrast in live]
            self._ended = True
            return

        # One broken task cannot be predicted: each must have run, and any that moved, in full.
        thorough = not promoting or self._settings.confirms
        if thorough and self._done < len(self._blocks) // self._settings.seeds:
            return
        if not all(self._safe(outlooks[contrast.candidate], rivals) for contrast in live):
            return
        if thorough:
            moved = {name for contrast in live for name in _moved(contrast)}
            rest = [cell for cell in self.cells[position:] if cell[0] in moved]
            yield self._batch(self._keys(rest), position + len(rest))
        self._ended = self._all_pass(in_hand())

    def _live(self, contrasts: list[Contrast]) -> list[Contrast]:
        return [contrast for contrast in contrasts if contrast.candidate not in self._failed]

    def _doomed(self, contrast: Contrast, outlook: Outlook, rivals: int) -> set[str]:
        """The kinds of gate that the full run would fail, for certain or nearly so."""
        table, settings = contrast.table, self._settings
        allowed = max(1, settings.max_error_rate * len(self.cells) + 1e-9)
        for arm in (contrast.control, contrast.candidate):
            if (table.outcome[table.rows[arm]] >= ERRORED).sum() > allowed:
                return {"verified"}
        if "critical" in _failed_kinds(limit_gates(table, contrast.candidate)):
            return {"critical"}
        if not self._done:
            return set()
        if settings.gate == "promote":
            done = self._done / len(self._blocks)
            if outlook.promotion(rivals).high < NormalDist().inv_cdf(
                FUTILE * 4 * done * (1 - done)
            ):
                return {"promotion"}
        # Confirmation may clear a fall past `max_drop`, so that one never ends a run.
        return {kind for kind, margin in outlook.margins if margin.high < -SURE} - {"max_drop"}

    def _safe(self, outlook: Outlook, rivals: int) -> bool:
        if self._settings.gate == "promote" and outlook.promotion(rivals).low < SURE:
            return False
        return all(margin.low >= SURE for _, margin in outlook.margins)

    def _all_pass(self, contrasts: list[Contrast]) -> bool:
        if any(_failed_kinds(contrast.gates()) for contrast in contrasts):
            return False
        signals = all_signals(contrasts[0].table, self._load, self._hooks)
        left = 1 - self._done / len(self._blocks)
        for contrast in contrasts:
            own, control = signals[contrast.candidate], signals[contrast.control]
            feared = {name: _at_its_worst(signal, left) for name, signal in own.items()}
            for each in (own, feared):
                if _failed_kinds(signal_gates(contrast.candidate, each, control, self._settings)):
                    return False
        return True


def _fails(contrast: Contrast, kinds: set[str]) -> bool:
    """Whether the gate, as things stand, fails for one of these reasons."""
    if not kinds or contrast.problems:
        # A problem that more trials might cure would stand in the report in place of the reason.
        return "verified" in kinds
    if kinds == {"promotion"} and not contrast.evidence.better:
        return True
    return not kinds.isdisjoint(_failed_kinds(contrast.gates()))


def _failed_kinds(gates: Iterable[Gate]) -> set[str]:
    return {gate.name.partition("[")[0] for gate in gates if not gate.passed}


def _moved(contrast: Contrast) -> Iterator[str]:
    """Tasks that rose count too: completing only those that fell would tilt the estimates."""
    table, pairs = contrast.table, contrast.pairs
    for metric in (table.metrics["passed"], contrast.primary):
        change = np.abs(metric.values[pairs.candidate] - metric.values[pairs.control])
        # A void pair is no sign that a task still works.
        for task in pairs.task[~(change < _MOVED * metric.span)].tolist():
            yield table.tasks[task]


def _at_its_worst(signal: Signal, left: float) -> Signal:
    """A healthy signal that is near its threshold, as if it had just fired."""
    if signal.status != "ok" or signal.value is None or signal.threshold is None:
        return signal
    # No signal's relative error is much above that of a count of its values.
    reach = SURE * abs(signal.threshold) * math.sqrt(left / max(signal.n, 1) / 2)
    near = abs(signal.value - signal.threshold) <= reach
    return replace(signal, status="warn") if near else signal
