"""Conversations as OpenAI, Anthropic, Gemini, Bedrock and LangChain write them, in one form."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Message
from pytest_convergence.model.values import plain, storable

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_ROLES |= {"function": "tool"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")

# A part of a turn says what it is by its `type` or, in Gemini and Bedrock, by its one field.
_CALL_TYPES = ("tool_use", "server_tool_use", "function_call", "tool_call", "custom_tool_call")
_CALL_FIELDS = ("function", "functionCall", "function_call", "toolUse")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
_RESULT_FIELDS = ("functionResponse", "function_response", "toolResult")
_HIDDEN_TYPES = ("reasoning", "thinking", "redacted_thinking")
_HIDDEN_FIELDS = ("reasoningContent", "cachePoint")
_FILE_FIELDS = ("image", "document", "video", "audio", "inlineData", "inline_data")
_ARGUMENTS_DEPTH = 4  # in a list of turns, a turn, its calls and a call


def as_messages(value: Any) -> list[dict[str, Any]]:
    """The fields of each `Message` that a user recorded. Its own result comes back unchanged."""
    turns = map(_recorded_turn, _listed(storable(value)))
    return [msgspec.structs.asdict(message) for turn in turns for message in _messages(turn)]


def conversation(request: dict[str, Any]) -> list[Message]:
    """The system prompt and the turns in the body of a request to a model."""
    turns = _listed(_first(request, "messages", "input", "contents", "prompt"))
    system = _first(request, "system", "instructions", "systemInstruction", "system_instruction")
    if system:
        parts = system.get("parts") if isinstance(system, dict) else system
        turns = [{"role": "system", "content": parts}, *turns]
    return [message for turn in turns for message in _messages(turn)]


def parts_of(turn: dict[str, Any]) -> list[Any]:
    """A turn's text, blocks of content and tool calls."""
    parts = _listed(_first(turn, "content", "parts", "refusal"))
    if calls := _listed(_first(turn, "tool_calls", "function_call")):
        parts = [part for part in parts if not _tool_call(part)]  # LangChain has them in both
        for call in calls:
            fields = call if isinstance(call, dict) else {"name": call}
            parts.append(fields | {"type": "tool_call"})
    return parts


def message_of(role: str, parts: list[Any]) -> Message:
    calls = list(map(_tool_call, parts))
    said = [part for part, call in zip(parts, calls, strict=True) if not call]
    return Message(role=role, content=_text(said), tool_calls=tuple(filter(None, calls)))


def _recorded_turn(turn: Any) -> dict[str, Any]:
    if isinstance(turn, list) and len(turn) == 2:
        turn = {"role": turn[0], "content": turn[1]}
    if isinstance(turn, dict) and "parts" in turn:
        return turn  # Gemini may leave the role out
    if not isinstance(turn, dict) or not isinstance(_first(turn, "role", "type"), str):
        raise InputError(
            "`messages` must be a list of turns, each with a `role` and its `content`. "
            "Record a count of them under another name."
        )
    if not turn.get("role") and turn["type"] in _LANGCHAIN_TYPES:
        return turn | {"role": turn["type"]}
    return turn


def _messages(turn: Any) -> Iterator[Message]:
    """Each tool result in the turn as a message of its own, and then the rest."""
    if not isinstance(turn, dict):
        turn = {"role": "user", "content": turn}
    elif not turn.get("role") and "parts" not in turn:  # a bare item of OpenAI's Responses API
        turn = {"role": "assistant", "content": turn}
    role = str(turn.get("role") or "user")
    role = _ROLES.get(role, role)
    if len(turn) == 2 and isinstance(turn.get("content"), str):  # a shortcut for most turns
        yield Message(role=role, content=turn["content"])
        return
    parts, rest = parts_of(turn), []
    for part in parts:
        if result := _tagged(part, _RESULT_TYPES, _RESULT_FIELDS):
            content = _first(result, "content", "output")
            text = _json(result["response"]) if "response" in result else _text(content)
            yield Message(role="tool", content=text)
        else:
            rest.append(part)
    message = message_of(role, rest)
    if message.content or message.tool_calls or not parts:
        yield message


def _tool_call(part: Any) -> dict[str, Any] | None:
    if not (call := _tagged(part, _CALL_TYPES, _CALL_FIELDS)):
        return None
    arguments = _first(call, "arguments", "args", "input") or {}
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):  # then it is shown as the model wrote it
            arguments = plain(msgspec.json.decode(arguments), _ARGUMENTS_DEPTH)
    return {"name": str(_first(call, "name", "function") or ""), "arguments": arguments}


def _tagged(part: Any, types: tuple[str, ...], fields: tuple[str, ...]) -> dict[str, Any] | None:
    if not isinstance(part, dict):
        return None
    if isinstance(inner := _first(part, *fields), dict):
        return inner
    return part if part.get("type") in types else None


def _text(parts: Any) -> str:
    return "\n".join(filter(None, map(_part_text, _listed(parts))))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return part if isinstance(part, str) else _json(part)
    if _tagged(part, _HIDDEN_TYPES, _HIDDEN_FIELDS) or part.get("thought") is True:
        return ""
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return text
    # An image or a file is only named, since its bytes would tell a reader nothing.
    kind = part.get("type") or next(
        (f for f in _FILE_FIELDS if isinstance(part.get(f), dict)), None
    )
    return f"[{kind}]" if kind else _json(part.get("json", part))


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _first(mapping: dict[str, Any], *names: str) -> Any:
    return next(filter(None, map(mapping.get, names)), None)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
