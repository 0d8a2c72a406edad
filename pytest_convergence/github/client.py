"""Requests to GitHub's REST API, with failures sorted by whether waiting can cure them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import httpx2
import msgspec
import tenacity

from pytest_convergence.text import quoted

T = TypeVar("T")

API_VERSION = "2022-11-28"  # which older Enterprise Servers know too
TIMEOUT = 15.0  # GitHub itself abandons a request after 10 seconds
MAX_ATTEMPTS = 5
MAX_PAGES = 200


class GitHubError(Exception):
    """A request failed. The message is a sentence for the user."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class TransientError(GitHubError):
    """Worth another attempt after `wait` seconds, which double each time if they are a guess."""

    def __init__(self, message: str, wait: float, *, guessed: bool) -> None:
        super().__init__(message)
        self.wait = wait
        self.guessed = guessed


class _Problem(msgspec.Struct):
    message: str


class Client(httpx2.Client):
    def __init__(self, api_url: str, token: str) -> None:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {token}",
            "User-Agent": "pytest-convergence",
            "X-GitHub-Api-Version": API_VERSION,
        }
        super().__init__(base_url=api_url, headers=headers, timeout=TIMEOUT)

    def call(
        self, method: str, path: str, *, body: str | None = None, **query: str | int
    ) -> httpx2.Response:
        try:
            content = None if body is None else {"body": body}
            response = self.request(method, path, json=content, params=query)
        except httpx2.RequestError as error:
            message = f"GitHub did not answer ({type(error).__name__})."
            raise TransientError(message, 2, guessed=True) from None
        if not response.is_success:
            raise _failure(response)
        return response

    def pages(self, path: str, kind: type[list[T]], **query: str) -> Iterator[T]:
        """Every item of a listing. Pages are asked for by number, so the token goes nowhere new."""
        for page in range(1, MAX_PAGES + 1):
            response = self.call("GET", path, body=None, per_page=100, page=page, **query)
            yield from decoded(response, kind)
            if "next" not in response.links:
                return
        raise GitHubError(f"{path} has over {MAX_PAGES} pages.")


def decoded(response: httpx2.Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except msgspec.DecodeError as error:
        raise GitHubError(f"The answer is not GitHub's: {error}. Check GITHUB_API_URL.") from None


def with_retries(operation: Callable[[], T], *, max_wait: float) -> T:
    """Start the operation over after each transient failure, waiting `max_wait` seconds at most."""

    def wait(state: tenacity.RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, TransientError)
        return error.wait * (1 << state.attempt_number - 1 if error.guessed else 1)

    def stop(state: tenacity.RetryCallState) -> bool:
        too_long = state.idle_for + state.upcoming_sleep > max_wait
        return too_long or state.attempt_number >= MAX_ATTEMPTS

    retry = tenacity.retry_if_exception_type(TransientError)
    return tenacity.Retrying(retry=retry, wait=wait, stop=stop, reraise=True)(operation)


def _failure(response: httpx2.Response) -> GitHubError:
    status, headers = response.status_code, response.headers
    reason = response.reason_phrase
    with suppress(msgspec.DecodeError):
        reason = msgspec.json.decode(response.content, type=_Problem).message
    message = f"GitHub answered {status}: {quoted(reason, 200)}."
    if status >= 500:
        return TransientError(message, 2, guessed=True)
    # A rate limit and a lack of permission share the status 403.
    if status in (403, 429) and not reason.startswith("Resource not accessible"):
        after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
        if after.isdecimal():
            return TransientError(message, int(after), guessed=False)
        if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
            return TransientError(message, max(int(reset) - time.time(), 0) + 1, guessed=False)
        if status == 429 or "rate limit" in reason.lower():
            return TransientError(message, 60, guessed=True)
    return GitHubError(message, status)
