"""One line of history.jsonl. It names no task, and its scores are those of the visible tasks."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pytest_convergence.model.result import Verdict
from pytest_convergence.model.run import Rival
from pytest_convergence.model.settings import Direction, GateMode

FORMAT = 1


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A part of a line."""


class Gain(Part, frozen=True, kw_only=True):
    """A candidate minus its control, in the primary metric."""

    delta: float
    control: float
    ci: tuple[float, float] | None = None
    p_value: float | None = None


class Reading(Part, frozen=True, kw_only=True):
    """A signal that was known."""

    value: float
    threshold: float | None = None
    fired: bool = False


class ArmEntry(Part, frozen=True, kw_only=True):
    params: dict[str, Any] = {}
    trials: int = 0
    score: float | None = None  # the primary metric
    slices: dict[str, float] = {}
    signals: dict[str, Reading] = {}
    cost_usd: float | None = None  # spent in this run
    # The rest is for candidates only.
    verdict: Verdict | None = None
    gain: Gain | None = None
    heldout: Gain | None = None  # only where a look was taken
    optimism: float | None = None
    version: str | None = None  # digest of its params and its code


class Look(Part, frozen=True, kw_only=True):
    """The looks that one run took at the held-out tasks."""

    ids: tuple[str, ...]  # one a look: a digest of the results that it showed
    allowed: Annotated[int, Meta(ge=1)]  # each look spent one such share of the error budget
    # Digests of the names. Visible tasks are among them: holding one out later makes it no fresher.
    tasks: tuple[str, ...]


class Frozen(Part, frozen=True, kw_only=True):
    """The tasks of one test file, as later runs are held to them."""

    tasks: dict[str, str]  # digests: a task's fingerprint, by its name
    whole: bool  # False: only a selection of the file's tasks has run
    holds_out: bool = False  # whatever the settings say: some task is pinned


class Entry(Part, frozen=True, kw_only=True):
    format: int
    run: str
    started: str | None = None
    commit: str | None = None
    source: Literal["pytest", "compare", "merge"]
    suite: str | None = None
    eval: str  # digest of the test files' names: it outlasts edits, unlike the fingerprint
    fingerprint: str
    subset: bool = False
    tasks: int
    primary: str
    better: Direction
    rate: bool = False

    gate: GateMode
    verdict: Verdict | None
    passed: bool
    promoted: str | None = None
    champion: str | None = None  # set by the run that crowned it
    rival: Rival | None = None  # of the promoted arm
    vetoed: bool = False  # the eval was not the frozen one
    cost_usd: float | None = None
    control: str
    arms: dict[str, ArmEntry]
    skipped: tuple[str, ...] = ()

    looks_allowed: int | None = None  # with held-out tasks
    looks_left: int | None = None
    look: Look | None = None
    frozen: dict[str, Frozen] = {}  # by digest of the file's name; only where it changed

    def __post_init__(self) -> None:
        if self.control not in self.arms:
            raise ValueError("its control is not among its arms")

    @property
    def candidates(self) -> dict[str, ArmEntry]:
        return {name: arm for name, arm in self.arms.items() if name != self.control}

    @property
    def sign(self) -> int:
        return 1 if self.better == "higher" else -1

    @property
    def control_arm(self) -> ArmEntry:
        return self.arms[self.control]

    @property
    def winner(self) -> ArmEntry:
        """The promoted arm, in a run that has one."""
        return self.arms[self.promoted or ""]

    @property
    def trusted(self) -> dict[str, ArmEntry]:
        """The candidates whose scores can be believed."""
        return {name: arm for name, arm in self.candidates.items() if arm.verdict != "not-verified"}

    @property
    def has_scores(self) -> bool:
        """Whether the control's scores can be believed."""
        return self.verdict != "not-verified" or bool(self.trusted)

    def lifts(self, arm: ArmEntry) -> dict[str, float]:
        """The arm's score minus the control's, by slice."""
        control = self.control_arm.slices
        return {key: score - control[key] for key, score in arm.slices.items() if key in control}

    @property
    def measure(self) -> tuple[str | None, str, str, str]:
        """Scores can be compared only between runs in which this is the same."""
        return self.suite, self.fingerprint, self.primary, self.better
