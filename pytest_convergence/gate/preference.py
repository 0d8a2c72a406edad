"""What a judge made of the pairs of outputs, and whether it chose by their position."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.table import EVEN
from pytest_convergence.model.result import Finding, Preference

_MOST_FLIPPED = 0.5  # of the pairs whose outputs differ


def tally(pairs: Pairs) -> Preference | None:
    table = pairs.table
    if not table.prefers:
        return None
    measured = pairs.measured(table.metrics["preference"])
    values = measured.candidate
    differing = flipped = 0
    for before, after, value in zip(
        measured.pairs.control.tolist(), measured.pairs.candidate.tolist(), values, strict=True
    ):
        control, candidate = table.trials[before], table.trials[after]
        equal = candidate.behaviour is not None and candidate.behaviour == control.behaviour
        differing += bool(not equal or value != EVEN or candidate.preference_flipped)
        flipped += candidate.preference_flipped
    return Preference(
        wins=int((values > EVEN).sum()),
        losses=int((values < EVEN).sum()),
        ties=int((values == EVEN).sum()),
        differing=differing,
        flipped=flipped,
    )


def problems(pairs: Pairs) -> Iterator[Finding]:
    """Such a judge makes every pair a tie, which would pass for "no worse"."""
    found = tally(pairs)
    if found and found.flipped > _MOST_FLIPPED * found.differing:
        yield Finding(kind="judge_by_position", count=found.flipped, total=found.differing)
