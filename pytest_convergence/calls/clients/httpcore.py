"""httpx and httpx2. Their connection pools lie below custom transports, mocks and cassettes."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

from pytest_convergence.calls.call import Call, start_call
from pytest_convergence.calls.store import Answer


def hook(httpcore: Any) -> None:
    send = httpcore.ConnectionPool.handle_request
    send_async = httpcore.AsyncConnectionPool.handle_async_request
    client = httpcore.__name__.replace("httpcore", "httpx")

    @functools.wraps(send)
    def handle_request(pool: Any, request: Any) -> Any:
        __tracebackhide__ = True
        if not (call := _call(client, pool, request)):
            return send(pool, request)
        with call.guarded():
            answer = call.wait()
            return _replay(httpcore, answer) if answer else _watch(call, send(pool, request))

    @functools.wraps(send_async)
    async def handle_async_request(pool: Any, request: Any) -> Any:
        __tracebackhide__ = True
        if not (call := _call(client, pool, request)):
            return await send_async(pool, request)
        import anyio  # as httpx does, to serve asyncio and trio alike

        with call.guarded():
            if answer := await call.wait_async(anyio.sleep):
                return _replay(httpcore, answer)
            return _watch(call, await send_async(pool, request))

    httpcore.ConnectionPool.handle_request = handle_request
    httpcore.AsyncConnectionPool.handle_async_request = handle_async_request


def _call(client: str, pool: Any, request: Any) -> Call | None:
    httpx = sys.modules.get(client)
    if request.method != b"POST" or not httpx or not isinstance(request.stream, httpx.ByteStream):
        return None  # any other stream is an upload, which can be read only once
    url = request.url
    host = f"[{url.host.decode()}]" if b":" in url.host else url.host.decode()
    port = f":{url.port}" if url.port else ""
    return start_call(
        f"{url.scheme.decode()}://{host}{port}{url.target.decode()}",
        request.headers,
        b"".join(request.stream),
        timeout=request.extensions.get("timeout", {}).get("read"),
        route=getattr(pool, "_uds", None) or getattr(pool, "_proxy_url", None),
    )


def _replay(httpcore: Any, answer: Answer) -> Any:
    headers = [(b"content-type", answer.content_type.encode("latin-1"))]
    extensions = {"http_version": b"HTTP/1.1", "reason_phrase": b"OK"}
    return httpcore.Response(200, headers=headers, content=_Replay(answer), extensions=extensions)


def _watch(call: Call, response: Any) -> Any:
    headers = {n.decode("latin-1").lower(): v.decode("latin-1") for n, v in response.headers}
    call.respond(response.status, headers)
    response.stream = _Stream(response.stream, call)
    return response


class _Replay:
    """A stored answer, an event at a time."""

    def __init__(self, answer: Answer) -> None:
        self._body = answer.body

    def __iter__(self) -> Iterator[bytes]:
        return filter(None, re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", self._body))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self:
            yield piece


class _Stream:
    """Passes each piece on as it arrives."""

    def __init__(self, stream: Any, call: Call) -> None:
        self._stream, self._call = stream, call

    def __iter__(self) -> Iterator[bytes]:
        with self._call.guarded():
            for piece in self._stream:
                self._call.receive(piece)
                yield piece
        self._call.finish(to_the_end=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._call.guarded():
            async for piece in self._stream:
                self._call.receive(piece)
                yield piece
        self._call.finish(to_the_end=True)

    def close(self) -> None:
        self._call.finish()
        self._stream.close()

    async def aclose(self) -> None:
        self._call.finish()
        await self._stream.aclose()
