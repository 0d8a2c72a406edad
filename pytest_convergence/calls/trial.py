"""The model calls of one trial, over all its attempts."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, lru_cache
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from pytest_convergence.calls import scope
from pytest_convergence.calls.scope import Role, Scope
from pytest_convergence.calls.sharing import Sharing
from pytest_convergence.calls.store import Store
from pytest_convergence.model.rows import behaviour_of
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import CallCounts, Message, ModelCall, Trial, TrialKey
from pytest_convergence.redaction.secrets import Secrets


class _Answer(NamedTuple):
    role: Role
    source: str  # that of a ModelCall, or "cassette"
    model: str | None
    tokens: float | None
    cost_usd: float | None

    @classmethod
    def of(cls, call: ModelCall, role: Role, source: str) -> _Answer:
        return cls(role, source, call.model, call.tokens, call.cost_usd)


class TrialCalls:
    def __init__(
        self, key: TrialKey, settings: Settings, sharing: Sharing, store: Store, *, fresh_seed: bool
    ) -> None:
        self.key, self.settings, self.sharing, self.store = key, settings, sharing, store
        self.fresh_seed = fresh_seed
        self.played = 0  # answers from a cassette
        self._lock = threading.Lock()
        self._failed = 0
        self._answers: list[_Answer] = []
        self._sources: dict[str, str] = {}  # of the answers that are in the store, by their keys
        self._start_attempt()

    def _start_attempt(self) -> None:
        self._numbers: defaultdict[str, set[int]] = defaultdict(set)
        self._transcript: list[ModelCall] = []
        self._last_messages: tuple[Message, ...] = ()
        # When the arm's last call ended, and when it would have, had every call been sent.
        self._ended = self._would_have_ended = 0.0

    @cached_property
    def secrets(self) -> Secrets:
        return _secrets_in(tuple(os.environ.items()))

    @property
    def latency_offset_ms(self) -> float:
        """How much later this attempt would be now, had it sent every call itself."""
        return 1000 * (self._would_have_ended - self._ended)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._start_attempt()
        with self._scope("arm"):
            yield

    @contextmanager
    def judging(self) -> Iterator[None]:
        __tracebackhide__ = True
        with scope.entered(self, "judge") as judge:
            try:
                with _finishing(judge):
                    yield
            except Exception as error:
                if not isinstance(error, AssertionError) and not judge.last_call_failed:
                    self.store.discard(judge.kept)
                raise

    def setting_up(self) -> AbstractContextManager[None]:
        """For a fixture that serves many trials."""
        return self._scope("nobody")

    @contextmanager
    def _scope(self, role: Role) -> Iterator[None]:
        with scope.entered(self, role) as entered, _finishing(entered):
            yield

    def take_number(self, request: str) -> int:
        """How often this attempt has sent the request already, so that samples stay apart."""
        with self._lock:
            taken = self._numbers[request]
            number = next(n for n in count() if n not in taken)
            taken.add(number)
        return number

    def return_number(self, request: str, number: int) -> None:
        """After a failure, so that the client's retry meets the other arm's first try."""
        with self._lock:
            self._numbers[request].discard(number)

    def add_time(self, would_have_ended: float) -> None:
        with self._lock:
            self._ended = time.perf_counter()
            self._would_have_ended = max(self._would_have_ended, would_have_ended)

    def add_failure(self) -> None:
        with self._lock:
            self._failed += 1

    def add(self, call: ModelCall, role: Role, *, key: str | None, played: bool = False) -> None:
        with self._lock:
            if key in self._sources and call.source != "sent":  # counted by an earlier attempt
                call = replace(call, source=self._sources[key])
            elif key:
                self._sources[key] = call.source
                self._answers.append(_Answer.of(call, role, call.source))
            else:
                self._answers.append(_Answer.of(call, role, "cassette" if played else "sent"))
            self.played += played
            if role != "nobody":
                repeats = _common_start(self._last_messages, call.messages[:-1])
                self._last_messages = call.messages
                call = replace(call, messages=call.messages[repeats:], repeats=repeats)
                self._transcript.append(call)

    def fill(self, trial: Trial) -> None:
        """Add what was seen to the finished trial. What the eval recorded itself wins."""
        if not (self._answers or self._failed):
            return
        own = [answer for answer in self._answers if answer.role == "arm"]
        trial.call_counts = _counts(self._answers, self._failed, trial.cost_usd)
        trial.transcript = tuple(self._transcript) or None
        if trial.output is None:
            trial.behaviour = behaviour_of(trial)
        trial.replayed |= any(answer.source == "stored" for answer in self._answers)
        if trial.cost_usd is None:
            trial.cost_usd = _whole_sum([answer.cost_usd for answer in own])
        if trial.tokens is None:
            trial.tokens = _whole_sum([answer.tokens for answer in own])
        if trial.model is None:
            trial.model = ", ".join(sorted({a.model for a in own if a.model})) or None


@lru_cache(maxsize=1)
def _secrets_in(environment: object) -> Secrets:
    return Secrets()


def _counts(answers: list[_Answer], failed: int, recorded_usd: float | None) -> CallCounts:
    """A cost that the eval recorded is spread over the arm's calls, in place of their prices."""
    paid: list[float | None] = []
    saved: list[float | None] = []
    own = sum(answer.role == "arm" for answer in answers)
    for answer in answers:
        cost = answer.cost_usd
        if recorded_usd is not None and answer.role == "arm":
            cost = recorded_usd / own
        if answer.source != "cassette":
            (paid if answer.source == "sent" else saved).append(cost)
    unseen = [recorded_usd] if recorded_usd is not None and not own else []
    return CallCounts(
        sent=len(paid) + failed,
        shared=len(saved),
        unpriced=paid.count(None),
        cassette=len(answers) - len(paid) - len(saved),
        paid_usd=_known_sum([*paid, *unseen]),
        saved_usd=_known_sum(saved),
    )


@contextmanager
def _finishing(entered: Scope) -> Iterator[None]:
    """A stream that was left open must not keep another arm waiting."""
    try:
        yield
    finally:
        for call in list(entered.unfinished):
            call.finish(to_the_end=False)


def _common_start(first: tuple[Message, ...], second: tuple[Message, ...]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def _known_sum(amounts: list[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known or not amounts else None


def _whole_sum(amounts: list[float | None]) -> float | None:
    """Unknown if any part is. The order in which calls ended must not show in the rounding."""
    known = sorted(part for part in amounts if part is not None)
    return sum(known) if known and len(known) == len(amounts) else None
