"""All that a loop remembers. Of the held-out tasks, it holds only where their trials are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from pytest_convergence.loop.config import Config, Item
from pytest_convergence.loop.roles.answers import Action, Proposal, Verdict

FORMAT = 2
_FORMAT_1_HOLDOUT = 0.3

Status = Literal["APPROVED", "MAX_ROUNDS_REACHED", "BUDGET_SPENT", "NOT_VERIFIED", "STUCK"]
Outcome = Literal[
    "kept",
    "no-gain",  # judged, and not shown to be better
    "regressed",  # a rubric item that passed now fails, or it gains but fails a gate
    "broken",  # a check or the eval runs on the champion, but not with this change
    "vetoed",
    "rejected",  # by the watchdog, or for a shortcut
    "conflict",  # it won, but clashes with a change that was kept first
    "empty",
    "repeat",
    "crashed",
    "timed-out",
    "unfinished",  # the loop ended before the change was judged
]


class Mark(Struct, frozen=True, omit_defaults=True):
    """How one rubric item stands."""

    status: Literal["pass", "fail", "not-verified"]
    detail: str = ""  # a command's output, or the critic's finding


Scorecard = dict[str, Mark]


class Focus(Struct, frozen=True):
    """What a round is aimed at: a bucket of misses, or a failing rubric item."""

    by: Literal["slice", "message", "item"]
    name: str


class Champion(Struct, kw_only=True):
    """The best version so far, with all the kept changes. Only a look certifies it."""

    commit: str
    round: int = 0  # 0: the commit that the loop began from
    scorecard: Scorecard | None = None  # None: not yet checked
    verdict: Verdict | None = None  # the critic's
    run: str | None = None  # its latest trials, in the run's last arm
    level: float | None = None  # of an eval that is one number


class Look(Struct, kw_only=True):
    """One test of the champion against the first version."""

    round: int
    commit: str
    certified: bool = False
    reason: str = ""  # without held-out figures
    run: str | None = None
    level: float | None = None  # of an eval that is one number
    gain: float | None = None


class Draft(Struct, frozen=True):
    """Work that was not kept, from which the next round begins all the same."""

    commit: str
    round: int
    rounds_left: int
    scorecard: Scorecard = {}
    may_regress: bool = False  # it is a change of course, which needs time to catch up


class Idea(Struct, kw_only=True):
    id: int
    engine: str
    proposal: Proposal
    status: Literal["waiting", "built", "unfit"] = "waiting"
    rating: float = 1_000  # Elo
    objection: str = ""  # why its analogy does not fit


class Round(Struct, kw_only=True, omit_defaults=True):
    """One line of the log."""

    round: int
    engine: str
    parent: int  # the round that it began from; 0 is the first version
    outcome: Outcome
    reason: str = ""
    note: str = ""  # the worker's own words
    focus: Focus | None = None
    misses: tuple[int, int] | None = None  # of the focus: the champion's, and this change's
    files: tuple[str, ...] = ()
    commit: str | None = None
    tree: str | None = None
    same_as: int | None = None  # the earlier round that it repeats
    marks: dict[str, str] = {}
    regressed: tuple[str, ...] = ()
    critic: Verdict | None = None
    gain: float | None = None  # on the visible tasks; above zero is better
    collapsed: tuple[str, ...] = ()  # signals that fire with this change and not without it
    run: str | None = None  # its trials, under runs/
    slices: dict[str, float] = {}  # its score on those that it clearly lifted; higher is better
    idea: int | None = None
    may_return: bool = False  # it lost under a stricter rule than today's, so it is no repeat
    carried: bool = False  # not kept, but the next round began from it
    cost_usd: float = 0
    seconds: float = 0

    @property
    def shrank(self) -> bool:
        return bool(self.misses and self.misses[1] < self.misses[0])


def kept(rounds: Sequence[Round]) -> list[Round]:
    return [each for each in rounds if each.outcome == "kept"]


class Pivot(Struct, frozen=True):
    after: int  # the round that it followed
    stall: str
    action: Action
    guidance: str = ""
    engine: str | None = None  # to be used next
    avoid: str | None = None  # an engine not to be used next
    set_aside: Focus | None = None


class State(Struct, kw_only=True):
    format: int = FORMAT
    config: Config  # as it was accepted, so that an edit to the file changes nothing by itself
    branch: str
    base: str
    champion: Champion
    base_run: str | None = None
    rounds: list[Round] = []
    looks: list[Look] = []
    open_look: str | None = None  # a run that the gate may have seen just before a kill
    unconfirmed_branch: str | None = None
    draft: Draft | None = None
    ideas: list[Idea] = []
    rubric: dict[str, Item] | None = None  # from --rubric or the critic, in place of the file's
    default_holdout: float | None = None  # for a project that holds out nothing
    eval_seconds: float = 0  # of one run of the first version
    noise: float = 0  # of an eval that is one number: the standard deviation of its repeats
    seeds_used: int = 0
    known_shortcuts: list[tuple[str, str]] | None = None  # what the first version does too
    at_gate: tuple[Round, Champion] | None = None  # only in format 1
    critique: str = ""
    lessons: list[str] = []
    pivot: Pivot | None = None
    stuck: str | None = None  # why; only new guidance from the user lifts it
    spent_usd: float = 0
    unpriced: int = 0  # calls of agents that reported no cost
    seconds: float = 0
    check_seconds: dict[str, float] = {}
    scratch: list[str] = []  # folders to remove, should the loop be killed
    status: Status | None = None
    reason: str = ""

    @property
    def certified(self) -> Look | None:
        return next((look for look in reversed(self.looks) if look.certified), None)

    @property
    def confirmed(self) -> Champion | Look:
        """The version that the loop's branch holds. A rubric alone needs no look."""
        return (self.certified or Champion(commit=self.base)) if self.config.eval else self.champion

    @property
    def pivot_is_spent(self) -> bool:
        """A measured gain since the pivot shows that it worked, and earns another."""
        return bool(self.pivot and not any(r.gain for r in kept(self.rounds[self.pivot.after :])))

    @property
    def awaits_look(self) -> bool:
        looked = any(look.commit == self.champion.commit for look in self.looks)
        return self.confirmed.round != self.champion.round and not looked


def upgrade(state: State, promoted: Mapping[str | None, str]) -> None:
    """Put format 1 in today's terms. `promoted` has the history's promoting runs, by commit.

    It kept only what the promotion gate passed, so its champion is certified. Its split stays,
    since workers have seen the visible side.
    """
    if state.at_gate and (run := promoted.get(state.at_gate[1].commit)):
        record, state.champion = state.at_gate
        record.outcome, record.run = "kept", run
        state.rounds.append(record)
    if state.config.eval and (number := state.champion.round):
        commit, run = state.champion.commit, state.rounds[number - 1].run
        state.looks = [Look(round=number, commit=commit, certified=True, run=run)]
    for each in state.rounds:
        each.may_return = each.outcome == "no-gain" and (each.gain or 0) > 0
    state.format, state.at_gate, state.default_holdout = FORMAT, None, _FORMAT_1_HOLDOUT


class Ended(Exception):
    """The loop stops here. `private` may speak of held-out tasks, and is only for the terminal."""

    def __init__(self, status: Status, reason: str, private: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.private = status, reason, private


class Reverted(Exception):
    """The round stops here, and its change is not kept."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome, self.reason = outcome, reason
