"""The JSON objects in an answer's body, whether it came whole or as a stream."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from msgspec.json import decode

DONE = {"type": "[DONE]"}

_SERVER_SENT = re.compile(rb"^data: ?([^\r\n]+)", re.MULTILINE)
_NEXT_LINE = re.compile(rb"\}\r?\n\{")


def events_of(body: bytes) -> Iterator[Any]:
    start = body[:64].lstrip()[:1]
    if start == b"\0":  # the length of a frame
        yield from _aws_events(body)
    elif start == b"[":
        yield from decode(body)
    elif start == b"{":
        yield from map(decode, body.splitlines() if _NEXT_LINE.search(body) else [body])
    else:
        for data in _SERVER_SENT.findall(body):
            yield DONE if data.strip() == b"[DONE]" else decode(data)


def _aws_events(body: bytes) -> Iterator[Any]:
    try:
        aws = import_module("botocore.eventstream")
    except ImportError:  # then the caller cannot read them either
        return
    frames = aws.EventStreamBuffer()
    frames.add_data(body)
    try:
        for frame in frames:
            kind, payload = frame.headers.get(":event-type", "error"), decode(frame.payload)
            yield decode(base64.b64decode(payload["bytes"])) if kind == "chunk" else {kind: payload}
    except aws.ParserError as error:
        raise ValueError(error) from None
