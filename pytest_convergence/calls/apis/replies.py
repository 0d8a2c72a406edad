"""Putting an answer together. Each function takes one event; a whole answer is a single event."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pytest_convergence.calls.apis.events import DONE
from pytest_convergence.model.messages import message_of, parts_of
from pytest_convergence.model.trials import Message


@dataclass
class Reply:
    to_the_end: bool  # the body was read until the server ended it
    ended: bool = False  # the answer itself says that it is whole
    error: bool = False
    model: str | None = None
    usage: dict[str, Any] | None = None  # under its key in a whole answer
    parts: list[Any] = field(default_factory=list)
    text: list[Any] = field(default_factory=list)
    calls: dict[Any, tuple[str, list[Any]]] = field(default_factory=dict)  # streamed, by index

    @property
    def complete(self) -> bool:
        return self.ended and not self.error

    @property
    def message(self) -> Message:
        calls = [
            {"type": "tool_call", "name": name, "arguments": _joined(arguments)}
            for name, arguments in self.calls.values()
        ]
        return message_of("assistant", [_joined(self.text), *self.parts, *calls])

    def add_to_call(self, index: Any, name: str | None, arguments: Any) -> None:
        """A stream gives a tool call's name once, and its arguments in pieces."""
        known_name, pieces = self.calls.get(index, ("", []))
        pieces.append(arguments)
        self.calls[index] = name or known_name, pieces

    def note(self, event: dict[str, Any], usage: str = "usage", model: str = "model") -> None:
        """Take the event's model and its counts of tokens, which replace earlier ones."""
        if isinstance(name := event.get(model), str):
            self.model = name or self.model
        if counts := event.get(usage):
            known = {name: count for name, count in counts.items() if count is not None}
            self.usage = {usage: (self.usage or {}).get(usage, {}) | known}


def _joined(pieces: list[Any]) -> str:
    return "".join(str(piece) for piece in pieces if piece)


def whole(reply: Reply, event: dict[str, Any]) -> None:
    reply.note(event)
    reply.note(event, usage="usageMetadata")
    reply.ended = True


def openai_chat(reply: Reply, event: dict[str, Any]) -> None:
    reply.note(event)
    reply.note(event.get("x_groq") or {})
    reply.ended |= event is DONE
    for choice in event.get("choices") or ():
        reply.error |= choice.get("finish_reason") == "error"
        # The usage follows the last choice, and some servers send no [DONE].
        reply.ended |= "message" in choice or (
            reply.to_the_end and bool(choice.get("finish_reason"))
        )
        if choice.get("index"):
            continue  # of several samples, the first is shown
        delta = choice.get("delta") or {}
        reply.parts += parts_of(choice.get("message") or {})
        reply.text += delta.get("content"), delta.get("refusal"), choice.get("text")
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            reply.add_to_call(call.get("index"), function.get("name"), function.get("arguments"))


def openai_responses(reply: Reply, event: dict[str, Any]) -> None:
    if event.get("type") == "response.output_text.delta":
        reply.text.append(event["delta"])
    response = event.get("response") or event
    reply.note(response)
    status = response.get("status")
    reply.error |= status in ("failed", "cancelled")
    last = event.get("type") in ("response.completed", "response.incomplete")
    if last or ("output" in event and status in (None, "completed", "incomplete")):
        reply.ended = True
        if output := response.get("output"):
            reply.text.clear()
            for item in output:
                reply.parts += parts_of(item) if item.get("type") == "message" else [item]


def anthropic(reply: Reply, event: dict[str, Any]) -> None:
    reply.note(event.get("message") or event)
    reply.parts += parts_of(event)
    reply.ended |= event.get("type") == "message_stop" or "content" in event
    block, delta = event.get("content_block") or {}, event.get("delta") or {}
    reply.text += block.get("text"), delta.get("text")
    if "name" in block or "partial_json" in delta:
        reply.add_to_call(event.get("index"), block.get("name"), delta.get("partial_json"))


def gemini(reply: Reply, event: dict[str, Any]) -> None:
    reply.note(event, usage="usageMetadata", model="modelVersion")
    reply.ended |= bool((event.get("promptFeedback") or {}).get("blockReason"))
    for candidate in (event.get("candidates") or ())[:1]:
        reply.ended |= reply.to_the_end and bool(candidate.get("finishReason"))
        for part in parts_of(candidate.get("content") or {}):
            if "text" not in part:
                reply.parts.append(part)
            elif not part.get("thought"):
                reply.text.append(part["text"])


def bedrock(reply: Reply, event: dict[str, Any]) -> None:
    reply.note(event.get("metadata") or event)
    reply.ended |= "metadata" in event or "output" in event
    reply.parts += parts_of(event.get("output", {}).get("message", {}))
    block = event.get("contentBlockStart") or event.get("contentBlockDelta") or {}
    piece = block.get("start") or block.get("delta") or {}
    reply.text.append(piece.get("text"))
    if call := piece.get("toolUse"):
        reply.add_to_call(block.get("contentBlockIndex"), call.get("name"), call.get("input"))


def ollama(reply: Reply, event: dict[str, Any]) -> None:
    message = event.get("message") or {}
    reply.note(event)
    reply.text += message.get("content"), event.get("response")
    reply.parts += message.get("tool_calls") or ()
    reply.ended |= event.get("done") is True
    if "eval_count" in event:
        read, written = event.get("prompt_eval_count", 0), event["eval_count"]
        reply.usage = {"usage": {"prompt_tokens": read, "completion_tokens": written}}
