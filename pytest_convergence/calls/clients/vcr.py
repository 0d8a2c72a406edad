"""A test's own VCR cassettes, whose answers never reach the other hooks."""

from __future__ import annotations

import functools
import gzip
from contextlib import suppress
from typing import Any

from pytest_convergence.calls import scope
from pytest_convergence.calls.call import Call
from pytest_convergence.calls.request import model_request


def hook(vcr: Any) -> None:
    play = vcr.cassette.Cassette.play_response

    @functools.wraps(play)
    def play_response(cassette: Any, request: Any) -> Any:
        response = play(cassette, request)
        within = scope.current() if request.method.upper() == "POST" else None
        if within and (asked := model_request(request.uri, request.headers.items(), request.body)):
            Call(within, asked).played(_body(response))
        return response

    vcr.cassette.Cassette.play_response = play_response


def _body(response: dict[str, Any]) -> bytes:
    body = response.get("content") or response.get("body", {}).get("string") or b""
    content: bytes = body.encode(errors="replace") if isinstance(body, str) else body
    with suppress(OSError, EOFError):  # most are not compressed
        return gzip.decompress(content)
    return content
