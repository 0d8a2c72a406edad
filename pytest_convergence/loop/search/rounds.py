"""Play one round for each worker at once, and keep the winners."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.output.overview import lessons
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.search.attempt import Attempt
from pytest_convergence.loop.search.planning import next_draft
from pytest_convergence.loop.state import kept

_LESSONS_EVERY = 5  # rounds


def play_rounds(slots: Sequence[Slot], evaluation: Evaluation | None) -> None:
    """Raises Ended, once all that was finished is on record, if an attempt ended the loop."""
    workspace, state = slots[0].workspace, slots[0].workspace.state
    workspace.breaches.clear()
    attempts: list[Attempt] = []
    for slot in slots:
        attempts.append(Attempt(slot, evaluation, [each.record.engine for each in attempts]))
    _play(attempts, workspace)

    # A round that the loop's end cut off before it had a change is played again on resuming.
    played = list(attempts)
    while played and played[-1].ended and not played[-1].record.commit:
        played.pop()
    before, beaten = len(state.rounds), state.champion.commit
    state.rounds = [*state.rounds, *(each.record for each in played)]
    winners = [each for each in played if each.winner]
    for place, attempt in enumerate(sorted(winners, key=lambda each: -(each.record.gain or 0))):
        if place:
            attempt.follow(beaten, state.champion)
        if attempt.winner:
            attempt.record.outcome, state.champion, state.draft = "kept", attempt.winner, None
            # Of rounds played at once, the last kept names the version that holds them all.
            state.champion.round = kept(state.rounds)[-1].round
            workspace.save()
    if played and not winners and not played[0].ended:
        state.draft = next_draft(state, played[0].start, played[0].record, played[0].marks)
    if len(state.rounds) // _LESSONS_EVERY > before // _LESSONS_EVERY:
        state.lessons = lessons(state.rounds)
    slots[0].round = len(state.rounds)
    workspace.publish()
    for attempt in attempts:
        if attempt.ended:
            raise attempt.ended


def _play(attempts: Sequence[Attempt], workspace: Workspace) -> None:
    if len(attempts) == 1:  # without a thread, an interrupt reaches it at once
        attempts[0].play()
        return
    workspace.at_once = len(attempts)
    with ThreadPoolExecutor(len(attempts)) as pool:
        try:
            for future in as_completed([pool.submit(each.play) for each in attempts]):
                future.result()
        except BaseException:
            workspace.stopped.set()
            raise
    workspace.at_once = 1
