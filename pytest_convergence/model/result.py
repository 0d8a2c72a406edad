"""The finished result. report.json is exactly this, and every other report is drawn from it.

Sentences mark foreign text with backticks (`text.quoted`). Held-out tasks are never named.
"""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_convergence.model.metrics import Direction
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import GateMode
from pytest_convergence.model.trials import CallCounts, Outcome

FORMAT = 1
MAX_TASK_ROWS = 10_000  # in one result, shared among its comparisons

Verdict = Literal["better", "worse", "tie", "inconclusive", "not-verified"]
# "higher" and "lower" are for metrics that have no direction.
Change = Literal["better", "worse", "higher", "lower", "same", "unclear"]


class Record(Struct, frozen=True, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        """The value as report.json holds it."""
        content: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return content


class Finding(Record, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that the gate found, as figures. `report.wording` has each kind's sentences."""

    kind: str
    arm: str = ""
    fails: bool = True  # False: a fact or a warning
    subject: str = ""  # the metric, slice or signal
    observed: float | None = None
    threshold: float | None = None
    control: float | None = None  # the control's value, where `observed` is the candidate's
    bound: float | None = None  # the worst that is not ruled out
    rate: bool = False  # these four are shares, shown in percent and points
    p_value: float | None = None
    level: float | None = None  # what `p_value` had to reach
    count: int = 0
    total: int = 0  # what `count` is out of, or would have to be
    cap: int = 0  # what `count` may grow to
    tasks: tuple[str, ...] = ()  # by name in the gate, and by label once redacted
    detail: str = ""  # a finer kind, or foreign text such as an error's message


class Estimate(Record, frozen=True, kw_only=True):
    """One metric: candidate minus control, over paired trials, with each task's seeds averaged."""

    control: float | None
    candidate: float | None
    delta: float | None = None
    relative: float | None = None  # delta over the control's value
    ci: tuple[float, float] | None = None  # 95%; None with under two tasks
    p_value: float | None = None  # over tasks; two-sided, unadjusted
    suite_p_value: float | None = None  # over (task, seed) pairs; two-sided, unadjusted
    tasks: int = 0
    change: Change = "unclear"
    better: Direction | None = None
    rate: bool = False  # a share of trials, shown in percent and points
    gating: bool = False


class SeedPair(Record, frozen=True, array_like=True, gc=False):
    seed: int
    control: Outcome | None  # None: that trial did not run
    candidate: Outcome | None


class TaskRow(Record, frozen=True, kw_only=True):
    task: str
    label: str  # the short name, unique within the result
    status: Literal["regressed", "fixed", "same", "unpaired"]  # by pass rate
    control: tuple[int, int]  # passes, paired trials
    candidate: tuple[int, int]
    changed: tuple[int, int] | None  # seeds on which behaviour differs, seeds compared
    seeds: tuple[SeedPair, ...]
    metrics: dict[str, tuple[float, float]]  # the control's and the candidate's mean
    slice: tuple[str, ...] = ()
    critical: bool = False
    # The primary metric at each of `seeds`, unless that is the pass rate.
    values: tuple[tuple[float | None, float | None], ...] = ()


class LoneRow(Record, frozen=True, kw_only=True):
    """A task of an arm that is compared with no other."""

    task: str
    label: str
    seeds: tuple[tuple[int, Outcome], ...]
    metrics: dict[str, float]  # means
    slice: tuple[str, ...] = ()
    critical: bool = False


class Bucket(Record, frozen=True, kw_only=True):
    """Misses that have a slice, or a kind of message, in common."""

    by: Literal["slice", "message"]
    name: str  # the slice, or one of the alike messages
    misses: int
    share: float  # of the arm's misses
    tasks: tuple[str, ...]  # the labels of a few of them


class Cost(Record, frozen=True, kw_only=True):
    control_per_success: float | None
    candidate_per_success: float | None
    per_extra_success: float | None
    sentence: str = ""


class Confirmation(Record, frozen=True, kw_only=True):
    """Suspected breaks, and what fresh seeds said about them. Tasks are given by label."""

    suspected: tuple[str, ...]
    broken: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = ()  # suspected, and not run again
    lost: tuple[str, ...] = ()  # unconfirmed because their fresh trials were void or never ran
    trials: int = 0
    pooled_p_value: float | None = None  # one-sided
    worse: bool = False
    drop_cleared: bool = False  # a fall past max_drop did not repeat
    findings: tuple[Finding, ...] = ()
    sentence: str = ""


class MarginOutcome(Record, frozen=True, kw_only=True):
    """Whether a loss as large as the margin is ruled out, for each metric that has one."""

    ruled_out: bool
    trials: int  # on further seeds
    findings: tuple[Finding, ...] = ()
    sentence: str = ""


class Preference(Record, frozen=True, kw_only=True):
    """What a judge made of the pairs of outputs, from the candidate's side."""

    wins: int
    losses: int
    ties: int
    differing: int  # pairs whose outputs were not equal
    flipped: int  # those in which the order changed the judge's choice
    sentence: str = ""


class HeldOut(Record, frozen=True, kw_only=True):
    """The primary metric on each side of the split."""

    visible: Estimate
    heldout: Estimate | None  # None: the candidate earned no look
    tasks: int
    gap: float | None  # visible gain minus held-out gain: a sign of overfitting
    looked: bool
    looks_left: int | None = None
    optimism: float | None = None  # the gain that luck gives the best of the candidates tried
    findings: tuple[Finding, ...] = ()
    sentence: str = ""


class Comparison(Record, frozen=True, kw_only=True):
    control: str
    candidate: str
    verdict: Verdict
    passed: bool  # this candidate passed all its gates
    headline: str = ""
    summary: str = ""  # the verdict in one plain sentence
    test: str = ""  # the test that was used, as a sentence
    advice: str | None = None  # what would decide an undecided run
    tasks: int
    seeds: int
    pairs: int
    clusters: int | None
    fixed: int
    regressed: int
    metrics: dict[str, Estimate]  # the primary metric first
    pass_k: Estimate | None  # the share of tasks passed on every seed; None with one seed
    noise_floor: float | None
    detectable: float | None  # the smallest gain that this run finds four times in five
    cost: Cost | None
    slices: dict[str, Estimate]  # the primary metric
    confirmation: Confirmation | None
    heldout: HeldOut | None
    rows: tuple[TaskRow, ...]  # regressions first, unchanged tasks last
    rows_omitted: int
    margin: MarginOutcome | None = None
    possible_loss: float | None = None  # the largest that a pass without a margin leaves open
    preference: Preference | None = None
    findings: tuple[Finding, ...] = ()  # what `summary`, `test`, `advice` and `notes` say
    notes: tuple[str, ...] = ()


class Arm(Record, frozen=True, kw_only=True):
    """One arm by itself. Means count errored trials as misses and leave out void ones."""

    params: dict[str, Any]
    tasks: int
    planned: int
    passed: int
    missed: int
    errored: int
    void: int
    retries: int = 0  # attempts that were repeated
    metrics: dict[str, float]
    pass_k: tuple[float, ...]  # pass^1, pass^2, ...: the chance that k seeds of a task all pass
    slices: dict[str, float]  # the primary metric, on visible tasks
    cost_usd: float | None  # all trials: errored, void, reused and confirming ones too
    spent_usd: float | None  # without the reused ones
    models: tuple[str, ...]
    judges: tuple[str, ...]
    errors: tuple[Bucket, ...]  # errored and void trials, by cause
    buckets: tuple[Bucket, ...]  # misses, the largest bucket first
    # The rest is filled in only where the run has no other arm.
    rates: tuple[str, ...] = ()  # the metrics that are shares of trials
    rows: tuple[LoneRow, ...] = ()  # most misses first
    rows_omitted: int = 0


class Signal(Record, frozen=True, kw_only=True):
    """A sign of collapse. Return one from `pytest_convergence_signals` to add your own."""

    status: Literal["ok", "warn", "unknown"]
    value: float | None = None
    threshold: float | None = None
    n: int = 0
    fires: Literal["below", "above"] = "below"
    details: dict[str, float | str | None] = {}
    diagnosis: str = ""  # why it fired, or what to record to make it known
    interventions: tuple[str, ...] = ()
    examples: tuple[tuple[str, int], ...] = ()  # visible tasks and seeds that show it


class Gate(Record, frozen=True, kw_only=True):
    name: str
    kind: str = ""  # the rule or the signal
    arm: str = ""
    passed: bool
    reason: str = ""
    findings: tuple[Finding, ...] = ()
    blocking: bool = True  # False where another candidate was promoted, so this fails nothing


class Answer(Record, frozen=True, kw_only=True):
    """An excerpt of what one arm did in a trial."""

    outcome: Outcome
    value: float | None = None  # the primary metric, unless that is the pass rate
    text: str | None = None
    reason: str | None = None  # the judge's, or the message of a miss
    captured: bool = False  # the text is from a model call that was seen, not recorded


class Example(Record, frozen=True, kw_only=True):
    """One seed of a visible task, before and after the change."""

    task: str
    label: str
    seed: int
    input: str | None = None
    control: Answer | None = None  # None in a run of one arm
    candidate: Answer


class TrialCounts(Record, frozen=True, kw_only=True):
    planned: int
    run: int  # paid for now, confirmation included
    reused: int
    confirmation: int = 0


class Result(Record, frozen=True, kw_only=True):
    format: int = FORMAT
    passed: bool  # what the gates decided, in shadow too
    verdict: Verdict | None  # of the deciding comparison; None for one sound arm
    headline: str = ""
    summary: str = ""
    next_step: str | None = None
    deciding: str | None = None  # the candidate that the headline is about
    promoted: str | None
    gate: GateMode
    shadow: bool
    suite: str | None
    hypothesis: str | None
    primary: str
    score_range: tuple[float, float] | None
    trials: TrialCounts
    calls: CallCounts | None = None  # None: no model call was seen
    arms: dict[str, Arm]  # the control first
    comparisons: tuple[Comparison, ...]
    signals: dict[str, dict[str, Signal]]
    gates: tuple[Gate, ...]
    examples: tuple[Example, ...] = ()
    findings: tuple[Finding, ...] = ()  # what `notes` says
    notes: tuple[str, ...] = ()
    run: Run

    def __bool__(self) -> bool:
        """So that `assert compare(rows)` can fail."""
        return self.passed

    @property
    def blocks(self) -> bool:
        """Whether the exit code says failure."""
        return not self.passed and not self.shadow


def with_gate_kinds(result: Result) -> Result:
    """Earlier releases stored a gate's kind and arm only in its name, as `kind[arm]`."""

    def migrated(gate: Gate) -> Gate:
        arm = max((a for a in result.arms if gate.name.endswith(f"[{a}]")), key=len, default="")
        return replace(gate, kind=gate.name.removesuffix(f"[{arm}]"), arm=arm)

    return replace(result, gates=tuple(g if g.kind else migrated(g) for g in result.gates))
