"""The model calls of one trial, over all its attempts."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, lru_cache
from itertools import count, filterfalse, takewhile
from math import fsum
from operator import eq
from typing import NamedTuple

from msgspec.structs import replace

from pytest_convergence.calls.request import Request
from pytest_convergence.calls.scope import Role, Scope, entered
from pytest_convergence.calls.sharing import Sharing, identity
from pytest_convergence.calls.store import Store
from pytest_convergence.model.behaviour import behaviour_of
from pytest_convergence.model.trials import CallCounts, Message, ModelCall, Trial, TrialKey
from pytest_convergence.redaction.secrets import Secrets


class _Charge(NamedTuple):
    """What one answered call used, and for whom."""

    role: Role
    source: str  # that of a ModelCall, or "cassette"
    model: str | None
    tokens: float | None
    cost_usd: float | None


class TrialCalls:
    def __init__(self, key: TrialKey, sharing: Sharing, store: Store, *, fresh_seed: bool) -> None:
        self.key, self.settings, self.sharing, self.store = key, sharing.settings, sharing, store
        self.played = 0  # answers from a cassette
        self.unrecorded: set[str] = set()
        # No other run can find the answers of a fresh seed.
        self._drawn_for = sharing.run if fresh_seed else None
        self._lock = threading.Lock()
        self._failed = 0
        self._charges: list[_Charge] = []
        self._sources: dict[str, str] = {}  # of the answers that are in the store, by their keys
        self._start_attempt()

    def _start_attempt(self) -> None:
        self._keys: set[str] = set()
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

    def attempt(self) -> AbstractContextManager[None]:
        self._start_attempt()
        return entered(Scope(self, "arm"))

    def setting_up(self) -> AbstractContextManager[None]:
        """For a fixture that serves many trials."""
        return entered(Scope(self, "nobody"))

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Answers that made the judge's code raise leave the store, or every run would raise."""
        __tracebackhide__ = True
        judge = Scope(self, "judge")
        try:
            with entered(judge):
                yield
        except Exception as error:
            if not isinstance(error, AssertionError) and not judge.last_call_failed:
                self.store.discard(judge.stored)
            raise

    def take_key(self, request: Request) -> str:
        """Where the answer is stored. Repeats are numbered, so that each gets its own sample."""
        seed = self.key.seed + self.settings.seed_offset
        parts = ascii((self.key.task, seed, self._drawn_for, identity(request)))
        digest = hashlib.sha256(parts.encode()).hexdigest()[:40]
        with self._lock:
            key = next(filterfalse(self._keys.__contains__, (f"{digest}-{n}" for n in count())))
            self._keys.add(key)
        return key

    def return_key(self, key: str) -> None:
        """After a failure, so that the client's retry has the key of the other arm's first try."""
        self._keys.discard(key)

    def add_time(self, would_have_ended: float) -> None:
        with self._lock:
            self._ended = time.perf_counter()
            self._would_have_ended = max(self._would_have_ended, would_have_ended)

    def add_failure(self) -> None:
        with self._lock:
            self._failed += 1

    def add(self, call: ModelCall, role: Role, key: str | None, *, played: bool = False) -> None:
        with self._lock:
            if key in self._sources and call.source != "sent":  # charged to an earlier attempt
                call = replace(call, source=self._sources[key])
            else:
                source = "cassette" if played else call.source
                self._charges.append(_Charge(role, source, call.model, call.tokens, call.cost_usd))
                if key:
                    self._sources[key] = source
            self.played += played
            if role != "nobody":
                repeats = sum(takewhile(bool, map(eq, self._last_messages, call.messages[:-1])))
                self._last_messages = call.messages
                call = replace(call, messages=call.messages[repeats:], repeats=repeats)
                self._transcript.append(call)

    def fill(self, trial: Trial) -> None:
        """Add what was seen to the finished trial. What the eval recorded itself wins."""
        if not (self._charges or self._failed):
            return
        own = [charge for charge in self._charges if charge.role == "arm"]
        trial.call_counts = self._counts(len(own), trial.cost_usd)
        trial.transcript = tuple(self._transcript) or None
        trial.unrecorded_requests = tuple(sorted(self.unrecorded))
        trial.replayed |= any(charge.source == "stored" for charge in self._charges)
        if trial.output is None:
            trial.behaviour = behaviour_of(trial)
        if trial.cost_usd is None:
            trial.cost_usd = _sum_if_all_known([charge.cost_usd for charge in own])
        if trial.tokens is None:
            trial.tokens = _sum_if_all_known([charge.tokens for charge in own])
        if trial.model is None:
            trial.model = ", ".join(sorted({each.model for each in own if each.model})) or None

    def _counts(self, own_calls: int, recorded_usd: float | None) -> CallCounts:
        """A cost that the eval recorded is spread over the arm's calls, in place of their price."""
        paid: list[float | None] = []
        saved: list[float | None] = []
        for charge in self._charges:
            cost = charge.cost_usd
            if recorded_usd is not None and charge.role == "arm":
                cost = recorded_usd / own_calls
            if charge.source != "cassette":
                (paid if charge.source == "sent" else saved).append(cost)
        unseen = [] if own_calls or recorded_usd is None else [recorded_usd]
        return CallCounts(
            sent=len(paid) + self._failed,
            shared=len(saved),
            unpriced=paid.count(None),
            cassette=self.played,
            paid_usd=_sum_of_known([*paid, *unseen]),
            saved_usd=_sum_of_known(saved),
        )


@lru_cache(maxsize=1)
def _secrets_in(environment: object) -> Secrets:
    return Secrets()


def _sum_of_known(amounts: list[float | None]) -> float | None:
    """With `fsum`, the order in which the calls ended does not show in the rounding."""
    return None if set(amounts) == {None} else fsum(filter(None, amounts))


def _sum_if_all_known(amounts: list[float | None]) -> float | None:
    return _sum_of_known(amounts) if amounts and None not in amounts else None
