"""Which pairs shared all their model calls. They have no rerun noise, and need no more seeds."""

from __future__ import annotations

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import ERRORED
from pytest_convergence.model.trials import Loader, Trial, TrialKey

_ending = attrgetter("outcome", "replayed", "behaviour", "tokens")


class Reach(NamedTuple):
    """How far a change reaches, by the pairs in which one set of calls served both arms."""

    shared_pairs: int
    untouched: set[str]  # the tasks that have shared every call so far
    # The shared pairs of tasks that did not share their first seed. Seeds are alike, so about as
    # many switch the other way: they would have differed, although their task looks untouched.
    switches: int


class Sharing:
    def __init__(self, load: Loader) -> None:
        self._load = load
        self._known: dict[TrialKey, bool] = {}  # transcripts are on disk, so each is read once

    def reach(self, pairs: Pairs) -> Reach:
        table, control, candidate = pairs.table, pairs.control, pairs.candidate
        values = table.primary_metric.values
        finished = ~pairs.either(table.outcome >= ERRORED)
        shared = finished & (values[control] == values[candidate])
        rows = zip(control[shared].tolist(), candidate[shared].tolist(), strict=True)
        shared[shared.copy()] = [
            self._same_calls(table.trials[a], table.trials[b]) for a, b in rows
        ]
        if not shared.any():
            return Reach(0, set(), 0)
        reached = pairs.task[finished & ~shared & (table.seed[control] == 1)]
        return Reach(
            int(shared.sum()),
            {table.tasks[task] for task in np.setdiff1d(pairs.task, pairs.task[~shared]).tolist()},
            int(np.isin(pairs.task[shared], reached).sum()),
        )

    def _same_calls(self, control: Trial, candidate: Trial) -> bool:
        one, other = control.call_counts, candidate.call_counts
        if not one or not other:
            return False
        key = candidate.key
        if key not in self._known:
            # Which arm sent a call depends on timing, so only the sums of the counts are read.
            self._known[key] = (
                one.shared + other.shared > 0
                and one.sent + other.sent <= one.sent + one.shared == other.sent + other.shared
                and _ending(control) == _ending(candidate)
                and _same_requests(self._load(control), self._load(candidate))
            )
        return self._known[key]


def _same_requests(control: Trial, candidate: Trial) -> bool:
    """A stored answer counts as shared even where the other arm asked something else."""
    one, other = (
        sorted((call.request or "", call.source == "sent") for call in trial.transcript or ())
        for trial in (control, candidate)
    )
    return len(one) == len(other) and all(
        ours[0] == theirs[0] and not (ours[1] and theirs[1])
        for ours, theirs in zip(one, other, strict=True)
    )
