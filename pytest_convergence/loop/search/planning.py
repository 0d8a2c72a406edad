"""Before a round: what it aims at, which engine works on it, and from which version."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from pytest_convergence.controller.strategies import thompson_pick
from pytest_convergence.loop.config import Config
from pytest_convergence.loop.judges import Judges
from pytest_convergence.loop.roles import briefing, rubric
from pytest_convergence.loop.state import Draft, Focus, Round, Scorecard, State
from pytest_convergence.text import clip

_RECENT_ROUNDS = 15
_SHOWN_MISSES = 5
_EVIDENCE_MISSES = 40  # after a pivot that asks for evidence
_PATCH_CHARS = 6_000
_ARCHIVED_SLICES = 10
_ARCHIVE_EVERY = 3  # rounds
_MOST_CHILDREN = 2  # of one change in the archive
_GRACE_ROUNDS = 2  # that a change of course gets, after its first, to catch up


class Diagnosis(NamedTuple):
    focus: Focus | None
    facts: dict[str, Any]


class Start(NamedTuple):
    """The version that a worker is given. It is the champion, or descends from it."""

    kind: Literal["champion", "draft", "archive", "fresh"]
    commit: str
    round: int


def diagnose(judges: Judges, turn: int = 0) -> Diagnosis:
    """From the visible tasks and the rubric. Workers that run at once each take their own `turn`.

    A pivot's redirection holds until a change is kept.
    """
    state, evaluation = judges.workspace.state, judges.evaluation
    pivot = state.pivot if state.pivot and state.pivot.after >= state.champion.round else None
    ranked, facts = evaluation.findings() if evaluation else ([], {})
    ranked += [Focus("item", name) for name in rubric.having("fail", state.champion.scorecard)]
    ranked = [each for each in ranked if not pivot or each != pivot.set_aside] or ranked
    focus = ranked[turn % len(ranked)] if ranked else None
    if evaluation:
        seed = len(state.rounds) + turn
        if pivot and pivot.action == "gather-evidence":
            facts["misses"] = evaluation.examples(None, seed, _EVIDENCE_MISSES)
        else:
            facts["misses"] = evaluation.examples(focus, seed, _SHOWN_MISSES)
    return Diagnosis(focus, {**facts, "focus": focus})


def pick_start(judges: Judges, turn: int) -> Start:
    """Mostly the champion. One worker carries a draft on, and one in three rounds the archive."""
    state, repository = judges.workspace.state, judges.workspace.repository
    champion = state.champion
    if not turn and _starts_afresh(state, judges.workspace.config):
        message = "Start again from the first version\n"
        commit = repository.commit(repository.tree_of(state.base), message, champion.commit)
        return Start("fresh", commit, 0)
    if not turn and state.draft:
        return Start("draft", state.draft.commit, state.draft.round)
    if (len(state.rounds) + turn + 1) % _ARCHIVE_EVERY == 0:
        children = Counter(each.parent for each in state.rounds)
        losers = [
            each for each in archive(state).values() if each.outcome in ("no-gain", "regressed")
        ]
        for each in sorted(losers, key=lambda each: children[each.round]):
            # It is laid over the champion, so that nothing which was kept since is lost.
            usable = children[each.round] < _MOST_CHILDREN and not each.collapsed
            if usable and (merged := repository.cherry_pick(str(each.commit), champion.commit)):
                return Start("archive", merged, each.round)
    return Start("champion", champion.commit, champion.round)


def next_draft(state: State, start: Start, record: Round, marks: Scorecard) -> Draft | None:
    """After a round that kept nothing: the work, if any, that the next one goes on with."""
    draft = state.draft if start.kind == "draft" else None
    turned = state.pivot is not None and state.pivot.after == record.round - 1
    if draft:
        left = draft.rounds_left - 1
    elif turned or start.kind == "fresh":
        left = _GRACE_ROUNDS
    else:
        # A rubric item passes or fails, so it cannot show that half of the work is done.
        left = state.config.patience * (not state.config.eval)
    if left <= 0:
        return None
    forgiven = turned or start.kind == "fresh" or (draft is not None and draft.may_regress)
    carried = ("no-gain", "regressed") if forgiven else ("no-gain",)
    if record.outcome in carried and record.commit and not record.collapsed:
        record.carried = True
        return Draft(
            commit=record.commit,
            round=record.round,
            rounds_left=left,
            scorecard=marks,
            may_regress=forgiven,
        )
    return draft and replace(draft, rounds_left=left)


def archive(state: State) -> dict[str, Round]:
    """For each slice that a change clearly lifted, the round that did best on it."""
    best: dict[str, Round] = {}
    for each in state.rounds:
        for name, score in each.slices.items():
            if name not in best or score > best[name].slices[name]:
                best[name] = each
    return dict(list(best.items())[-_ARCHIVED_SLICES:])


def worker_facts(
    judges: Judges, record: Round, start: Start, diagnosis: Diagnosis
) -> tuple[dict[str, Any], dict[str, str]]:
    """What the worker is told, and the patches of the archive's changes that were not kept."""
    workspace, state = judges.workspace, judges.workspace.state
    patches, entries = {}, []
    for name, each in archive(state).items():
        file = None if each.outcome == "kept" else f"round-{each.round}.patch"
        if file and file not in patches:
            patches[file] = workspace.patch(str(each.commit))
        score = judges.evaluation.sign * each.slices[name] if judges.evaluation else 0
        entries.append({"slice": name, "round": each.round, "score": score, "patch": file})
    drafted = state.draft.scorecard if state.draft and start.kind == "draft" else None
    facts = {
        "round": record.round,
        "engine": record.engine,
        "champion": state.champion.round,
        "start": {"kind": start.kind, "round": start.round},
        **briefing.aims(workspace.config, {**(state.champion.scorecard or {}), **(drafted or {})}),
        "protected": judges.protected,
        **diagnosis.facts,
        **briefing.memory(state),
        "archive": entries,
    }
    last = state.rounds[-1] if state.rounds else None
    if last and last.commit and last.outcome != "kept" and last.round != start.round:
        facts["last_patch"] = clip(workspace.patch(last.commit), _PATCH_CHARS)
    return facts, patches


def pick_engine(config: Config, state: State, focus: Focus | None, busy: Collection[str]) -> str:
    """The engine that a pivot names, else one that is mapped to the focus, else any."""
    names = list(config.engines)
    if state.pivot and state.pivot.after == len(state.rounds):
        if state.pivot.engine in names:
            return state.pivot.engine
        names = [name for name in names if name != state.pivot.avoid] or names
    aim = focus.name.casefold() if focus else None
    mapped = [
        name
        for name in names
        for pattern in map(str.casefold, config.engines[name].buckets)
        if aim and (aim == pattern or fnmatchcase(aim, pattern))
    ]
    idle = [name for name in names if name not in busy]
    rewards: dict[str, list[float]] = {name: [] for name in mapped or idle or names}
    for each in state.rounds[-_RECENT_ROUNDS:]:
        if each.engine in rewards and each.outcome != "unfinished":
            rewards[each.engine].append((each.gain or 1) if each.outcome == "kept" else 0)
    return thompson_pick(rewards, random.Random(f"{state.base}:{len(state.rounds) + len(busy)}"))


def _starts_afresh(state: State, config: Config) -> bool:
    """When the supervisor says so, or as a last resort before a second plateau ends the loop."""
    pivot = state.pivot
    if not pivot or not 0 < state.champion.round <= pivot.after:
        return False
    since = len(state.rounds) - pivot.after
    if pivot.action == "fresh-start":
        return since == 0
    late = since >= max(1, config.patience - _GRACE_ROUNDS)
    return late and not state.draft and all(each.parent for each in state.rounds[pivot.after :])
