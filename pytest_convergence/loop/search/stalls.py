"""The signs that more rounds of the same will not help, and the change of course that follows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from pytest_convergence.loop.config import Config
from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.roles import rubric
from pytest_convergence.loop.roles.answers import Advice, read_advice
from pytest_convergence.loop.roles.briefing import brief
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.search.planning import diagnose
from pytest_convergence.loop.state import Ended, Pivot, Round, State, kept
from pytest_convergence.text import clip, counted, listed, quoted

_ID_OR_TIME = re.compile(r"(?=[\w:.-]*\d)[\w:.-]{4,}\w|\d\.\d+")  # these differ in every call
_GUIDANCE_CHARS = 4_000


def stall(state: State) -> str | None:
    """Why the loop is stuck, as a sentence, if it is. Only rounds since the last pivot count."""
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


def pivot(slot: Slot, evaluation: Evaluation | None, stall: str, *, approve: bool) -> Pivot:
    """Diagnose, then choose the new course. Raises Ended where there is none."""
    workspace, state, config = slot.workspace, slot.workspace.state, slot.workspace.config

    def stuck(why: str) -> Ended:
        state.stuck = f"{stall} {why}"
        return Ended("STUCK", state.stuck)

    if state.pivot_is_spent:
        raise stuck("It has already had its pivot.")
    advice, champion = Advice("redirect"), state.champion
    if config.supervisor:
        facts = {"stall": stall, "engines": list(config.engines), **diagnose(state, evaluation)}
        files = brief(workspace, "supervisor", facts)
        try:
            advice = rubric.answer_of(slot, "supervisor", champion.commit, files, read_advice)
        except ValueError as error:
            raise stuck(f"The supervisor gave no advice: {error}.") from None
    guidance = clip(advice.guidance, _GUIDANCE_CHARS)
    said = f": {quoted(guidance, 600)}" if guidance else ""
    if advice.action == "stop":
        raise stuck(f"The supervisor says to stop{said}.")
    if advice.action == "ask-user":
        question = f"The supervisor asks you{said}."
        prompt = f"{stall} {question} Your answer (none stops the loop):"
        if not (answer := workspace.ask(prompt) if approve else None):
            raise stuck(question)
        guidance = answer
    elif approve:
        choices = "Press Enter to go on, type guidance of your own, or type 'stop':"
        answer = workspace.ask(f"{stall} The plan is to {advice.action}{said}. {choices}")
        if answer is None or answer.lower() == "stop":
            raise stuck("The pivot was not approved.")
        guidance = answer or guidance

    if advice.action == "gather-evidence":
        champion.scorecard = champion.verdict = None
        rubric.score_champion(slot)
        if evaluation:
            evaluation.measure_champion(slot, remember=True)
    redirect = advice.action == "redirect"
    used = Counter(each.engine for each in state.rounds[-config.patience :])
    return Pivot(
        after=len(state.rounds),
        stall=stall,
        action=advice.action,
        guidance=guidance,
        engine=advice.engine if advice.engine in config.engines else None,
        avoid=used.most_common(1)[0][0] if redirect else None,
        set_aside=state.rounds[-1].focus if redirect else None,
    )
