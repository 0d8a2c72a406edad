"""What was said in a trial, as turns of plain text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_convergence.model.behaviour import without_call_id
from pytest_convergence.model.trials import Message, Trial, tool_name


class Turn(NamedTuple):
    role: str
    text: str


def conversation(trial: Trial, *, judging: bool = False) -> list[Turn]:
    """The recorded messages, or else the arm's calls; with `judging`, the judge's calls.

    A call that carries on from the one before adds only its new turns.
    """
    if trial.messages and not judging:
        return [_turn(message) for message in trial.messages]
    turns: list[Turn] = []
    before: tuple[Message, ...] = ()
    for number, messages in enumerate(_calls(trial, judging=judging), 1):
        carries_on = messages[: len(before)] == before
        new = [_turn(message) for message in messages[len(before) if carries_on else 0 :]]
        if new and not carries_on:
            new[0] = Turn(f"{new[0].role}, starting call {number}", new[0].text)
        turns += new
        before = messages
    return turns


def last_answer(trial: Trial) -> str | None:
    """What stands in for an output that was not recorded."""
    answers = (turn.text for turn in reversed(conversation(trial)) if turn.role == "assistant")
    return next(filter(None, answers), None)


def calls_text(calls: tuple[str | dict[str, Any], ...]) -> str:
    """A line for each tool call."""
    return "\n".join(map(_call_text, calls))


def _calls(trial: Trial, *, judging: bool) -> Iterator[tuple[Message, ...]]:
    messages: tuple[Message, ...] = ()
    for call in trial.transcript or ():
        messages = messages[: call.repeats] + call.messages
        if call.judging == judging:
            yield messages


def _turn(message: Message) -> Turn:
    parts = message.content, calls_text(message.tool_calls)
    return Turn(message.role, "\n".join(filter(None, parts)))


def _call_text(call: str | dict[str, Any]) -> str:
    if isinstance(bare := without_call_id(call), str):
        return bare
    name_key = "tool" if bare.get("tool") else "name"
    rest = {key: value for key, value in bare.items() if key != name_key}
    arguments = rest["arguments"] if rest.keys() == {"arguments"} else rest
    return f"{tool_name(call)} {json.dumps(arguments, ensure_ascii=False, sort_keys=True)}".strip()
