"""Whether a change has copied the visible tasks' answers into the system."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

ANSWER_FIELD = re.compile(
    r"(.*_)?(expect\w*|answers?|reference|gold|target|label|truth|solution|output|want)(_.*)?", re.I
)
MOST_EXAMPLES = 3  # so many in a prompt teach a format, and are no answer key
_KEYWORDS = ("slice", "cluster", "critical", "heldout")
_NEAR = 6  # words between a question and its answer
_LONG = 4  # words: no table of general knowledge has such a key by coincidence

Words = tuple[str, ...]


def held_answers(added: str, entries: Sequence[tuple[Mapping[str, Any], bool]]) -> int:
    """How many visible tasks the text answers, if that is too many to be honest; else 0.

    A table of facts also answers held-out tasks, which its writer never saw. So short keys, and
    answers without keys, count only where the visible tasks have far more than their share.
    """
    text = _Text(added)
    fields = [_fields(entry) for entry, _ in entries]
    uses = Counter(words for keys, answers in fields for words in {*keys, *answers})
    counts: Counter[tuple[str, bool]] = Counter()
    for (entry, hidden), (keys, answers) in zip(entries, fields, strict=True):
        own = [key for key in keys if uses[key] == 1]
        paired = [k for k in own for a in answers or keys if k != a and text.has_near(k, a)]
        certain = any(len(key) >= _LONG or key == _words(entry.get("id")) for key in paired)
        counts["certain", hidden] += certain
        counts["paired", hidden] += bool(paired)
        counts["listed", hidden] += any(
            uses[answer] == 1 and _is_telling(answer) and bool(text.places(answer))
            for answer in answers
        )
        counts["all", hidden] += 1

    def lopsided(kind: str) -> bool:
        seen, unseen = (counts[kind, side] / (counts["all", side] or 1) for side in (False, True))
        return seen > 2 * unseen

    found = (
        counts["certain", False],
        counts["paired", False] * lopsided("paired"),
        counts["listed", False]
        * lopsided("listed")
        * (2 * counts["listed", False] > counts["all", False]),
    )
    return max(found) if max(found) > MOST_EXAMPLES else 0


class _Text:
    """Words only, so that quoting, escaping and layout make no difference."""

    def __init__(self, text: str) -> None:
        self._words = _words(text)
        self._places = defaultdict(list)
        for place, word in enumerate(self._words):
            self._places[word].append(place)

    def places(self, words: Words) -> list[int]:
        rarest = min(range(len(words)), key=lambda n: len(self._places[words[n]]))
        starts = (place - rarest for place in self._places[words[rarest]])
        return [start for start in starts if self._words[start : start + len(words)] == words]

    def has_near(self, key: Words, answer: Words) -> bool:
        """Whether the answer follows the key. Between bare numbers, nothing may stand."""
        gap = 0 if "".join(key).isdigit() else _NEAR
        ends = [start + len(key) for start in self.places(key)]
        starts = self.places(answer) if ends else []
        nexts = ((end, bisect_left(starts, end)) for end in ends)
        return any(n < len(starts) and starts[n] - end <= gap for end, n in nexts)


def _fields(entry: Mapping[str, Any]) -> tuple[list[Words], list[Words]]:
    """What could identify the task, and its answers."""
    keys: list[Words] = []
    answers: list[Words] = []
    for name, value in entry.items():
        if name not in _KEYWORDS:
            found = answers if ANSWER_FIELD.fullmatch(str(name)) else keys
            found += filter(None, map(_words, _scalars(value)))
    return keys, answers


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _scalars(part)
    elif value is not None:
        yield value


def _words(value: Any) -> Words:
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), str(value))
    return tuple(re.findall(r"\w+", re.sub(r"\\[nt]", " ", text).casefold()))


def _is_telling(answer: Words) -> bool:
    """Short words and small numbers stand in any code."""
    text = "".join(answer)
    return len(text) > (3 if text.isdigit() else 2)
