"""Which exceptions are passing faults of the infrastructure, and the retries after one.

Clients are recognised by class name and attribute, so that none has to be installed.
"""

from __future__ import annotations

import random
import re
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

_TIMEOUT_CLASSES = frozenset(
    {
        *("APITimeoutError", "DeadlineExceeded"),  # openai, anthropic, litellm; google
        *("TimeoutException", "ServerTimeoutError"),  # httpx; aiohttp
        *("ConnectTimeout", "ReadTimeout"),  # requests
        *("ConnectTimeoutError", "ReadTimeoutError"),  # urllib3, botocore
    }
)
_TRANSIENT_CLASSES = frozenset(
    {
        "ConnectionError",  # Python's and requests'
        *("gaierror", "IncompleteRead"),  # the standard library
        *("APIConnectionError", "RateLimitError", "OverloadedError"),  # openai, anthropic, litellm
        *("NetworkError", "RemoteProtocolError"),  # httpx
        *("ChunkedEncodingError", "MaxRetryError", "NewConnectionError"),  # requests, urllib3
        *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
        "HTTPClientError",  # botocore
    }
)
# A provider's own name for a fault. In mid-stream, or from AWS, the status does not tell.
_TRANSIENT_CODES = frozenset(
    {
        *("overloaded_error", "api_error", "rate_limit_error", "timeout_error"),  # anthropic
        *("server_error", "rate_limit_exceeded", "server_is_overloaded", "slow_down"),  # openai
        *("throttling", "throttlingexception", "toomanyrequestsexception"),  # AWS
        *("internalserverexception", "serviceunavailableexception", "modelstreamerrorexception"),
        *("modeltimeoutexception", "modelnotreadyexception"),
    }
)
_QUOTA_CODES = frozenset({"insufficient_quota", "billing_hard_limit_reached", "billing_error"})
_QUOTA_TEXT = re.compile("insufficient_quota|credit balance is too low")
# These raise Python's own TimeoutError, which from anywhere else is the arm's error.
_NETWORK_MODULES = ("aiohttp.", "http.client.", "urllib.request.")
_MAX_CAUSES = 10
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 60.0
# Where this many trials never reached the server, and none did, it is down: waiting is no use.
_HOPELESS_TRIALS = 2

# Where clients keep each fact, as a path of attributes and keys. The capitals are botocore's.
_STATUS = (
    *("status_code", "response.status_code", "status", "response.status", "code", "response.code"),
    "response.ResponseMetadata.HTTPStatusCode",
)
_CODE = (
    *("code", "body.code", "body.error.code", "response.Error.Code"),
    *("type", "body.type", "body.error.type"),
)
_HEADERS = (
    *("response.ResponseMetadata.HTTPHeaders", "response.headers", "headers"),
    "litellm_response_headers",
)


class Retries:
    def __init__(self, most: int) -> None:
        self._most = most
        self._trials, self._any_got_through = 0, False
        self._jitter = random.SystemRandom()  # evals may seed `random`

    def run(self, attempt: Callable[[], BaseException | None]) -> None:
        """Call `attempt` until it returns no fault, or the retries are spent."""
        if (fault := attempt()) is not None:
            import tenacity  # most runs never need it

            first = [fault]
            fault = tenacity.Retrying(
                retry=tenacity.retry_if_result(lambda fault: fault is not None),
                stop=self._gives_up,
                wait=self._wait,
                retry_error_callback=lambda state: state.outcome and state.outcome.result(),
            )(lambda: first.pop() if first else attempt())
        self._trials += 1
        self._any_got_through |= fault is None

    def _gives_up(self, state: Any) -> bool:
        too_long = (retry_after(state.outcome.result()) or 0) > _LONGEST_WAIT_SECONDS
        return too_long or state.attempt_number > self._most

    def _wait(self, state: Any) -> float:
        if (seconds := retry_after(state.outcome.result())) is None:
            is_down = self._trials >= _HOPELESS_TRIALS and not self._any_got_through
            doubled = _FIRST_WAIT_SECONDS * 2 ** min(state.attempt_number - 1, 10)
            seconds = 0 if is_down else min(doubled, _LONGEST_WAIT_SECONDS)
        # Jitter keeps workers that were refused together from coming back together.
        return seconds * self._jitter.uniform(1, 1.25)


def is_transient(error: BaseException) -> bool:
    """Whether it is a connection error, a timeout, a 429 or a 5xx, or was raised from one."""
    causes = list(_causes(error))
    for each in causes:
        status = _status(each)
        if status == 500 and _package(each) == "litellm" and each is not causes[-1]:
            continue  # it gives that status to whatever it catches, a TypeError included
        if status == 429 and "Request too large" in _text(each):
            return False  # no wait makes it fit the limit
        if _codes(each) & _TRANSIENT_CODES or _is_timeout(each):
            return True
        if status:
            return status == 429 or status >= 500
        if _class_names(each) & _TRANSIENT_CLASSES:
            return True
        if _package(each) == "urllib3" and "ProtocolError" in _class_names(each):
            return True
    return False


def is_timeout(error: BaseException | None) -> bool:
    """Whether a client, or a gateway, gave up waiting for an answer."""
    return any(map(_is_timeout, _causes(error)))


def is_out_of_quota(error: BaseException) -> bool:
    """Whether the account has no credit left, so that every further call would fail too."""
    return any(
        _codes(each) & _QUOTA_CODES
        or _status(each) == 402
        or (_status(each) and _QUOTA_TEXT.search(_text(each)))
        for each in _causes(error)
    )


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait, in a header or in Google's RetryInfo."""
    from email.utils import parsedate_to_datetime

    for each in _causes(error):
        found = (part for part in _found(each, _HEADERS) if hasattr(part, "items"))
        headers = {str(name).lower(): str(value) for part in found for name, value in part.items()}
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers["retry-after"]))
        with suppress(KeyError, ValueError):
            return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
        # Every client that passes Gemini's error on quotes it.
        if delay := re.search(r"retryDelay\W+(\d+(\.\d+)?)s", _text(each)):
            return float(delay[1])
    return None


def _causes(current: object) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if not isinstance(current, BaseException):
            return
        yield current
        # These two wrap an error without saying `from`, and urllib keeps it as `reason`.
        implied = current.__context__ if _package(current) in ("litellm", "requests") else None
        current = current.__cause__ or implied or next(_found(current, ["reason"]), None)


def _is_timeout(error: BaseException) -> bool:
    names = _class_names(error)
    if "NewConnectionError" in names:  # urllib3 derives it from a timeout, which it is not
        return False
    if names & _TIMEOUT_CLASSES or _status(error) in (408, 504):
        return True
    return "TimeoutError" in names and any(
        f"{frame.f_globals.get('__name__')}.".startswith(_NETWORK_MODULES)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _package(error: BaseException) -> str:
    return type(error).__module__.partition(".")[0]


def _text(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _codes(error: BaseException) -> set[str]:
    return {code.lower() for code in _found(error, _CODE) if isinstance(code, str)}


def _status(error: BaseException) -> int | None:
    return next((n for n in _found(error, _STATUS) if isinstance(n, int) and 400 <= n < 600), None)


def _found(error: BaseException, paths: Iterable[str]) -> Iterator[Any]:
    for path in paths:
        part: Any = error
        try:
            for name in path.split("."):
                part = part[name] if isinstance(part, dict) else getattr(part, name)
        except Exception:  # some clients' properties raise where there was no response
            continue
        yield part
