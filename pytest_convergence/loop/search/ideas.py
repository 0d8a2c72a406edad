"""Ideas before code: an engine proposes several, the critic ranks them, and the best is built."""

from __future__ import annotations

import random
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, Literal, TypeVar

from rapidfuzz import fuzz, utils

from pytest_convergence.loop.roles import rubric
from pytest_convergence.loop.roles.answers import Finding, Proposal, read_key
from pytest_convergence.loop.roles.briefing import brief
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Ended, Idea, Reverted, Round
from pytest_convergence.text import clip, quoted

T = TypeVar("T")
Winner = Literal["first", "second", "tie"]

_ALIKE = 85  # of 100
_MOST_RANKED = 8
_RETURNING = 2  # of the ideas that wait, so many of the best meet the new ones
_ELO_STEP = 32
_ELO_SCALE = 400


def best_idea(
    slot: Slot, record: Round, commit: str, proposals: Sequence[Proposal], facts: Mapping[str, Any]
) -> Idea:
    """The idea to build, new or from an earlier round. Raises Reverted if none is left."""
    workspace, state = slot.workspace, slot.workspace.state
    with workspace.lock:
        new = _enter(state.ideas, state.rounds, record.engine, proposals)
        older = [each for each in _waiting(state.ideas, record.engine) if each not in new]

    def ask(task: str, key: str, kind: type[list[T]], **shown: list[Any]) -> list[T]:
        (count,) = map(len, shown.values())

        def read(stdout: str) -> list[T]:
            answers = read_key(key, kind, stdout)
            if len(answers) != count:
                raise ValueError(f"`{key}` must have {count} entries")
            return answers

        shared = {name: facts.get(name) for name in ("diagnosis", "focus")}
        shared["lessons"] = state.lessons
        files = brief(workspace, "critic", {"task": task, **shared, **shown})
        try:
            return rubric.answer_of(slot, "critic", commit, files, read, task)
        except ValueError as error:
            raise Ended("NOT_VERIFIED", f"The critic did not judge the ideas: {error}.") from None

    if workspace.config.critic:
        borrowing = record.engine == "cross-domain"
        if borrowed := [each for each in new if borrowing or each.proposal.borrowed_from]:
            shown = [each.proposal for each in borrowed]
            fits = ask("analogies", "fits", list[Finding], analogies=shown)
            for idea, found in zip(borrowed, fits, strict=True):
                if not found.passed:
                    idea.status, idea.objection = "unfit", clip(found.note, 300)
        ranked = [*(each for each in new if each.status == "waiting"), *older[:_RETURNING]]
        if pairs := _pairs(ranked[:_MOST_RANKED], random.Random(record.round)):
            shown_pairs = [{"first": a.proposal, "second": b.proposal} for a, b in pairs]
            winners = ask("ranking", "winners", list[Winner], pairs=shown_pairs)
            with workspace.lock:
                rate(pairs, winners)

    with workspace.lock:
        if waiting := _waiting(state.ideas, record.engine):
            waiting[0].status = "built"
            return waiting[0]
    if unfit := [each for each in new if each.status == "unfit"]:
        raise Reverted("vetoed", f"No idea's analogy fits: {quoted(unfit[0].objection, 200)}.")
    raise Reverted("repeat", "Each of its ideas was already tried.")


def rate(pairs: Sequence[tuple[Idea, Idea]], winners: Sequence[Winner]) -> None:
    """Elo's update, with all the games of one ranking played at once so that order is no matter."""
    changes = []
    for (first, second), winner in zip(pairs, winners, strict=True):
        expected = 1 / (1 + 10 ** ((second.rating - first.rating) / _ELO_SCALE))
        changes.append(_ELO_STEP * ({"first": 1, "tie": 0.5, "second": 0}[winner] - expected))
    for (first, second), change in zip(pairs, changes, strict=True):
        first.rating += change
        second.rating -= change


def _enter(
    ideas: list[Idea], rounds: Sequence[Round], engine: str, proposals: Sequence[Proposal]
) -> list[Idea]:
    """Add the proposals that are new. One that is already waiting keeps its rating."""
    first = len(ideas)
    tried = [each.note for each in rounds if each.commit and each.outcome != "unfinished"]
    for proposal in proposals:
        known = [*tried, *(each.proposal.change for each in ideas)]
        if not any(map(partial(_alike, proposal.change), known)):
            ideas.append(Idea(id=len(ideas) + 1, engine=engine, proposal=proposal))
    return ideas[first:]


def _alike(one: str, other: str) -> bool:
    """Another number makes another experiment, however alike the words are."""
    if re.findall(r"\d+", one) != re.findall(r"\d+", other):
        return False
    words = (sorted(utils.default_process(text).split()) for text in (one, other))
    return fuzz.ratio(*words) >= _ALIKE


def _waiting(ideas: Sequence[Idea], engine: str) -> list[Idea]:
    own = [each for each in ideas if each.status == "waiting" and each.engine == engine]
    return sorted(own, key=lambda each: -each.rating)


def _pairs(ideas: Sequence[Idea], rng: random.Random) -> list[tuple[Idea, Idea]]:
    """Every pair, either way round, so that a critic's liking for the first favours no idea."""
    return [(a, b) if rng.random() < 0.5 else (b, a) for a, b in combinations(ideas, 2)]
