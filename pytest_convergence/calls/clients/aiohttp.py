"""aiohttp 3.12 and later, the async default of litellm and google-genai."""

from __future__ import annotations

import asyncio
import functools
from importlib import import_module
from typing import Any

from pytest_convergence.calls.call import Call, start_call
from pytest_convergence.calls.store import Answer

_READS = frozenset({"read", "readany", "readchunk", "readexactly", "readline", "readuntil"})
_ITERATORS = frozenset({"iter_any", "iter_chunked", "iter_chunks"})


def hook(aiohttp: Any) -> None:
    if not hasattr(aiohttp, "ClientMiddlewareType"):
        return
    initialise = aiohttp.ClientSession.__init__

    async def middleware(request: Any, send: Any) -> Any:
        __tracebackhide__ = True
        if not (call := _call(aiohttp, request)):
            return await send(request)
        with call.guarded():
            if answer := await call.wait_async(asyncio.sleep):
                return _replay(aiohttp, request, answer)
            response = await send(request)
        call.respond(response.status, response.headers)
        response.content = _Reader(response.content, call)
        return response

    @functools.wraps(initialise)
    def initialise_with_middleware(*args: Any, middlewares: Any = (), **options: Any) -> None:
        initialise(*args, middlewares=(*(middlewares or ()), middleware), **options)

    aiohttp.ClientSession.__init__ = initialise_with_middleware


def _call(aiohttp: Any, request: Any) -> Call | None:
    if request.method != "POST" or not isinstance(request.body, aiohttp.BytesPayload):
        return None
    return start_call(
        str(request.url),
        request.headers.items(),
        request.body.decode("latin-1").encode("latin-1"),
        timeout=request.session.timeout.total,
        route=getattr(request.session.connector, "path", request.proxy),
    )


def _replay(aiohttp: Any, request: Any, answer: Answer) -> Any:
    """aiohttp has no public way to make a response, and its constructor differs by release."""
    multidict = import_module("multidict")  # aiohttp's dependency, not ours
    headers = multidict.CIMultiDict({"Content-Type": answer.content_type})
    loop = asyncio.get_running_loop()
    content = aiohttp.StreamReader(_NoConnection(), max(2**16, len(answer.body)), loop=loop)
    content.feed_data(answer.body)
    content.feed_eof()
    response = object.__new__(request.response_class)
    vars(response).update(
        method=request.method,
        version=request.version,
        status=200,
        reason="OK",
        content=content,
        _headers=multidict.CIMultiDictProxy(headers),
        _raw_headers=((b"Content-Type", answer.content_type.encode("latin-1")),),
        _url=request.url,
        _real_url=request.url,
        _request_info=request.request_info,
        _loop=loop,
        _cache={},
        _traces=[],
    )
    return response


class _NoConnection:
    connected = True
    _reading_paused = False

    def resume_reading(self, *args: Any, **options: Any) -> None:
        """A stored answer needs no flow control."""


class _Reader:
    """Stands in for a response's `StreamReader`, and copies what the caller reads."""

    def __init__(self, reader: Any, call: Call) -> None:
        self._reader, self._call = reader, call

    def __getattr__(self, name: str) -> Any:
        if name in _ITERATORS:
            return functools.partial(getattr(type(self._reader), name), self)
        found = getattr(self._reader, name)
        return functools.partial(self._read, found) if name in _READS else found

    def __aiter__(self) -> Any:
        return type(self._reader).__aiter__(self)

    def set_exception(self, *args: Any) -> None:
        """How a response tells its reader that it is closed."""
        self._call.finish()
        self._reader.set_exception(*args)

    async def _read(self, read: Any, *args: Any, **options: Any) -> Any:
        with self._call.guarded():
            result = await read(*args, **options)
        self._call.receive(result[0] if isinstance(result, tuple) else result)
        if self._reader.at_eof():
            self._call.finish(to_the_end=True)
        return result
