"""The few trials that a report quotes, before and after the change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from operator import eq
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_convergence.model.result import Answer, Comparison, Example, LoneRow, Result, TaskRow
from pytest_convergence.model.trials import Loader, Trial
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
    seeds: Sequence[int]
    metric: str = ""  # of several seeds, the one that did worst in it is quoted


def with_examples(result: Result, trials: Sequence[Trial], load: Loader) -> Result:
    """Only tasks that the result lists are quoted, so no held-out one is."""
    leading = decision.leader(result)
    arms = (leading.control, leading.candidate) if leading else tuple(result.arms)
    picks = list(islice(_changes(result, leading) if leading else _misses(result), MOST_EXAMPLES))
    wanted = {pick.row.task for pick in picks}
    found = {(t.task, t.arm, t.seed): t for t in trials if t.task in wanted}
    secrets, examples = Secrets(), []
    for row, seeds, metric in picks:
        by_seed = ([found[key] for a in arms if (key := (row.task, a, s)) in found] for s in seeds)
        pairs = [pair for pair in by_seed if len(pair) == len(arms)]
        if leading and metric:
            sign = sign_of(leading.metrics[metric])
            pairs.sort(key=lambda pair: trial_gain(pair[0], pair[1], metric, sign) or 0)
        for pair in pairs[:1]:
            sides = list(map(load, pair))
            if result.run.withhold_transcripts:
                sides = [replace(trial, transcript=None) for trial in sides]
            examples.append(_example(row, [redacted(t, secrets) for t in sides], result.primary))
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
    picks = [_Pick(e.row, [alike.get(e.row.task, _telling_seed(e))]) for e in ordered]
    if metric := decision.failed_metric(result, comparison):
        worse = [_Pick(r, [s.seed for s in r.seeds], metric) for r in worse_in(comparison, metric)]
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
            if missed := [seed for seed, outcome in row.seeds if outcome in ("missed", "errored")]:
                yield _Pick(row, missed[:1])


def _example(row: TaskRow | LoneRow, sides: Sequence[Trial], primary: str) -> Example:
    """`sides` has the control's trial, if there is a control, and then the candidate's."""
    seed, values = sides[-1].seed, {}
    if isinstance(row, TaskRow) and primary in row.metrics:
        values = {pair.seed: each for pair, each in zip(row.seeds, row.values, strict=False)}
    texts = [(t.predicted or last_answer(t)) if t.output is None else t.output for t in sides]
    calls = [calls_text(trial.tool_calls or ()) for trial in sides]
    if texts[0] == texts[-1] and calls[0] != calls[-1]:
        texts = list(calls)
    same = 0 if texts[0] == texts[-1] else _common_start(texts[0] or "", texts[-1] or "")
    excerpts = [text and _excerpt(text, same) for text in texts]
    *control, candidate = map(_answer, sides, excerpts, values.get(seed, (None, None)))
    return Example(
        task=row.task,
        label=row.label,
        seed=seed,
        input=clip(_asked(sides[-1].input or sides[0].input or ""), _EXCERPT_CHARS) or None,
        control=control[0] if control else None,
        candidate=candidate,
    )


def _answer(trial: Trial, text: str | None, value: float | None) -> Answer:
    recorded = trial.output is not None or trial.messages or trial.predicted
    return Answer(
        outcome=trial.outcome,
        value=value,
        text=text,
        reason=clip(trial.reason or trial.message or "", _EXCERPT_CHARS) or None,
        captured=bool(text and trial.transcript and not recorded),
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
