"""The trial: one task, in one arm, with one seed."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

Outcome = Literal["passed", "missed", "errored", "void"]
# "margin": to rule out a loss. "recheck": to repeat live what rested on stored answers.
Purpose = Literal["margin", "recheck"]

# Far beyond any measurement, and small enough that sums of cubes stay finite.
LARGEST = 1e50
Number = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
Amount = Annotated[float, Meta(ge=0, le=LARGEST)]
Seed = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class TrialKey(NamedTuple):
    task: str
    arm: str
    seed: int


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What is known of a task before it runs."""

    name: str
    fingerprint: str | None = None
    helpers: str | None = None  # digest of what else in its test file it uses
    module: str | None = None  # its test file, relative to the root
    slice: tuple[str, ...] = ()
    cluster: str | None = None
    critical: bool = False
    heldout: bool = False
    file: str | None = None  # the task file that it came from, relative to the project's root
    entry: str | None = None  # its id in that file
    prefers: bool = False  # a `prefer` function compares its outputs

    def is_hidden(self, holdout: float) -> bool:
        """Whether it is held out, by its own flag or by the `holdout` share."""
        return is_heldout(self.name, cluster=self.cluster, pinned=self.heldout, holdout=holdout)


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One turn of a conversation, in the same form for every provider."""

    role: str  # system, user, assistant or tool
    content: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()  # each with a `name` and its `arguments`


class ModelCall(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A request to a model, and its answer."""

    messages: tuple[Message, ...] = ()  # the request's turns, and last the answer
    repeats: int = 0  # turns left out at the start, being the first so many of the call before
    request: str = ""  # digest
    model: str | None = None
    tokens: Amount | None = None
    cost_usd: Amount | None = None
    duration_ms: Amount | None = None
    source: Literal["sent", "shared", "stored"] = "sent"  # stored: by an earlier run
    judging: bool = False


class CallCounts(Struct, frozen=True, kw_only=True):
    """What model calls cost, a judge's included. An unknown price is None."""

    sent: int = 0
    shared: int = 0  # answered without being sent: by another arm's call, or a stored answer
    unpriced: int = 0  # sent and answered, at an unknown price
    cassette: int = 0  # answered by the test's own VCR cassette
    paid_usd: Amount | None = None
    saved_usd: Amount | None = None


class Trial(Struct, kw_only=True, omit_defaults=True, gc=False):
    """How a trial ended and what it recorded. `None` means not measured, never zero."""

    task: str
    arm: str
    seed: Seed
    passed: bool
    outcome: Outcome
    message: str | None = None  # why it missed, errored or was void

    slice: tuple[str, ...] = ()
    cluster: str | None = None
    critical: bool = False
    heldout: bool = False
    fingerprint: str | None = None

    confirmation: bool = False  # a fresh seed, beyond the plan
    purpose: Purpose | None = None  # of a fresh seed that is not for a suspected break
    reused: bool = False  # taken from a saved run, so not paid for now
    retries: int = 0
    transient: bool = False  # lost to an outage: void, or errored in another tool's file
    judge_failed: bool = False  # void because its judge failed, so it is unmeasured
    replayed: bool = False  # rests on answers, or is a trial, that an earlier day's run drew
    call_counts: CallCounts | None = None
    transcript: tuple[ModelCall, ...] | None = None  # the calls that were seen
    unrecorded_requests: tuple[str, ...] = ()  # digests: a cassette gave them another's answer
    preference_flipped: bool = False  # the order of the outputs changed the judge's choice

    output: str | None = None
    output_bytes: Annotated[int, Meta(ge=0)] | None = None  # of the whole output, before any cap
    behaviour: str | None = None  # digest of the whole output and the tool calls
    score: Number | None = None
    scores: tuple[Number, ...] = ()
    cost_usd: Amount | None = None
    tokens: Amount | None = None
    latency_ms: Amount | None = None
    search_rounds: Amount | None = None
    total_search_chars: Amount | None = None
    tool_calls: tuple[str | dict[str, Any], ...] | None = None
    orchestrated: bool = False
    task_type: str | None = None
    model: str | None = None
    judge: str | None = None
    input: str | None = None
    expected: str | None = None
    predicted: str | None = None  # a class, to be compared with `expected`
    reason: str | None = None  # the judge's
    url: str | None = None  # of a trace
    messages: tuple[Message, ...] | None = None
    metrics: dict[str, bool | Number] | None = None  # every other number and boolean

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.task, self.arm, self.seed)


TEXT_FIELDS = (
    *("output", "message", "tool_calls", "transcript", "messages"),
    *("input", "expected", "predicted", "reason", "url"),
)
_texts_of = attrgetter(*TEXT_FIELDS)

# A long run keeps its text on disk; a loader gives a trial back whole.
Loader = Callable[[Trial], Trial]


def as_is(trial: Trial) -> Trial:
    """The loader for trials that are already whole."""
    return trial


def has_text(trial: Trial) -> bool:
    return any(_texts_of(trial))


def eval_fingerprint(tasks: Iterable[Task]) -> str:
    """One fingerprint for all the tasks, whatever their order."""
    lines = sorted(f"{task.name}\0{task.fingerprint}" for task in tasks)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def tool_name(call: str | dict[str, Any]) -> str:
    return call if isinstance(call, str) else str(call.get("tool") or call.get("name") or "")


def stable_fraction(text: str) -> float:
    """A number in [0, 1) that depends on the text alone, on every machine."""
    return (int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") >> 11) / 2**53


def is_heldout(name: str, *, cluster: str | None, pinned: bool, holdout: float) -> bool:
    """Whether a task is held out. A cluster stays together, or its visible part would leak."""
    return pinned or (holdout > 0 and stable_fraction(f"holdout:{cluster or name}") < holdout)
