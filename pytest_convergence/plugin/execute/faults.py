"""Which exceptions are passing faults of the infrastructure, and how long to wait after one.

Clients are recognised by class name and attribute, so that none has to be installed.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_TRANSIENT_CLASSES = frozenset(
    {
        "ConnectionError",  # Python's and requests'
        *("gaierror", "IncompleteRead"),  # the standard library
        *("APIConnectionError", "RateLimitError", "OverloadedError"),  # openai, anthropic, litellm
        *("NetworkError", "TimeoutException", "RemoteProtocolError"),  # httpx
        *("ConnectTimeout", "ReadTimeout", "ChunkedEncodingError"),  # requests
        *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
        *("HTTPClientError", "ThrottlingException"),  # botocore
    }
)
_MAX_CAUSES = 10


def is_transient(error: BaseException) -> bool:
    """Whether it is a connection error, a 429 or a 5xx, or was raised from one."""
    for each in _causes(error):
        if status := _status(each):
            return status == 429 or status >= 500
        if any(kind.__name__ in _TRANSIENT_CLASSES for kind in type(each).__mro__):
            return True
    return False


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait, in either form of Retry-After."""
    from email.utils import parsedate_to_datetime

    for each in _causes(error):
        headers = _lower_case(_response_part(each, "headers", "HTTPHeaders"))
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers["retry-after"]))
        with suppress(KeyError, ValueError):
            return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    current: object = error
    for _ in range(_MAX_CAUSES):
        if not isinstance(current, BaseException):
            return
        yield current
        current = current.__cause__ or _attribute(current, "reason")  # as urllib wraps


def _status(error: BaseException) -> int | None:
    found = (_response_part(error, n, "HTTPStatusCode") for n in ("status_code", "status", "code"))
    return next((code for code in found if isinstance(code, int) and 400 <= code < 600), None)


def _response_part(error: BaseException, name: str, in_botocore: str) -> Any:
    response = _attribute(error, "response")
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get(in_botocore)
    return _attribute(error, name) or _attribute(response, name)


def _attribute(owner: object, name: str) -> Any:
    with suppress(Exception):  # some clients' properties raise where there was no response
        return getattr(owner, name, None)
    return None


def _lower_case(headers: Any) -> dict[str, str]:
    pairs = headers.items() if hasattr(headers, "items") else ()
    return {str(name).lower(): str(value) for name, value in pairs}
