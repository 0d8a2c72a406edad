"""Conversations as OpenAI, Anthropic, Gemini and LangChain give them, in one form."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.values import as_text, storable

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_ROLES |= {"function": "tool"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")
_CALLS = ("tool_use", "server_tool_use", "function_call", "tool_call")
_RESULTS = ("tool_result", "function_call_output")
_UNSHOWN = ("thinking", "redacted_thinking", "reasoning")


def as_messages(value: Any) -> list[dict[str, Any]]:
    """The fields of a `Message` for each turn. Given its own result, it changes nothing."""
    turns = storable(value)
    if isinstance(turns, dict):
        turns = [turns]
    if not isinstance(turns, list):
        raise _unfit()
    return list(map(_message, turns))


def _message(turn: Any) -> dict[str, Any]:
    if isinstance(turn, list) and len(turn) == 2:
        turn = {"role": turn[0], "content": turn[1]}
    if not isinstance(turn, dict):
        raise _unfit()
    role, kind = turn.get("role"), turn.get("type")
    content = turn.get("content") or turn.get("parts") or turn.get("refusal")
    if not role and kind in _LANGCHAIN_TYPES:
        role = kind
    elif not role and kind:  # in OpenAI's Responses, calls and results stand between the turns
        role, content = "assistant", [turn]
    if not isinstance(role, str):
        raise _unfit()
    parts = _listed(content)
    if parts and all(_result_in(part) is not None for part in parts):
        role = "tool"
    calls = _listed(turn.get("tool_calls") or turn.get("function_call"))
    return {
        "role": _ROLES.get(role, role),
        "content": _text(parts),
        "tool_calls": list(map(_call, calls or filter(None, map(_call_in, parts)))),
    }


def _text(content: Any) -> str:
    return "\n".join(filter(None, map(_part_text, _listed(content))))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    if (result := _result_in(part)) is not None:
        return _text(result)
    if _call_in(part) or part.get("type") in _UNSHOWN:
        return ""
    text = part.get("text", part.get("refusal"))
    if isinstance(text, str):
        return text
    # An image or a file is named, since its bytes would tell a reader nothing.
    kind = part.get("type") or ((part.get("inline_data") or part.get("inlineData")) and "file")
    return f"[{kind}]" if kind else as_text(part)


def _call_in(part: Any) -> Any:
    if not isinstance(part, dict):
        return None
    within = part.get("function_call") or part.get("functionCall")
    return part if part.get("type") in _CALLS else within


def _result_in(part: Any) -> Any:
    if not isinstance(part, dict):
        return None
    if part.get("type") in _RESULTS:
        return part.get("content") or part.get("output") or ""
    return part.get("function_response") or part.get("functionResponse")


def _call(call: Any) -> dict[str, Any]:
    if not isinstance(call, dict):
        return {"name": as_text(call), "arguments": None}
    call = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
    if isinstance(arguments, str) and arguments.startswith("{"):
        with suppress(ValueError, RecursionError):
            arguments = storable(json.loads(arguments))
    return {"name": as_text(call.get("name") or call.get("function") or ""), "arguments": arguments}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _unfit() -> InputError:
    return InputError(
        "`messages` must be a list of turns, each with a `role` and its `content`. "
        "Record a count of them under another name."
    )
