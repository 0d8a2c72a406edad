"""A trial as it may be stored: its secrets masked, and then its text cut to size.

Masking comes first, or a cut could split a secret.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from pytest_convergence.model.trials import Message, ModelCall, Trial, has_text, tool_name
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import clip, clip_middle

T = TypeVar("T")

MAX_OUTPUT_CHARS = 20_000
MAX_MESSAGE_CHARS = 2_000
MAX_TOOL_CALLS = 500
MAX_TOOL_CALL_CHARS = 1_000
MAX_TURNS = 200  # of one conversation, and the calls of one trial
MAX_CONVERSATION_CHARS = 200_000
SHORTEST_CAP = MAX_TOOL_CALL_CHARS  # nothing is cut from a trial that is no longer than this
_SHORTEST_TURN = 200


def redacted(trial: Trial, secrets: Secrets) -> Trial:
    if not has_text(trial):
        return trial

    def text(value: str | None, limit: int = MAX_OUTPUT_CHARS) -> str | None:
        return value and clip_middle(secrets.mask(value), limit)

    calls = trial.tool_calls
    return replace(
        trial,
        output=text(trial.output),
        input=text(trial.input),
        expected=text(trial.expected),
        predicted=text(trial.predicted),
        reason=text(trial.reason),
        url=text(trial.url, MAX_MESSAGE_CHARS),
        message=trial.message and clip(secrets.mask(trial.message), MAX_MESSAGE_CHARS),
        tool_calls=calls and tuple(_tool_call(call, secrets) for call in calls[:MAX_TOOL_CALLS]),
        messages=trial.messages and _conversation(trial.messages, secrets),
        transcript=trial.transcript and _transcript(trial.transcript, secrets),
    )


def without_captured_text(trial: Trial) -> Trial:
    """The figures of its model calls stay, and so does all that the eval chose to record."""
    calls = trial.transcript
    return replace(
        trial, transcript=calls and tuple(replace(c, messages=(), repeats=0) for c in calls)
    )


def _tool_call(call: Any, secrets: Secrets) -> Any:
    if isinstance(call, str):
        return clip(secrets.mask(call), MAX_TOOL_CALL_CHARS)
    text = secrets.encode(call).decode()
    if len(text) <= MAX_TOOL_CALL_CHARS:
        return secrets.scrub(call)
    return {"tool": clip(tool_name(call), 100), "clipped": clip(text, MAX_TOOL_CALL_CHARS - 300)}


def _conversation(turns: Sequence[Message], secrets: Secrets) -> tuple[Message, ...]:
    turns = _both_ends(turns)
    limit = _turn_limit(turns)
    return tuple(_turn(turn, secrets, limit) for turn in turns)


def _transcript(calls: Sequence[ModelCall], secrets: Secrets) -> tuple[ModelCall, ...]:
    # A call's turns continue those of the call before, so only the last calls can be left out.
    calls = calls[:MAX_TURNS]
    limit = _turn_limit([turn for call in calls for turn in call.messages])
    return tuple(
        replace(call, messages=tuple(_turn(turn, secrets, limit) for turn in call.messages))
        for call in calls
    )


def _both_ends(items: Sequence[T]) -> Sequence[T]:
    half = MAX_TURNS // 2
    return items if len(items) <= MAX_TURNS else [*items[:half], *items[-half:]]


def _turn_limit(turns: Sequence[Message]) -> int:
    """The longest turns give way, until all fit."""
    limit = MAX_OUTPUT_CHARS
    while limit > _SHORTEST_TURN and (
        sum(min(len(turn.content), limit) for turn in turns) > MAX_CONVERSATION_CHARS
    ):
        limit //= 2
    return limit


def _turn(turn: Message, secrets: Secrets, limit: int) -> Message:
    calls = []
    for call in turn.tool_calls[:MAX_TOOL_CALLS]:
        arguments = secrets.encode(call.get("arguments")).decode()
        if len(arguments) > limit:
            call = {**call, "arguments": clip_middle(arguments, limit)}
        calls.append(secrets.scrub(call))
    content = clip_middle(secrets.mask(turn.content), limit)
    return replace(turn, content=content, tool_calls=tuple(calls))
