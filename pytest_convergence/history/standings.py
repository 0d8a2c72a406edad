"""Who leads: the line of champions, and the best candidate for each slice."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from pytest_convergence.history.entries import Entry


class Champion(Struct, frozen=True, kw_only=True):
    """The reigning arm, with what it takes to recognise it as a later run's control."""

    arm: str
    params: dict[str, Any]
    commit: str | None
    measure: tuple[str | None, str, str, str]
    score: float | None
    beaten_score: float | None


class Specialist(NamedTuple):
    """The best candidate for one slice. Its run's `entry` has the commit and the arm's params."""

    arm: str
    score: float
    lift: float | None  # its score minus its control's
    entry: Entry


def succession(champion: Champion | None, entry: Entry) -> Champion | None:
    """The champion after this run. It changes only by being beaten, on the whole eval."""
    if entry.promoted not in entry.candidates or entry.promoted is None or entry.subset:
        return champion
    if champion and not _was_control(champion, entry, entry.arms[entry.promoted].score):
        return champion
    return Champion(
        arm=entry.promoted,
        params=entry.arms[entry.promoted].params,
        commit=entry.commit,
        measure=entry.measure,
        score=entry.arms[entry.promoted].score,
        beaten_score=entry.arms[entry.control].score,
    )


def _was_control(champion: Champion, entry: Entry, winning_score: float | None) -> bool:
    control = entry.arms[entry.control]
    if champion.params:
        return control.params == champion.params
    if entry.control in (champion.arm, "champion"):
        return True
    # It may have been a change of code, which the control has by now under its usual name.
    if entry.measure != champion.measure:
        return entry.commit != champion.commit
    high, low = champion.score, champion.beaten_score
    if high is None or low is None or control.score is None or winning_score is None:
        return False
    has_its_gain = abs(control.score - high) < abs(control.score - low)
    return has_its_gain and entry.sign * (winning_score - high) > 0


def champions(entries: Iterable[Entry]) -> list[Entry]:
    """The runs of one eval whose promoted arm became the champion, the oldest first."""
    crowning, champion = [], None
    for entry in entries:
        if (successor := succession(champion, entry)) is not champion:
            crowning.append(entry)
            champion = successor
    return crowning


def latest_whole(entries: Sequence[Entry]) -> Entry | None:
    """The newest run with scores to trust. A selection of tasks stands in only for want of one."""
    sound = [entry for entry in entries if entry.trusted]
    return next(reversed([entry for entry in sound if not entry.subset] or sound), None)


def archive(entries: Sequence[Entry], like: Entry | None = None) -> dict[str, Specialist]:
    """The best candidate for each slice, whether or not it won overall. The earlier wins a tie.

    Only runs with the fingerprint and metric of `like` count; by default, those of the newest.
    """
    like = like or latest_whole(entries)
    best: dict[str, Specialist] = {}
    for entry in entries:
        if like is None or entry.measure != like.measure:
            continue
        control = entry.arms[entry.control].slices
        for name, arm in list(entry.trusted.items())[1:]:
            for key, score in arm.slices.items():
                if key not in best or entry.sign * (score - best[key].score) > 0:
                    lift = score - control[key] if key in control else None
                    best[key] = Specialist(name, score, lift, entry)
    return dict(sorted(best.items()))
