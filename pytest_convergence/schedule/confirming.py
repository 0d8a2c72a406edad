"""Rerun the tasks that look broken, round by round, until each is settled."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_convergence.errors import InputError
from pytest_convergence.gate import levels
from pytest_convergence.gate.confirmation import Confirmer
from pytest_convergence.model.run import Stop
from pytest_convergence.model.trials import Trial, TrialKey
from pytest_convergence.schedule.ledger import Batch, Ledger
from pytest_convergence.schedule.order import trials_of

# Under a stop the gate does not hold it against a run that its confirmation is still to come.
_PENDING = Stop(kind="early", reason="")


def confirmation_batches(ledger: Ledger, skipped: frozenset[str]) -> Iterator[Batch]:
    """A resumed run goes through the same rounds, finding the earlier ones already done."""
    try:
        contrasts = ledger.contrasts(ledger.of_plan(), _PENDING)
    except InputError:
        return  # the gate reports it, once the trials are saved
    contrasts = [
        c for c in contrasts if not (c.candidate in skipped or c.suite_worse or c.problems)
    ]
    fresh: dict[TrialKey, Trial] = {}
    while True:
        wanted: dict[tuple[str, int], list[str]] = {}
        for contrast in contrasts:
            confirmer = Confirmer(
                contrast.shown,
                [t for t in fresh.values() if t.arm in (contrast.control, contrast.candidate)],
                contrast.run,
                alpha=levels.CONFIRMATION / contrast.candidates,
                better=contrast.evidence.better,
            )
            for cell in confirmer.wanted():
                shared = [] if ledger.run.baseline else [contrast.control]
                wanted.setdefault(cell, shared).append(contrast.candidate)
        keys = [
            key
            for (task, seed), arms in wanted.items()
            for key in trials_of([(task, seed, seed)], arms)
        ]
        # The gate will also see fresh trials that an earlier run left and no round asks for.
        keys = keys or [k for k, t in ledger.trials.items() if t.confirmation and k not in fresh]
        if not keys:
            return
        yield Batch(keys, confirmation=True)
        fresh.update((key, ledger.trials[key]) for key in keys)
