"""The change of course that a stalled loop gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from pytest_convergence.loop.judges import Judges
from pytest_convergence.loop.roles import briefing, rubric
from pytest_convergence.loop.roles.answers import Advice, read_advice
from pytest_convergence.loop.search.planning import diagnose
from pytest_convergence.loop.state import Ended, Pivot
from pytest_convergence.text import clip, quoted

# Puts a question to a person. None: there was no answer, because nobody is there.
Ask = Callable[[str], str | None]

_GUIDANCE_CHARS = 4_000


def pivot(judges: Judges, stall: str, ask: Ask | None) -> Pivot:
    """Diagnose, then choose the new course. Raises Ended where there is none."""
    state, config = judges.workspace.state, judges.workspace.config
    if state.pivot_is_spent:
        raise Ended("STUCK", f"{stall} It has already had its pivot.")
    advice = _advice(judges, stall) if config.supervisor else Advice("redirect")
    guidance = clip(advice.guidance, _GUIDANCE_CHARS)
    said = f": {quoted(guidance, 600)}" if guidance else ""
    if advice.action == "stop":
        raise Ended("STUCK", f"{stall} The supervisor says to stop{said}.")
    if advice.action == "ask-user":
        question = f"{stall} The supervisor asks you{said}."
        guidance = (ask and ask(f"{question} Your answer (none stops the loop):")) or ""
        if not guidance:
            raise Ended("STUCK", question)
    elif ask:
        plan = f"{stall} The plan is to {advice.action}{said}."
        answer = ask(f"{plan} Press Enter to go on, type guidance of your own, or type 'stop':")
        if answer is None or answer.lower() == "stop":
            raise Ended("STUCK", f"{stall} The pivot was not approved.")
        guidance = answer or guidance

    if advice.action == "gather-evidence":
        state.champion.scorecard = state.champion.verdict = None
        judges.score_champion()
        if judges.evaluation:
            judges.evaluation.measure_champion(judges.slot, remember=True)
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


def _advice(judges: Judges, stall: str) -> Advice:
    workspace, state = judges.workspace, judges.workspace.state
    facts = {
        "stall": stall,
        "engines": list(workspace.config.engines),
        **briefing.aims(workspace.config, state.champion.scorecard),
        **diagnose(judges).facts,
        **briefing.memory(state),
    }
    judges.show(judges.slot, state.champion.commit)
    brief = briefing.brief("supervisor", judges.instructions["supervisor"], facts)
    try:
        return rubric.answer_of(judges.slot, "supervisor", brief, read_advice)
    except ValueError as error:
        raise Ended("STUCK", f"{stall} The supervisor gave no advice: {error}.") from None
