"""One model call, from its request to its answer. The hooks on the clients drive it."""

from __future__ import annotations

import hashlib
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec

from pytest_convergence.calls import prices, sharing
from pytest_convergence.calls.apis import Reply
from pytest_convergence.calls.claims import Release
from pytest_convergence.calls.request import Request
from pytest_convergence.calls.scope import Scope
from pytest_convergence.calls.store import Answer
from pytest_convergence.model.trials import Message, ModelCall

_LONGEST_WAIT = 600.0
_LONGEST_POLL = 0.05
_STALLED_AFTER = 1.0
_SHORTEST_REPLAY = 0.02
_REPLAY_SPEED = 50

_claiming: set[Call] = set()


class Call:
    """Sleep for each of `pauses()`. Then hand out `answer`, or send and report what comes."""

    def __init__(self, scope: Scope, request: Request, *, asynchronous: bool = False) -> None:
        self.answer: Answer | None = None
        self._scope, self._trial, self._request = scope, scope.trial, request
        self._asynchronous, self._thread = asynchronous, threading.get_ident()
        self._sent = self._began = time.perf_counter()
        self._would_have_begun = self._began + self._trial.latency_offset_ms / 1000
        self._status, self._content_type, self._encoding = 0, "", ""
        self._pieces: list[bytes] = []
        self._last_read: float | None = None
        self._claim: Release | None = None
        self._key: str | None = None
        self._identity, self._number = "", 0
        self._finished = threading.Lock()

    def pauses(self) -> Iterator[float]:
        """Wait for another trial's answer to this request, or for the right to send it."""
        if self._scope.role != "nobody" and self._trial.sharing.shares(self._request):
            yield from self._look_up(self._take_key())
        if self.answer:
            if pause := self._replay_time(self.answer):
                yield pause
            self._replayed(self.answer)
        else:
            self._scope.unfinished.add(self)
            self._sent = time.perf_counter()

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self._content_type = headers.get("content-type", "")
        self._encoding = headers.get("content-encoding", "")
        self._last_read = time.perf_counter()

    def receive(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._last_read = time.perf_counter()

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:  # the caller has read enough, and will close the response
            raise
        except BaseException:
            self.fail()
            raise

    def fail(self) -> None:
        """The connection broke, or the caller was interrupted."""
        if self in self._scope.unfinished:
            self.finish(to_the_end=False, broken=True)
        else:
            self.withdraw()

    def finish(self, *, to_the_end: bool, broken: bool = False) -> None:
        seconds = time.perf_counter() - self._sent
        if not self._end():
            return
        try:
            reply = None
            if 200 <= self._status < 300:
                body = self._take_body()
                reply = self._request.api.read(body, to_the_end=to_the_end)
                if reply.complete and not broken and self._key and self._claim:
                    self._keep(self._key, body, reply, seconds)
            self._scope.last_call_failed = broken or not (reply and reply.complete)
        finally:
            self._release()
        if self._key and self._scope.last_call_failed:
            self._trial.return_number(self._identity, self._number)
        if reply and (reply.complete or reply.usage or not (broken or reply.error)):
            self._trial.add(self._record(reply, seconds, "sent"), self._scope.role, key=self._key)
        else:
            self._trial.add_failure()
        self._add_time(seconds)

    def withdraw(self) -> None:
        """It never reached the network."""
        self._end()
        self._release()

    def played(self, body: bytes) -> None:
        """The test's own cassette answered."""
        reply = self._request.api.read(body, to_the_end=True)
        record = self._record(reply, None, "stored")
        self._trial.add(record, self._scope.role, key=None, played=True)

    def _take_key(self) -> str:
        trial = self._trial
        self._identity = sharing.identity(self._request)
        self._number = trial.take_number(self._identity)
        run = trial.sharing.run if trial.fresh_seed else None
        seed = trial.key.seed + trial.settings.seed_offset
        parts = (trial.key.task, seed, run, self._identity, self._number)
        self._key = hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]
        return self._key

    def _look_up(self, key: str) -> Iterator[float]:
        trial, store = self._trial, self._trial.store
        run, reuse = trial.sharing.run, trial.sharing.reuses(self._request)
        # Half of a trial's time is left for sending the request after all.
        patience = min(self._request.timeout or _LONGEST_WAIT, (trial.settings.timeout or 1e9) / 2)
        while not (answer := store.get(key, run=run, reuse=reuse)) and not self._claim:
            waited = time.perf_counter() - self._began
            if claim := store.claim(key):  # and look again: its last holder may just have finished
                self._claim = claim
                _claiming.add(self)
            elif waited > patience or any(map(self._holds_up, list(_claiming))):
                return
            else:
                yield min(_LONGEST_POLL, 0.002 + waited / 20)
        if answer:
            self.answer = answer
            self._release()

    def _holds_up(self, other: Call) -> bool:
        """Whether waiting here stalls a call for which the other side may itself be waiting."""
        if other._asynchronous and not self._asynchronous and other._thread == self._thread:
            return True
        unread = other._last_read and time.perf_counter() - other._last_read > _STALLED_AFTER
        return other._trial is self._trial and bool(unread)

    def _replay_time(self, answer: Answer) -> float:
        """Concurrent replays take a moment, or nobody could tell that they overlap."""
        if self._trial.sharing.keeps_pace:
            return max(0, answer.seconds - (time.perf_counter() - self._began))
        concurrent = self._thread != self._scope.thread
        with suppress(KeyError, RuntimeError):  # no asyncio loop is running
            concurrent = len(sys.modules["asyncio"].all_tasks()) > 1
        moment = max(_SHORTEST_REPLAY, answer.seconds / _REPLAY_SPEED)
        return min(answer.seconds, moment) if concurrent else 0

    def _replayed(self, answer: Answer) -> None:
        assert self._key
        reply = self._request.api.read(answer.body, to_the_end=True)
        of_this_run = answer.run == self._trial.sharing.run
        record = self._record(reply, answer.seconds, "shared" if of_this_run else "stored")
        self._trial.add(record, self._scope.role, key=self._key)
        self._scope.kept.append(self._key)
        self._scope.last_call_failed = False
        self._add_time(answer.seconds)

    def _take_body(self) -> bytes:
        body, self._pieces = b"".join(self._pieces), []
        if not self._encoding:
            return body
        import httpx2

        with suppress(httpx2.DecodingError):  # the client has decompressed it already
            headers = {"content-encoding": self._encoding}
            return httpx2.Response(200, headers=headers, content=body).content
        return body

    def _keep(self, key: str, body: bytes, reply: Reply, seconds: float) -> None:
        text = (body + msgspec.json.encode(reply.message)).decode(errors="replace")
        if self._masked(self._trial.secrets.mask(text)) != text:
            return  # the server has echoed a secret, whole or in a stream's pieces
        run, kind = self._trial.sharing.run, self._content_type
        answer = Answer(body=body, content_type=kind, seconds=seconds, run=run, time=time.time())
        self._trial.store.put(key, answer)
        self._scope.kept.append(key)

    def _record(
        self, reply: Reply, seconds: float | None, source: Literal["sent", "shared", "stored"]
    ) -> ModelCall:
        request = self._request
        tokens, cost = prices.tokens_and_cost(request, reply, self._trial.settings.prices)
        messages = (*request.api.messages(request.fields), reply.message)
        if any(
            key.encode() in request.body or key in repr(messages[-1]) for key in request.credentials
        ):
            masked = self._masked(msgspec.json.encode(messages).decode())
            messages = msgspec.json.decode(masked, type=tuple[Message, ...])
        return ModelCall(
            messages=messages if request.api.converses else (),
            request=request.digest,
            model=reply.model or request.model,
            tokens=tokens,
            cost_usd=cost,
            duration_ms=None if seconds is None else round(1000 * seconds, 3),
            source=source,
            judging=self._scope.role == "judge",
        )

    def _masked(self, text: str) -> str:
        """A key that is written in the code is unknown to the masking of the environment."""
        for credential in self._request.credentials:
            text = text.replace(credential, "[masked API key]")
        return text

    def _end(self) -> bool:
        """True only the first time, since reading to the end and closing both finish a call."""
        self._scope.unfinished.discard(self)
        return self._finished.acquire(blocking=False)

    def _release(self) -> None:
        _claiming.discard(self)
        if release := self._claim:
            self._claim = None
            release()

    def _add_time(self, seconds: float) -> None:
        if self._scope.role == "arm":
            self._trial.add_time(self._would_have_begun + seconds)
