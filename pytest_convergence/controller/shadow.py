"""What the decisions made in shadow would have saved and missed, had they been followed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_convergence.controller.experience import PastArm
from pytest_convergence.text import counted, dollars, listed


class _Logged(msgspec.Struct):
    mode: str
    skip: list[str]
    after: str


def shadow_record(log: Path, past: Sequence[PastArm]) -> str:
    """A sentence, or none. A decision covers each arm's next run, until a newer one is made."""
    decisions = {}
    with suppress(OSError), log.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, msgspec.DecodeError):
                logged = msgspec.json.decode(line, type=_Logged)
                decisions[logged.after] = {*logged.skip} if logged.mode == "shadow" else set()
    skipped = []
    waiting: set[str] = set()
    for each in past:
        waiting = decisions.pop(each.after, waiting)
        if each.arm in waiting:
            waiting.remove(each.arm)
            skipped.append(each)
    if not skipped:
        return ""
    trials, cost = sum(each.trials for each in skipped), sum(each.cost_usd for each in skipped)
    saved = [counted(trials, "trial") if trials else counted(len(skipped), "run")]
    saved += [dollars(cost)] if cost else []
    winners = [each.arm for each in skipped if each.won]
    missed = counted(len(winners), "win") + f", by {listed([*dict.fromkeys(winners)])}"
    return (
        f"Its decisions in shadow would have saved {' and '.join(saved)}, "
        f"and missed {missed if winners else 'no win'}."
    )
