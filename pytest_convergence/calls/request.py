"""A request to a model, in the same form for every HTTP client."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

import msgspec

from pytest_convergence.calls.apis import Api, Reply, api_of
from pytest_convergence.model.messages import conversation
from pytest_convergence.model.trials import Message

Headers = Iterable[tuple[str | bytes, str | bytes]]

_CREDENTIAL_HEADERS = frozenset({"authorization", "api-key", "x-api-key", "x-goog-api-key"})
_KEY = re.compile(r"[\w.~+/=:-]{8,}")
_WORD = re.compile(r"[a-zA-Z]{,15}|\d{,15}")


@dataclass(frozen=True, kw_only=True)
class Request:
    api: Api
    model: str
    url: SplitResult
    headers: list[tuple[str, str]]  # with names in lower case
    body: bytes
    fields: dict[str, Any]  # of the body
    timeout: float | None  # for a read, in seconds
    route: str  # a proxy or a Unix socket, which decides who answers at this address

    @property
    def digest(self) -> str:
        """Of the question alone, whatever the host and the headers."""
        return hashlib.sha256(self.url.path.encode() + self.body).hexdigest()[:16]

    @cached_property
    def credentials(self) -> list[str]:
        """Without placeholders such as "anything", which local servers are given."""
        found = [v.rpartition(" ")[2] for name, v in self.headers if name in _CREDENTIAL_HEADERS]
        found += [value for name, value in parse_qsl(self.url.query) if name == "key"]
        return [value for value in found if _KEY.fullmatch(value) and not _WORD.fullmatch(value)]

    def mask(self, text: str) -> str:
        """A key that is written in the code is unknown to the masking of the environment."""
        for credential in self.credentials:
            text = text.replace(credential, "[masked API key]")
        return text

    def conversation(self, reply: Reply) -> tuple[Message, ...]:
        """The request's turns, and last the answer."""
        if not self.api.converses:
            return ()
        turns = (*conversation(self.fields), reply.message)
        if any(key.encode() in self.body or key in repr(turns[-1]) for key in self.credentials):
            masked = self.mask(msgspec.json.encode(turns).decode())
            return msgspec.json.decode(masked, type=tuple[Message, ...])
        return turns


def model_request(
    url: str,
    headers: Headers,
    body: object,
    *,
    timeout: float | None = None,
    route: object = None,
) -> Request | None:
    """What a POST asks of a model, or None if it is for something else."""
    parts = urlsplit(url)
    if not (api := api_of(parts.path)) or not isinstance(body, str | bytes | bytearray):
        return None
    try:
        content = body.encode() if isinstance(body, str) else bytes(body)
        fields = msgspec.json.decode(content, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None
    if not (model := api.model(parts.path, fields)):
        return None
    return Request(
        api=api,
        model=model,
        url=parts,
        headers=[(_text(name).lower(), _text(value)) for name, value in headers],
        body=content,
        fields=fields,
        timeout=timeout,
        route=str(route or ""),
    )


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
