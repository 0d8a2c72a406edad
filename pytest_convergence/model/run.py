"""The facts about a run that its trials cannot tell."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

UNFINISHED = "the run did not finish"


class Stop(Struct, frozen=True, kw_only=True):
    """A planned end before the last trial. An early stop is decided; a spent budget is not."""

    kind: Literal["early", "budget"]
    reason: str


class Baseline(Struct, frozen=True, kw_only=True):
    """The saved run that supplied the control's trials."""

    path: str
    arm: str
    run_id: str
    commit: str | None = None
    started: str | None = None
    fingerprint: str | None = None
    unmatched: tuple[str, ...] = ()  # new or changed tasks: listed, and not counted as lost


class Against(Struct, frozen=True, kw_only=True):
    """The commit that is the control. Files are named from the repository's top."""

    ref: str
    commit: str
    arm: str = "default"  # which both sides ran
    changed: tuple[str, ...] = ()  # the system's files that differ
    uncommitted: tuple[str, ...] = ()  # those among `changed` and `changed_evals`
    changed_evals: tuple[str, ...] = ()  # both sides ran the working tree's
    unmatched: tuple[str, ...] = ()  # tasks that the commit cannot run: listed, and not compared
    deleted: tuple[str, ...] = ()  # tasks that only the commit has
    untested: tuple[str, ...] = ()  # tasks whose requests an edit to the evals changed


class Failure(Struct, frozen=True, kw_only=True):
    """Something outside the trials that fails the run."""

    kind: Literal["test", "teardown"]  # an ordinary test, or a fixture that outlives its trials
    name: str
    message: str = ""


class HoldoutBudget(Struct, frozen=True, kw_only=True):
    """What the history says about the held-out tasks before this run."""

    looks_allowed: int
    looks_used: int = 0
    candidates_tried: int = 0
    seen: tuple[str, ...] = ()  # candidates whose very results were looked at before


class Rival(Struct, frozen=True, kw_only=True):
    """An earlier run's promoted candidate, with which this run's was compared as well."""

    run: str
    beaten: bool


class Run(Struct, frozen=True, kw_only=True):
    id: str = ""
    started: str | None = None  # ISO 8601, UTC
    commit: str | None = None
    source: Literal["pytest", "compare", "merge"] = "compare"
    arms: tuple[str, ...] = ()  # the control first; empty means in order of appearance
    planned: int | None = None  # trials in the plan, reused ones included, confirmation not
    fingerprint: str | None = None  # of the whole eval
    code: dict[str, str] = {}  # digests of the code under test, which a resumed run must match
    subset: bool = False  # only a selection of the evals ran (-k, -m, a node id)
    order_seed: int = 0
    shard: tuple[int, int] | None = None

    cut: str | None = None  # why the run cannot be trusted, as a clause: "the run was interrupted"
    stop: Stop | None = None
    skipped_arms: tuple[str, ...] = ()  # by the controller
    failures: tuple[Failure, ...] = ()
    baseline: Baseline | None = None
    against: Against | None = None
    ladder: HoldoutBudget | None = None
    rival: Rival | None = None
    promotion_veto: str | None = None  # a sentence, such as: the eval changed with the candidate
    notes: tuple[str, ...] = ()
    first_signals: dict[str, float] = {}  # of the control that began the line of promotions
    clean: bool = False  # the project had no uncommitted change
    withhold_transcripts: bool = False  # what is written may be published
    command: tuple[str, ...] = ()  # pytest's arguments without the selection of tests
    options: dict[str, str] = {}  # digests of the project's own options, and of its `$VARIABLES`

    @property
    def unmatched(self) -> tuple[str, ...]:
        """The tasks that the control is known not to have."""
        control = self.baseline or self.against
        return control.unmatched if control else ()
