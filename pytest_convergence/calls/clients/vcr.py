"""A test's own VCR cassettes, whose answers never reach the other hooks."""

from __future__ import annotations

import functools
import gzip
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_convergence.calls import scope
from pytest_convergence.calls.call import start_call
from pytest_convergence.model.trials import TrialKey


def hook(vcr: Any) -> None:
    play, initialise = vcr.cassette.Cassette.play_response, vcr.cassette.Cassette.__init__

    @functools.wraps(play)
    def play_response(cassette: Any, request: Any) -> Any:
        response = play(cassette, request)
        posts = request.method.upper() == "POST"
        if posts and (call := start_call(request.uri, request.headers.items(), request.body)):
            pairs = zip(cassette.requests, cassette.responses, strict=False)
            recorded = next((asked.body for asked, answer in pairs if answer is response), None)
            call.played(_body(response), recorded)
        return response

    @functools.wraps(initialise)
    def initialise_as_without_arms(cassette: Any, path: Any, *args: Any, **options: Any) -> None:
        within = scope.current()
        if within and options.get("record_mode", "once") in ("once", "none"):
            path = _recorded_without_arms(path, within.trial.key)
        initialise(cassette, path, *args, **options)

    vcr.cassette.Cassette.play_response = play_response
    vcr.cassette.Cassette.__init__ = initialise_as_without_arms


def _recorded_without_arms(path: Any, key: TrialKey) -> Any:
    """Cassettes are often named after the test, to whose name --arms adds the arm and the seed.

    A new one keeps the longer name, or the first arm's recording would answer for the others.
    """
    arm = re.sub(r"[^a-zA-Z0-9]+", "[^]]+?", key.arm)  # as a file's name spells it
    trial = rf"{arm}-s{key.seed}"
    plain = re.sub(rf"\[{trial}\]|-{trial}(?=\])", "", str(path))
    return plain if not Path(str(path)).exists() and Path(plain).exists() else path


def _body(response: dict[str, Any]) -> bytes:
    body = response.get("content") or response.get("body", {}).get("string") or b""
    content: bytes = body.encode(errors="replace") if isinstance(body, str) else body
    with suppress(OSError, EOFError):  # most are not compressed
        return gzip.decompress(content)
    return content
