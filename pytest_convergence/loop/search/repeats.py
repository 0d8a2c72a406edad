"""Recognise a change that was already tried: a second try would only draw new noise."""

from __future__ import annotations

import re
from functools import lru_cache

from rapidfuzz.distance import Indel

from pytest_convergence.loop.state import Round, State
from pytest_convergence.loop.versions.repository import Repository

_ALIKE = 0.9
_MOST_COMPARED = 20_000  # words; the time to compare grows with the square
_BY_WORD = ("-U0", "--word-diff=porcelain", "--word-diff-regex=[[:alnum:]_]+|[^[:space:]]")


def repeated_round(repository: Repository, state: State, new: Round) -> int | None:
    """The round that this one repeats. Round 0 is the commit that the loop began from."""
    if new.tree == repository.tree_of(state.base):
        return 0
    tried = [r for r in state.rounds if r.commit and r.outcome not in ("unfinished", "conflict")]
    returning = {r.tree for r in tried if r.may_return}
    tried = [r for r in tried if not r.may_return]
    tried = [r for r in tried if r.outcome != "repeat" or r.tree not in returning]
    for old in tried:
        if old.tree == new.tree:
            return old.round if old.same_as is None else old.same_as
    for old in tried:
        # A small repair is just what such a round calls for, so only its exact copy is a repeat.
        repairable = old.outcome in ("regressed", "broken", "repeat") or old.critic == "REVISE"
        comparable = not repairable and (old.parent, old.files) == (new.parent, new.files)
        if comparable and _near(*(_changed_words(repository, r.commit) for r in (old, new))):
            return old.round
    return None


@lru_cache(256)
def _changed_words(repository: Repository, commit: str) -> list[str]:
    """The words that were added and removed, and where, with no regard to case or spacing."""
    patch = repository.patch(f"{commit}^", commit, *_BY_WORD).decode(errors="replace")
    words: list[str] = []
    line_number, before = None, ""
    for line in patch.casefold().split("\n"):
        if line.startswith("diff --git"):
            line_number = None
        elif hunk := re.match(r"@@ -(\d+)", line):
            line_number, before = hunk[1], ""
        elif line_number and line.startswith(" "):
            before = "".join(re.findall(r"\w+", line)[-1:])
        elif line_number and line.startswith(("+", "-")):
            words.append(f"{line_number} {before}")
            words += [line[0] + word for word in re.findall(r"\w+|\S", line[1:])]
    return words


def _near(old: list[str], new: list[str]) -> bool:
    """Another number or another place makes another experiment, however alike the rest is."""
    figures = [{w for w in words if w.lstrip("+-")[:1].isdigit()} for words in (old, new)]
    if not old or not new or figures[0] != figures[1]:
        return False
    if len(old) + len(new) > _MOST_COMPARED:
        return old == new
    return Indel.normalized_similarity(old, new, score_cutoff=_ALIKE) > 0
