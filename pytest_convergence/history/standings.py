"""Who leads: the line of champions, and the best candidate for each slice.

A champion is given by the run that crowned it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pytest_convergence.history.entries import Entry


def crowns(entry: Entry, champion: Entry | None) -> bool:
    """Whether the run makes a new champion. The old one must be beaten, on the whole eval."""
    if entry.promoted not in entry.candidates or entry.subset:
        return False
    if entry.rival and not entry.rival.beaten:
        return False
    if champion is None or (entry.rival and entry.rival.run == champion.run):
        return True
    if params := winning_params(champion):
        return entry.control_arm.params == params
    if entry.control in (champion.promoted, "champion"):
        return True
    # It was a change of code, which the control may have by now under its usual name.
    if entry.measure != champion.measure:
        return entry.commit != champion.commit
    high, low = champion.winner.score, champion.control_arm.score
    control, winner = entry.control_arm.score, entry.winner.score
    if high is None or low is None or control is None or winner is None:
        return False
    return abs(control - high) < abs(control - low) and entry.sign * (winner - high) > 0


def winning_params(champion: Entry) -> dict[str, Any]:
    """The params that identify a champion. There are none if the arm that it beat had the same."""
    params = champion.winner.params
    return {} if params == champion.control_arm.params else params


def champions(entries: Iterable[Entry]) -> list[Entry]:
    """The champions of one eval, the oldest first."""
    line: list[Entry] = []
    for entry in entries:
        if crowns(entry, line[-1] if line else None):
            line.append(entry)
    return line


def latest_whole(entries: Sequence[Entry]) -> Entry | None:
    """The newest run with scores to trust. A selection of tasks stands in only for want of one."""
    sound = [entry for entry in entries if entry.has_scores]
    return next(reversed([entry for entry in sound if not entry.subset] or sound), None)


class Specialist(NamedTuple):
    arm: str
    score: float
    lift: float | None  # its score minus its control's
    entry: Entry


def archive(entries: Sequence[Entry]) -> dict[str, Specialist]:
    """The best candidate for each slice, whether or not it won overall.

    Only runs that compare with the newest count, and the earlier wins a tie.
    """
    latest = latest_whole(entries)
    best: dict[str, Specialist] = {}
    for entry in (each for each in entries if latest and each.measure == latest.measure):
        for name, arm in entry.trusted.items():
            lifts = entry.lifts(arm)
            for key, score in arm.slices.items():
                if key not in best or entry.sign * (score - best[key].score) > 0:
                    best[key] = Specialist(name, score, lifts.get(key), entry)
    return dict(sorted(best.items()))
