"""One model call, from its request to its answer. The hooks on the clients drive it."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal

import msgspec

from pytest_convergence.calls import scope
from pytest_convergence.calls.apis import Reply
from pytest_convergence.calls.claims import Release
from pytest_convergence.calls.prices import tokens_and_cost
from pytest_convergence.calls.request import Headers, Request, model_request
from pytest_convergence.calls.store import Answer
from pytest_convergence.model.trials import ModelCall

_LONGEST_WAIT = 600.0
_LONGEST_POLL = 0.05
_STALLED_AFTER = 1.0
_SHORTEST_REPLAY = 0.02
_REPLAY_SPEED = 50

_claims: dict[Call, Release] = {}  # this process's calls that others may be waiting for


def start_call(url: str, headers: Headers, body: object, **connection: Any) -> Call | None:
    """For a POST. None unless a trial is sending it to a model."""
    within = scope.current()
    request = within and model_request(url, headers, body, **connection)
    return Call(within, request) if within and request else None


class Call:
    """First `wait` for a shared answer. Without one, send, then `respond`, `receive`, `finish`."""

    def __init__(self, within: scope.Scope, request: Request) -> None:
        self.trial, self._scope, self._request = within.trial, within, request
        self._asynchronous, self._thread = False, threading.get_ident()
        self._sent = self._began = time.perf_counter()
        self._would_have_begun = self._began + self.trial.latency_offset_ms / 1000
        self._key = ""  # in the store, if the answer may be shared
        self._shared: Answer | None = None
        self._status = 0
        self._headers: Mapping[str, str] = {}
        self._pieces: list[bytes] = []
        self._last_read: float | None = None

    def wait(self) -> Answer | None:
        for pause in self._pauses():
            time.sleep(pause)
        return self._shared

    async def wait_async(self, sleep: Callable[[float], Awaitable[None]]) -> Answer | None:
        self._asynchronous = True
        for pause in self._pauses():
            await sleep(pause)
        return self._shared

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Ends the call if the connection breaks, or the caller is interrupted."""
        try:
            yield
        except GeneratorExit:  # the caller has read enough, and will close the response
            raise
        except BaseException:
            self.finish(broken=True)
            self._release()
            raise

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._headers, self._last_read = status, headers, time.perf_counter()

    def receive(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._last_read = time.perf_counter()

    def finish(self, *, to_the_end: bool = False, broken: bool = False) -> None:
        seconds = time.perf_counter() - self._sent
        try:
            self._scope.unfinished.remove(self)
        except KeyError:  # reading to the end and closing both finish a call
            return
        try:
            body = self._take_body() if (accepted := 200 <= self._status < 300) else b""
            reply = self._request.api.read(body, to_the_end=to_the_end)
            failed = self._scope.last_call_failed = broken or not reply.complete
            if failed:
                self.trial.return_key(self._key)
            elif self in _claims:
                self._store(body, reply, seconds)
        finally:
            self._release()
        # A stream that the caller closed early was answered, and is paid for.
        if reply.complete or reply.usage or (accepted and not broken and not reply.error):
            self.trial.add(self._record(reply, seconds, "sent"), self._scope.role, self._key)
        else:
            self.trial.add_failure()
        self._add_time(seconds)

    def withdraw(self) -> None:
        """It never reached the network."""
        self._scope.unfinished.discard(self)
        self._release()

    def played(self, body: bytes, recorded_request: object) -> None:
        """The test's own cassette answered. By default VCR does so whatever the prompt is."""
        recorded = model_request(self._request.url.geturl(), (), recorded_request)
        if not recorded or recorded.fields != self._request.fields:
            self.trial.unrecorded.add(self._request.digest)
        record = self._record(self._request.api.read(body, to_the_end=True), None, "stored")
        self.trial.add(record, self._scope.role, None, played=True)

    def _pauses(self) -> Iterator[float]:
        """The seconds to sleep, until another trial has the answer or this one is to send."""
        if self._scope.role != "nobody" and self.trial.sharing.shares(self._request):
            self._key = self.trial.take_key(self._request)
            yield from self._look_up()
        if not (answer := self._shared):
            self._scope.unfinished.add(self)
            self._sent = time.perf_counter()
            return
        self._release()
        if pause := self._replay_time(answer):
            yield pause
        reply = self._request.api.read(answer.body, to_the_end=True)
        of_this_run = answer.run == self.trial.sharing.run
        record = self._record(reply, answer.seconds, "shared" if of_this_run else "stored")
        self.trial.add(record, self._scope.role, self._key)
        self._scope.stored.append(self._key)
        self._scope.last_call_failed = False
        self._add_time(answer.seconds)

    def _look_up(self) -> Iterator[float]:
        trial, store = self.trial, self.trial.store
        run, reuse = trial.sharing.run, trial.sharing.reuses(self._request)
        # Half of a trial's time is left for sending the request after all.
        patience = min(self._request.timeout or _LONGEST_WAIT, (trial.settings.timeout or 1e9) / 2)
        while not (answer := store.get(self._key, run=run, reuse=reuse)) and self not in _claims:
            waited = time.perf_counter() - self._began
            if release := store.claim(self._key):  # look again: its holder may just have finished
                _claims[self] = release
            elif waited > patience or any(map(self._holds_up, list(_claims))):
                return
            else:
                yield min(_LONGEST_POLL, 0.002 + waited / 20)
        self._shared = answer

    def _holds_up(self, other: Call) -> bool:
        """Whether waiting here could deadlock, by stalling a call that the other arm awaits."""
        if other._asynchronous and not self._asynchronous and other._thread == self._thread:
            return True
        unread = other._last_read and time.perf_counter() - other._last_read > _STALLED_AFTER
        return other.trial is self.trial and bool(unread)

    def _replay_time(self, answer: Answer) -> float:
        """Concurrent replays take a moment, or the latency would count them one after another."""
        if self.trial.sharing.keeps_pace:
            return max(0, answer.seconds - (time.perf_counter() - self._began))
        concurrent = self._thread != self._scope.thread
        with suppress(KeyError, RuntimeError):  # no asyncio loop is running
            concurrent = len(sys.modules["asyncio"].all_tasks()) > 1
        moment = max(_SHORTEST_REPLAY, answer.seconds / _REPLAY_SPEED)
        return min(answer.seconds, moment) if concurrent else 0

    def _take_body(self) -> bytes:
        body, self._pieces = b"".join(self._pieces), []
        if encoding := self._headers.get("content-encoding"):
            import httpx2

            with suppress(httpx2.DecodingError):  # the client has decompressed it already
                headers = {"content-encoding": encoding}
                return httpx2.Response(200, headers=headers, content=body).content
        return body

    def _store(self, body: bytes, reply: Reply, seconds: float) -> None:
        text = (body + msgspec.json.encode(reply.message)).decode(errors="replace")
        if self._request.mask(self.trial.secrets.mask(text)) != text:
            return  # the server has echoed a secret, whole or in a stream's pieces
        run, kind = self.trial.sharing.run, self._headers.get("content-type", "")
        answer = Answer(body=body, content_type=kind, seconds=seconds, run=run, time=time.time())
        self.trial.store.put(self._key, answer)
        self._scope.stored.append(self._key)

    def _record(
        self, reply: Reply, seconds: float | None, source: Literal["sent", "shared", "stored"]
    ) -> ModelCall:
        tokens, cost = tokens_and_cost(self._request, reply, self.trial.settings.prices)
        return ModelCall(
            messages=self._request.conversation(reply),
            request=self._request.digest,
            model=reply.model or self._request.model,
            tokens=tokens,
            cost_usd=cost,
            duration_ms=None if seconds is None else round(1000 * seconds, 3),
            source=source,
            judging=self._scope.role == "judge",
        )

    def _release(self) -> None:
        if release := _claims.pop(self, None):
            release()

    def _add_time(self, seconds: float) -> None:
        if self._scope.role == "arm":
            self.trial.add_time(self._would_have_begun + seconds)
