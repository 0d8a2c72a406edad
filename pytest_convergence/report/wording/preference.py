"""A judge's choices between the arms' outputs."""

from __future__ import annotations

from pytest_convergence.model.result import Finding, Preference, Result
from pytest_convergence.report.wording.base import Wording, words
from pytest_convergence.text import counted


def preference_sentence(found: Preference) -> str:
    text = f"The candidate won {found.wins:,}, lost {found.losses:,} and tied {found.ties:,}."
    return f"{text} {_flips(found.flipped, found.differing)}" if found.flipped else text


@words("judge_by_position")
def _by_position(found: Finding, result: Result) -> Wording:
    return Wording(
        f"{_flips(found.count, found.total)} It chooses by position, not by content.",
        "Not verified: the judge cannot tell the outputs apart",
        "Give the judge clearer criteria, let it answer `tie`, or use a stronger model.",
    )


def _flips(flipped: int, differing: int) -> str:
    return (
        f"The order of the outputs changed the judge's mind in {flipped:,} of "
        f"{counted(differing, 'pair')} that differ."
    )
