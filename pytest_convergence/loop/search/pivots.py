"""The change of course that a stalled loop gets."""

from __future__ import annotations

from collections import Counter

from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.roles import rubric
from pytest_convergence.loop.roles.answers import Advice, read_advice
from pytest_convergence.loop.roles.briefing import brief
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.search.planning import diagnose
from pytest_convergence.loop.state import Ended, Pivot
from pytest_convergence.text import clip, quoted

_GUIDANCE_CHARS = 4_000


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
