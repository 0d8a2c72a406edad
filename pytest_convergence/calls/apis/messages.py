"""Every provider's way to write a conversation, read into one form."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from pytest_convergence.model.trials import Message

_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_TURN_FIELDS = ("messages", "input", "contents", "prompt")
_ROLES = {"model": "assistant", "developer": "system", "function": "tool"}
_CALL_TYPES = ("tool_use", "server_tool_use", "function_call", "custom_tool_call")
_CALL_FIELDS = ("function", "functionCall", "function_call", "toolUse")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
_RESULT_FIELDS = ("functionResponse", "function_response", "toolResult")
_UNSHOWN = ("reasoning", "thinking", "redacted_thinking", "reasoningContent", "cachePoint")


def conversation(fields: dict[str, Any]) -> list[Message]:
    messages = []
    if system := _first(fields, _SYSTEM_FIELDS):
        parts = system.get("parts") if isinstance(system, dict) else system
        messages.append(Message(role="system", content=_text(parts)))
    for turn in _listed(_first(fields, _TURN_FIELDS)):
        messages.extend(_messages(turn))
    return messages


def assistant(parts: list[Any]) -> Message:
    """An answer made of text, blocks of content, and tool calls."""
    calls = tuple(call for part in parts if (call := _tool_call(part)))
    said = [part for part in parts if not _tool_call(part)]
    return Message(role="assistant", content=_text(said), tool_calls=calls)


def parts_of(turn: dict[str, Any]) -> list[Any]:
    content = _first(turn, ("content", "parts", "refusal"))
    return [*_listed(content), *_listed(turn.get("tool_calls"))]


def _messages(turn: Any) -> Iterator[Message]:
    if not isinstance(turn, dict):
        yield Message(role="user", content=str(turn))
        return
    if turn.keys() == {"role", "content"} and isinstance(turn["content"], str):  # most turns
        yield Message(role=_ROLES.get(turn["role"], str(turn["role"])), content=turn["content"])
        return
    is_item = "role" not in turn and "parts" not in turn  # the Responses API lists them bare
    role = str(turn.get("role") or ("assistant" if is_item else "user"))
    others = []
    for part in [turn] if is_item else parts_of(turn):
        if (result := _tool_result(part)) is None:
            others.append(part)
        else:
            yield Message(role="tool", content=result)
    message = assistant(others)
    if message.content or message.tool_calls:
        yield msgspec.structs.replace(message, role=_ROLES.get(role, role))


def _tool_call(part: Any) -> dict[str, Any] | None:
    if not isinstance(part, dict):
        return None
    call = part if part.get("type") in _CALL_TYPES else _first(part, _CALL_FIELDS)
    if not isinstance(call, dict):
        return None
    arguments = _first(call, ("arguments", "args", "input")) or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # then it is shown as the model wrote it
            arguments = msgspec.json.decode(arguments)
    return {"name": str(call.get("name") or ""), "arguments": arguments}


def _tool_result(part: Any) -> str | None:
    if not isinstance(part, dict):
        return None
    result = part if part.get("type") in _RESULT_TYPES else _first(part, _RESULT_FIELDS)
    if not isinstance(result, dict):
        return None
    if "response" in result:
        return msgspec.json.encode(result["response"]).decode()
    return _text(_first(result, ("content", "output")))


def _text(parts: Any) -> str:
    return "\n".join(filter(None, map(_part_text, _listed(parts))))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    kind = part.get("type") or next(iter(part), "")
    if kind in _UNSHOWN or part.get("thought"):
        return ""
    if "json" in part:
        return msgspec.json.encode(part["json"]).decode()
    text = part.get("text", part.get("refusal"))
    return f"[{kind}]" if text is None else str(text)  # an image, say, without its data


def _first(mapping: dict[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if value := mapping.get(name):
            return value
    return None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
