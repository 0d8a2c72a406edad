"""Before a round: what it aims at, which engine works on it, and from which version."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from pytest_convergence.controller.strategies import thompson_pick
from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.roles import rubric
from pytest_convergence.loop.running.workspace import Workspace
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


class Start(NamedTuple):
    """The version that a worker is given. It is the champion, or descends from it."""

    kind: Literal["champion", "draft", "archive", "fresh"]
    commit: str
    round: int
    marks: Scorecard | None = None  # where they are known to differ from the champion's


def diagnose(state: State, evaluation: Evaluation | None, turn: int = 0) -> dict[str, Any]:
    """Facts for a brief, with the `focus`. Workers that run at once each take their own `turn`."""
    # A pivot's redirection holds until a change is kept.
    pivot = state.pivot if state.pivot and state.pivot.after >= state.champion.round else None
    diagnosis = evaluation.diagnosis() if evaluation else {"buckets": []}
    ranked = [Focus(each.by, each.name) for each in diagnosis["buckets"]]
    ranked += [Focus("item", name) for name in rubric.having("fail", state.champion.scorecard)]
    ranked = [each for each in ranked if not pivot or each != pivot.set_aside] or ranked
    focus = ranked[turn % len(ranked)] if ranked else None
    if not evaluation:
        return {"focus": focus}
    gathering = pivot and pivot.action == "gather-evidence"
    among, count = (None, _EVIDENCE_MISSES) if gathering else (focus, _SHOWN_MISSES)
    misses = evaluation.examples(among, len(state.rounds) + turn, count)
    return {"focus": focus, "diagnosis": diagnosis, "misses": misses}


def pick_engine(state: State, focus: Focus | None, busy: Collection[str]) -> str:
    """The engine that a pivot names, else one that is mapped to the focus, else any."""
    names = list(state.config.engines)
    if state.pivot and state.pivot.after == len(state.rounds):
        if state.pivot.engine in names:
            return state.pivot.engine
        names = [name for name in names if name != state.pivot.avoid] or names
    aim = focus.name.casefold() if focus else None
    mapped = [
        name
        for name in names
        for pattern in map(str.casefold, state.config.engines[name].buckets)
        if aim and (aim == pattern or fnmatchcase(aim, pattern))
    ]
    idle = [name for name in names if name not in busy]
    rewards: dict[str, list[float]] = {name: [] for name in mapped or idle or names}
    for each in state.rounds[-_RECENT_ROUNDS:]:
        if each.engine in rewards and each.outcome != "unfinished":
            rewards[each.engine].append((each.gain or 1) if each.outcome == "kept" else 0)
    return thompson_pick(rewards, random.Random(f"{state.base}:{len(state.rounds) + len(busy)}"))


def pick_start(workspace: Workspace, turn: int) -> Start:
    """Mostly the champion. One worker carries a draft on, and one in three rounds the archive."""
    state, repository, champion = workspace.state, workspace.repository, workspace.state.champion
    if not turn and _starts_afresh(state):
        message = "Start again from the first version\n"
        commit = repository.commit(repository.tree_of(state.base), message, champion.commit)
        return Start("fresh", commit, 0)
    if not turn and state.draft:
        return Start("draft", state.draft.commit, state.draft.round, state.draft.scorecard)
    if (len(state.rounds) + turn + 1) % _ARCHIVE_EVERY == 0:
        children = Counter(each.parent for each in state.rounds)
        for each in sorted(_archive(state).values(), key=lambda each: children[each.round]):
            lost = each.outcome in ("no-gain", "regressed") and not each.collapsed
            if lost and each.commit and children[each.round] < _MOST_CHILDREN:
                # It is laid over the champion, so that nothing which was kept since is lost.
                merged = repository.replay(f"{each.commit}^", each.commit, champion.commit)
                if merged:
                    return Start("archive", merged, each.round)
    return Start("champion", champion.commit, champion.round)


def round_facts(
    workspace: Workspace, record: Round, start: Start, sign: int
) -> tuple[dict[str, Any], dict[str, str]]:
    """What the worker is told of its round, and the patches of the archive's unkept changes."""
    state, patches, entries = workspace.state, {}, []
    for name, each in _archive(state).items():
        file = None if each.outcome == "kept" else f"round-{each.round}.patch"
        if file:
            patches[file] = workspace.patch(str(each.commit))
        score = sign * each.slices[name]
        entries.append({"slice": name, "round": each.round, "score": score, "patch": file})
    facts = {
        "round": record.round,
        "engine": record.engine,
        "champion": state.champion.round,
        "start": {"kind": start.kind, "round": start.round},
        "archive": entries,
    }
    last = state.rounds[-1] if state.rounds else None
    if last and last.commit and last.outcome != "kept" and last.round != start.round:
        facts["last_patch"] = clip(workspace.patch(last.commit), _PATCH_CHARS)
    return facts, patches


def next_draft(state: State, start: Start, record: Round, marks: Scorecard) -> Draft | None:
    """After a round that kept nothing: the work, if any, that the next one goes on with."""
    draft = state.draft if start.kind == "draft" else None
    turned = start.kind == "fresh" or bool(state.pivot and state.pivot.after == record.round - 1)
    if draft:
        left = draft.rounds_left - 1
    elif turned:
        left = _GRACE_ROUNDS
    else:
        # A rubric item passes or fails, so it cannot show that half of the work is done.
        left = 0 if state.config.eval else state.config.patience
    if left <= 0:
        return None
    may_regress = turned or bool(draft and draft.may_regress)
    carried = ("no-gain", "regressed") if may_regress else ("no-gain",)
    if record.outcome in carried and record.commit and not record.collapsed:
        record.carried = True
        return Draft(record.commit, record.round, left, marks, may_regress)
    return draft and replace(draft, rounds_left=left)


def _archive(state: State) -> dict[str, Round]:
    """For each slice that a change clearly lifted, the round that did best on it."""
    best: dict[str, Round] = {}
    for each in state.rounds:
        for name, score in each.slices.items():
            if name not in best or score > best[name].slices[name]:
                best[name] = each
    return dict(list(best.items())[-_ARCHIVED_SLICES:])


def _starts_afresh(state: State) -> bool:
    """When the supervisor says so, or as a last resort before a second plateau ends the loop."""
    pivot = state.pivot
    if not pivot or not 0 < state.champion.round <= pivot.after:
        return False
    since = state.rounds[pivot.after :]
    if pivot.action == "fresh-start":
        return not since
    late = len(since) >= max(1, state.config.patience - _GRACE_ROUNDS)
    return late and not state.draft and all(each.parent for each in since)
