"""The signs that more rounds of the same will not help. They count from the last pivot."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from pytest_convergence.loop.config import Config
from pytest_convergence.loop.state import Round, State, kept
from pytest_convergence.text import counted, listed, quoted

_ID_OR_TIME = re.compile(r"(?=[\w:.-]*\d)[\w:.-]{4,}\w|\d\.\d+")  # these differ in every call


def stall(state: State) -> str | None:
    """Why the loop is stuck, as a sentence, if it is."""
    since = state.pivot.after if state.pivot else 0
    rounds = [each for each in state.rounds[since:] if each.outcome != "unfinished"]
    champions = {0, *(each.round for each in kept(state.rounds))}
    return next(_stalls(rounds, champions, state.config), None) if rounds else None


def repeated_crash(rounds: Sequence[Round]) -> str | None:
    """An engine that fails twice running in the same way will not mend itself."""
    last: dict[str, str | None] = {}
    for each in rounds:
        error = _ID_OR_TIME.sub("", each.reason) if each.outcome == "crashed" else None
        if error and last.get(each.engine) == error:
            return f"{quoted(each.engine)} crashed twice in the same way. {each.reason}"
        last[each.engine] = error
    return None


def _stalls(rounds: Sequence[Round], champions: set[int], config: Config) -> Iterator[str]:
    patience, workers = config.patience, config.workers
    fruitless = list(takewhile(lambda each: each.outcome != "kept", reversed(rounds)))
    for each in rounds[-workers:]:
        if each.collapsed:
            yield f"Collapse: round {each.round} set off {listed(each.collapsed)}."
    if [each.critic for each in rounds if each.critic][-2:] == ["FAIL", "FAIL"]:
        yield "The critic gave two FAILs running."
    for item, reverts in Counter(name for each in fruitless for name in each.regressed).items():
        if reverts >= 2:
            yield f"Two changes were reverted for breaking {quoted(item)}."

    versions = [each.round if each.same_as is None else each.same_as for each in rounds[-4:]]
    if len(versions) == 4 and versions[:2] == versions[2:] and versions[0] != versions[1]:
        yield "Oscillation: the worker goes back and forth between two changes."
    if sum(each.same_as in champions for each in fruitless) >= 2:
        yield "Oscillation: the worker keeps undoing changes that were kept."

    if len(fruitless) >= patience:
        yield f"Plateau: nothing was kept in {counted(len(fruitless), 'round')}."
    focus, recent = rounds[-1].focus, rounds[-patience:]
    unmoved = [
        r for r in recent if r.focus == focus and not (r.outcome == "kept" and (r.shrank or r.gain))
    ]
    if focus and len(unmoved) >= patience:
        yield f"Plateau: {quoted(focus.name)} did not improve in {counted(patience, 'round')}."
