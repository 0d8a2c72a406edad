"""The few trials that a report quotes, before and after the change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from operator import eq
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_convergence.model.result import Answer, Comparison, Example, LoneRow, Result, TaskRow
from pytest_convergence.model.trials import Loader, Trial, TrialKey
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.redaction.trials import redacted
from pytest_convergence.report import decision
from pytest_convergence.report.tasks.conversation import calls_text, last_answer
from pytest_convergence.report.tasks.movement import (
    Moved,
    Movement,
    movements,
    sign_of,
    trial_gain,
    worse_in,
)
from pytest_convergence.text import clip

MOST_EXAMPLES = 3
_GATES_ON_LOSS = ("regression", "max_drop", "margin")
_EXCERPT_CHARS = 160
_ABOUT_A_TASK = ("id", "slice", "cluster", "critical", "heldout")
_CONTEXT_CHARS = 20  # before the first difference


class _Pick(NamedTuple):
    row: TaskRow | LoneRow
    seed: int
    metric: str | None = None  # given where the seed that did worst in it is wanted instead


def with_examples(result: Result, trials: Sequence[Trial], load: Loader) -> Result:
    """Only tasks that the result lists are quoted, so no held-out one is."""
    leading = decision.leader(result)
    arms = (leading.control, leading.candidate) if leading else tuple(result.arms)
    ranked = _changes(result, leading) if leading else _misses(result)
    picks = list(islice(ranked, MOST_EXAMPLES))
    wanted = {pick.row.task for pick in picks}
    found = {trial.key: trial for trial in trials if trial.task in wanted}
    secrets = Secrets()

    def whole(trial: Trial) -> Trial:
        trial = load(trial)
        withheld = result.run.withhold_transcripts
        return redacted(replace(trial, transcript=None) if withheld else trial, secrets)

    def sides(row: TaskRow | LoneRow, seed: int) -> list[Trial]:
        both = [trial for arm in arms if (trial := found.get(TrialKey(row.task, arm, seed)))]
        return both if len(both) == len(arms) else []

    examples = []
    for row, seed, metric in picks:
        pair = sides(row, seed)
        if leading and metric and isinstance(row, TaskRow):
            sign = sign_of(leading.metrics[metric])
            pairs = filter(None, (sides(row, each.seed) for each in row.seeds))
            pair = min(pairs, key=lambda p: trial_gain(p[0], p[1], metric, sign) or 0, default=pair)
        if pair:
            examples.append(_example(row, list(map(whole, pair)), result.primary))
    return replace(result, examples=tuple(examples))


def _changes(result: Result, comparison: Comparison) -> Iterator[_Pick]:
    """Tasks that a failed gate names come first. Small moves are quoted only where they are all."""
    moved = [each for each in movements(comparison, result.primary) if each.row.control[1]]
    failed = [gate for gate in decision.failed_gates(result) if gate.arm == comparison.candidate]
    named = {task for gate in failed for each in gate.findings if each.fails for task in each.tasks}
    signals = result.signals.get(comparison.candidate, {})
    alike = dict(e for g in failed if g.kind in signals for e in signals[g.kind].examples)
    blamed = [e for e in moved if e.row.label in named or e.row.task in alike]

    def having(*kinds: Movement) -> list[Moved]:
        return [each for each in moved if each.movement in kinds]

    losses, gains = having(Movement.REGRESSED), having(Movement.FIXED)
    if comparison.verdict == "worse" or any(gate.kind in _GATES_ON_LOSS for gate in failed):
        losses = losses or having(Movement.FELL)
    elif comparison.verdict == "better":
        gains = gains or having(Movement.ROSE)
    ordered = [*blamed, *losses, *gains] if failed else [*gains[:1], *losses[:1], *gains, *losses]
    picks = [_Pick(e.row, alike.get(e.row.task, _telling_seed(e))) for e in ordered]
    if metric := decision.failed_metric(result, comparison):
        worse = [_Pick(row, row.seeds[0].seed, metric) for row in worse_in(comparison, metric)]
        picks = picks + worse if comparison.verdict == "worse" else worse + picks
    seen: dict[str, _Pick] = {}
    return (pick for pick in picks if seen.setdefault(pick.row.task, pick) is pick)


def _telling_seed(moved: Moved) -> int:
    """The seed that moved furthest the task's way."""
    way = 1 if moved.gain > 0 else -1
    seeds = zip(moved.row.seeds, moved.seed_gains, strict=True)
    return max(seeds, key=lambda each: (each[1] is not None, way * (each[1] or 0)))[0].seed


def _misses(result: Result) -> Iterator[_Pick]:
    for arm in result.arms.values():
        for row in arm.rows:
            missed = (seed for seed, outcome in row.seeds if outcome in ("missed", "errored"))
            yield from (_Pick(row, seed) for seed in islice(missed, 1))


def _example(row: TaskRow | LoneRow, sides: Sequence[Trial], primary: str) -> Example:
    texts = [(t.predicted or last_answer(t)) if t.output is None else t.output for t in sides]
    if len(set(texts)) == 1 and len(calls := [calls_text(t.tool_calls or ()) for t in sides]) > 1:
        texts = list(calls) if calls[0] != calls[1] else texts
    same = _common_start(texts[0] or "", texts[-1] or "") if len(set(texts)) > 1 else 0
    values = {}
    if isinstance(row, TaskRow) and primary in row.metrics:
        values = {pair.seed: each for pair, each in zip(row.seeds, row.values, strict=False)}
    *control, candidate = (
        Answer(
            outcome=trial.outcome,
            value=value,
            text=None if text is None else _excerpt(text, same),
            reason=clip(trial.reason or trial.message or "", _EXCERPT_CHARS) or None,
            captured=trial.output is None
            and not (trial.messages or trial.predicted)
            and bool(text)
            and bool(trial.transcript),
        )
        for trial, text, value in zip(
            sides, texts, values.get(sides[-1].seed, (None, None)), strict=False
        )
    )
    return Example(
        task=row.task,
        label=row.label,
        seed=sides[-1].seed,
        input=clip(_asked(sides[-1].input or sides[0].input or ""), _EXCERPT_CHARS) or None,
        control=control[0] if control else None,
        candidate=candidate,
    )


def _asked(text: str) -> str:
    """A task file's entry without its braces, and without the keys that only file the task."""
    try:
        entry = msgspec.json.decode(text, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return text
    return "; ".join(f"{key}: {value}" for key, value in entry.items() if key not in _ABOUT_A_TASK)


def _common_start(a: str, b: str) -> int:
    return sum(1 for _ in takewhile(bool, map(eq, a, b)))


def _excerpt(text: str, same: int) -> str:
    """The start of the text, or if the arms agree on that, from just before where they part."""
    if same > 2 * _CONTEXT_CHARS:
        word = text.find(" ", same - _CONTEXT_CHARS, same) + 1
        text = "…" + text[word or same - _CONTEXT_CHARS :]
    return clip(text, _EXCERPT_CHARS)
