"""The tasks that a change does not reach, whose further seeds would only repeat a tie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.table import ERRORED
from pytest_convergence.model.trials import Loader, Trial, TrialKey


class Reach(NamedTuple):
    untouched: frozenset[str] = frozenset()
    # Pairs that shared every call, of tasks that did not on their first seed. Seeds are alike, so
    # about as many go the other way: they differ, of tasks that look untouched.
    strays: int = 0


class Sharing:
    def __init__(self, load: Loader) -> None:
        self._load = load
        self._known: dict[TrialKey, bool] = {}

    def reach(self, contrasts: Sequence[Contrast]) -> Reach:
        """Untouched tasks shared every call with every candidate so far, with one result."""
        untouched: list[frozenset[str]] = []
        strays = 0
        for contrast in contrasts:
            table, pairs, values = contrast.table, contrast.pairs, contrast.primary.values
            alike = values[pairs.control] == values[pairs.candidate]
            lost = np.maximum(table.outcome[pairs.control], table.outcome[pairs.candidate])
            lost = lost >= ERRORED
            alike &= ~lost
            for pair in np.flatnonzero(alike).tolist():
                rows = pairs.control[pair], pairs.candidate[pair]
                alike[pair] = self._shared(*(table.trials[row] for row in rows))
            tasks = np.setdiff1d(pairs.task, pairs.task[~alike])
            untouched.append(frozenset(table.tasks[task] for task in tasks.tolist()))
            reached = pairs.task[~alike & ~lost & (table.seed[pairs.control] == 1)]
            strays = max(strays, int(np.isin(pairs.task[alike], reached).sum()))
        return Reach(frozenset.intersection(*untouched), strays)

    def _shared(self, control: Trial, candidate: Trial) -> bool:
        if candidate.key not in self._known:
            self._known[candidate.key] = _counts_agree(control, candidate) and _same_requests(
                self._load(control), self._load(candidate)
            )
        return self._known[candidate.key]


def _counts_agree(control: Trial, candidate: Trial) -> bool:
    """Which arm sent a call depends on timing, so only their sum is read."""
    one, other = control.call_counts, candidate.call_counts
    return bool(
        one
        and other
        and one.shared + other.shared
        and one.sent + other.sent <= one.sent + one.shared == other.sent + other.shared
        and all(
            getattr(control, field) == getattr(candidate, field)
            for field in ("outcome", "replayed", "behaviour", "tokens")
        )
    )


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
