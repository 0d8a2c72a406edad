"""What commands say back: the last JSON object of the right kind in their standard output."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from pytest_convergence.text import clip

Verdict = Literal["PASS", "REVISE", "FAIL"]
Action = Literal["redirect", "reframe", "gather-evidence", "fresh-start", "ask-user", "stop"]
T = TypeVar("T")

_OPENING = re.compile(r'\{\s*"')
_MOST_OPENINGS = 1_000
_IDEA_CHARS = 1_000


class Finding(Struct, frozen=True):
    passed: bool
    note: str = ""


class Review(Struct, frozen=True):
    verdict: Verdict
    summary: str = ""
    findings: dict[str, Finding] = {}


class Advice(Struct, frozen=True):
    action: Action
    guidance: str = ""
    engine: str | None = None


class Proposal(Struct, frozen=True, omit_defaults=True):
    """An idea, before anything is built."""

    hypothesis: str
    change: str
    mechanism: str = ""
    predicted_effect: str = ""
    borrowed_from: str = ""  # the other field, and what stands for what


def read_key(key: str, kind: type[T], stdout: str) -> T:
    """The value of one key in the answer. Raises ValueError, saying what is amiss."""
    return _converted(_last_with(key, stdout)[key], kind)


def read_proposals(stdout: str) -> list[Proposal]:
    """A predicted effect may be a number. Raises ValueError, saying what is amiss."""
    ideas = read_key("ideas", list[dict[str, Any]], stdout)
    texts = [{k: clip(str(v), _IDEA_CHARS) for k, v in idea.items() if v} for idea in ideas]
    return _converted(texts, list[Proposal])


def read_review(stdout: str) -> Review:
    """Raises ValueError, saying what is amiss."""
    answer = _last_with("verdict", stdout)
    return _converted({**answer, "verdict": str(answer["verdict"]).strip().upper()}, Review)


def read_advice(stdout: str) -> Advice:
    """Raises ValueError, saying what is amiss."""
    answer = _last_with("action", stdout)
    action = re.sub(r"[\s_]+", "-", str(answer["action"]).strip().lower())
    return _converted({**answer, "action": action}, Advice)


def reported_cost(stdout: str) -> float | None:
    """A negative or endless cost is no report: it would win budget back."""
    for answer in reversed(_json_objects(stdout)):
        cost = answer.get("total_cost_usd", answer.get("cost_usd"))
        if isinstance(cost, int | float) and 0 <= cost < 1e9:
            return float(cost)
    return None


def last_words(stdout: str, *, failed: bool = False) -> str:
    """The last line that a command said. Bare JSON counts only as the account of a failure."""
    texts = [a.get("result", a.get("summary")) for a in _json_objects(stdout)]
    text = next((text for text in reversed(texts) if isinstance(text, str)), stdout)
    lines = [line for line in text.splitlines() if line.strip() and not _OPENING.match(line)]
    return lines[-1] if lines else text.strip().rpartition("\n")[2] * failed


def _last_with(key: str, stdout: str) -> dict[str, Any]:
    for answer in _json_objects(stdout)[::-1]:
        if key in answer:
            return answer
        # An agent's own JSON output wraps what the model said.
        if isinstance(said := answer.get("result"), str) and f'"{key}"' in said:
            return _last_with(key, said)
    raise ValueError(f"it printed no JSON object with the key `{key}`")


def _converted(answer: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(answer, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"its answer is malformed: {str(error)[:200]}") from None


def _json_objects(text: str) -> list[dict[str, Any]]:
    """The outermost JSON objects near the end of the text, whatever prose surrounds them."""
    decoder, end = json.JSONDecoder(), 0
    found: list[dict[str, Any]] = []
    for opening in list(_OPENING.finditer(text))[-_MOST_OPENINGS:]:
        if opening.start() >= end:
            with suppress(ValueError, RecursionError):
                value, end = decoder.raw_decode(text, opening.start())
                # JSON's escapes can spell half a character, which no file can hold.
                whole = json.dumps(value, ensure_ascii=False).encode(errors="replace")
                found.append(json.loads(whole, object_hook=_without_nulls))
    return found


def _without_nulls(answer: dict[str, Any]) -> dict[str, Any]:
    """Models write null where they have nothing to say."""
    return {key: value for key, value in answer.items() if value is not None}
