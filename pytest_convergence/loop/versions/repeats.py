"""Recognise a change that was already tried: a second try is only a second throw of the dice."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rapidfuzz.distance import Indel

from pytest_convergence.loop.state import Round
from pytest_convergence.loop.versions.repository import Repository

_ALIKE = 0.9
_MOST_COMPARED = 20_000  # words; the time to compare grows with the square
_WORD = "[[:alnum:]_]+|[^[:space:]]"
# A small repair is just what such a round calls for, so only its exact copy is a repeat.
_UNSETTLED = ("unfinished", "conflict")
_REPAIRABLE = ("regressed", "broken")


class Repeats:
    def __init__(self, repository: Repository, base: str) -> None:
        self._repository = repository
        self._base = repository.tree_of(base)
        self._edits: dict[str, list[str]] = {}

    def earlier(self, new: Round, rounds: Sequence[Round]) -> int | None:
        """The round that this one repeats. Round 0 is the commit that the loop began from."""
        if new.tree == self._base:
            return 0
        tried = [each for each in rounds if each.commit and each.outcome not in _UNSETTLED]
        returning = {each.tree for each in tried if each.may_return}
        tried = [each for each in tried if not (each.tree in returning and _unjudged(each))]
        for old in tried:
            if old.tree == new.tree:
                return old.round if old.same_as is None else old.same_as
        for old in tried:
            settled = old.outcome not in (*_REPAIRABLE, "repeat") and old.critic != "REVISE"
            comparable = settled and (old.parent, old.files) == (new.parent, new.files)
            if comparable and _near(self._edit(old), self._edit(new)):
                return old.round
        return None

    def _edit(self, attempt: Round) -> list[str]:
        """The words that were added and removed, and where, with no regard to case or spacing."""
        commit = str(attempt.commit)
        if commit not in self._edits:
            options = ("-U0", "--word-diff=porcelain", f"--word-diff-regex={_WORD}")
            patch = self._repository.patch(commit, *options)
            self._edits[commit] = _changed_words(patch.casefold())
        return self._edits[commit]


def _unjudged(attempt: Round) -> bool:
    return attempt.may_return or attempt.outcome == "repeat"


def _changed_words(patch: str) -> list[str]:
    words: list[str] = []
    line_number, before = None, ""
    for line in patch.split("\n"):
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
    if not old or not new or _figures(old) != _figures(new):
        return False
    if len(old) + len(new) > _MOST_COMPARED:
        return old == new
    return Indel.normalized_similarity(old, new, score_cutoff=_ALIKE) > 0


def _figures(words: list[str]) -> set[str]:
    return {word for word in words if word.lstrip("+-")[:1].isdigit()}
