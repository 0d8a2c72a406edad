"""The providers' APIs: how each is recognised, and how its requests and answers read."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from pytest_convergence.calls.apis import replies
from pytest_convergence.calls.apis.events import events_of
from pytest_convergence.calls.apis.replies import Reply

__all__ = ["Api", "Reply", "api_of"]


@dataclass(frozen=True)
class Api:
    path: str  # a pattern; its group `model` names the model where the body does not
    take_event: Callable[[Reply, Any], None]
    usage_format: tuple[str, str]  # a provider and a flavour, as genai-prices names them
    converses: bool = True
    shareable: bool = True

    def model(self, path: str, fields: dict[str, Any]) -> str | None:
        found = re.search(self.path, path)
        named = found and found.groupdict().get("model")
        model = unquote(named) if named else fields.get("model")
        return model if isinstance(model, str) else None

    def streams(self, path: str, fields: dict[str, Any]) -> bool:
        by_default = self.take_event is replies.ollama
        return bool(fields.get("stream", by_default)) or "stream" in path.rpartition("/")[2]

    def read(self, body: bytes, *, to_the_end: bool) -> Reply:
        """As much of the answer as there is. `to_the_end` says that the server ended it."""
        reply = Reply(to_the_end=to_the_end)
        try:
            for event in events_of(body):
                if event.get("error") or event.get("type") == "error":
                    reply.error = True
                else:
                    self.take_event(reply, event)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            reply.ended = False  # JSON of an unexpected shape must never fail the user's call
        return reply


_GOOGLE = r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+):"
_BEDROCK = r"/model/(?P<model>.+)/"
_APIS = (
    Api(r"/completions$", replies.openai_chat, ("openai", "chat")),
    Api(r"/responses$", replies.openai_responses, ("openai", "responses")),
    Api(r"/embeddings$", replies.whole, ("openai", "embeddings"), converses=False),
    Api(r"/messages$", replies.anthropic, ("anthropic", "default")),
    Api(
        r"/anthropic" + _GOOGLE + r"(?:rawP|streamRawP)redict$",
        replies.anthropic,
        ("google", "anthropic"),
    ),
    Api(_GOOGLE + r"(?:g|streamG)enerateContent$", replies.gemini, ("google", "default")),
    Api(
        _GOOGLE + r"(?:embedContent|batchEmbedContents)$",
        replies.whole,
        ("google", "default"),
        converses=False,
    ),
    Api(_BEDROCK + r"converse(?:-stream)?$", replies.bedrock, ("aws", "default")),
    Api(
        r"/model/(?P<model>.*anthropic\..+)/invoke(?:-with-response-stream)?$",
        replies.anthropic,
        ("aws", "anthropic"),
    ),
    Api(r"/api/(?:chat|generate)$", replies.ollama, ("openai", "chat")),
    # These are counted, so that a trial that makes them does not seem cheaper than it is.
    Api(
        rf"(?:/images/generations|/audio/speech|/rerank|/interactions|/v[12]/(?:chat|embed)"
        rf"|{_BEDROCK}invoke(?:-with-response-stream)?)$",
        replies.whole,
        ("openai", "images"),
        converses=False,
        shareable=False,
    ),
)


@lru_cache(maxsize=256)
def api_of(path: str) -> Api | None:
    return next((api for api in _APIS if re.search(api.path, path)), None)
