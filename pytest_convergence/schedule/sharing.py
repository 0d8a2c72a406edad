"""Which pairs shared all their model calls. They have no rerun noise, and need no more seeds."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import ERRORED
from pytest_convergence.model.trials import Loader, Trial, TrialKey
from pytest_convergence.stats import Flags

_ending = attrgetter("outcome", "replayed", "behaviour", "tokens")


class Sharing:
    def __init__(self, load: Loader) -> None:
        self._load = load
        self._known: dict[TrialKey, bool] = {}  # transcripts are on disk, so each is read once

    def shared(self, pairs: Pairs) -> Flags:
        """The pairs in which one set of calls served both arms, with one result."""
        trials, values = pairs.table.trials, pairs.table.metrics[pairs.table.primary].values
        shared: Flags = (values[pairs.control] == values[pairs.candidate]) & ~_lost(pairs)
        rows = zip(pairs.control[shared].tolist(), pairs.candidate[shared].tolist(), strict=True)
        shared[shared.copy()] = [self._same_calls(trials[a], trials[b]) for a, b in rows]
        return shared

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


def untouched_tasks(pairs: Pairs, shared: Flags) -> set[str]:
    """The tasks that have shared every call so far, which the change does not seem to reach."""
    tasks = np.setdiff1d(pairs.task, pairs.task[~shared])
    return {pairs.table.tasks[task] for task in tasks.tolist()}


def count_switches(pairs: Pairs, shared: Flags) -> int:
    """The shared pairs of tasks that did not share their first seed.

    Seeds are alike, so about as many pairs switch the other way: they would have differed, although
    their task looks untouched.
    """
    reached = pairs.task[~shared & ~_lost(pairs) & (pairs.table.seed[pairs.control] == 1)]
    return int(np.isin(pairs.task[shared], reached).sum())


def _lost(pairs: Pairs) -> Flags:
    lost: Flags = pairs.table.outcome >= ERRORED
    return lost[pairs.control] | lost[pairs.candidate]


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
