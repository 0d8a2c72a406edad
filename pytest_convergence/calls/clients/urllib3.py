"""requests and botocore, which both send through urllib3."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from pytest_convergence.calls.call import Call, start_call

_sending = ContextVar("convergence_sending", default=False)  # urlopen calls itself to retry


def hook(urllib3: Any) -> None:
    urlopen = urllib3.HTTPConnectionPool.urlopen

    @functools.wraps(urlopen)
    def watched_urlopen(pool: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        send = functools.partial(urlopen, pool, method, url, *args, **options)
        if method != "POST" or _sending.get() or not (call := _call(pool, url, options)):
            return send()
        played, preloads = call.trial.played, options.get("preload_content", True)
        with call.guarded():
            if answer := call.wait():
                body, headers = io.BytesIO(answer.body), {"content-type": answer.content_type}
                return urllib3.HTTPResponse(body, headers, 200, 11, preload_content=preloads)
            token = _sending.set(True)
            try:
                response = send()
            finally:
                _sending.reset(token)
        if not isinstance(response, urllib3.HTTPResponse) and call.trial.played > played:
            call.withdraw()  # VCR stands in for the connection
            return response
        call.respond(response.status, response.headers)
        if preloads:
            call.receive(response.data)
            call.finish(to_the_end=True)
        else:
            _watch(response, call)
        return response

    urllib3.HTTPConnectionPool.urlopen = watched_urlopen


def _call(pool: Any, url: str, options: dict[str, Any]) -> Call | None:
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    timeout = getattr(options.get("timeout", pool.timeout), "read_timeout", options.get("timeout"))
    return start_call(
        f"{pool.scheme}://{host}:{pool.port}{url}" if url.startswith("/") else url,
        (options.get("headers") or pool.headers).items(),
        options.get("body"),
        timeout=timeout if isinstance(timeout, int | float) else None,
        route=getattr(pool, "socket_path", pool.proxy),
    )


def _watch(response: Any, call: Call) -> None:
    """Copy what the caller reads. Callers check the response's class, so it stays the same."""
    read, stream, close = response.read, response.stream, response.close

    def watched_read(amt: int | None = None, *args: Any, **options: Any) -> Any:
        with call.guarded():
            piece = read(amt, *args, **options)
        call.receive(piece or b"")
        if amt is None or (amt and not piece):
            call.finish(to_the_end=True)
        return piece

    def watched_stream(*args: Any, **options: Any) -> Iterator[bytes]:
        response.read = read  # which the stream may use
        with call.guarded():
            for piece in stream(*args, **options):
                call.receive(piece)
                yield piece
        call.finish(to_the_end=True)

    def watched_close() -> None:
        call.finish()
        close()

    response.read, response.stream, response.close = watched_read, watched_stream, watched_close
