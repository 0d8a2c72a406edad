"""Where the champion falls short, which engine should work on it, and what it is told."""

from __future__ import annotations

import random
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_convergence.controller.strategies import thompson_pick
from pytest_convergence.history import log, standings
from pytest_convergence.loop import briefing, rubric
from pytest_convergence.loop.config import Config
from pytest_convergence.loop.evaluation import Evaluation, blockers
from pytest_convergence.loop.judging import Judges
from pytest_convergence.loop.state import Focus, Round, State
from pytest_convergence.model.trials import Trial
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import clip, number

_RECENT_ROUNDS = 15
_SHOWN_MISSES = 5
_EVIDENCE_MISSES = 40  # after a pivot that asks for evidence
_OUTPUT_CHARS = 300
_PATCH_CHARS = 6_000
_ARCHIVED_SLICES = 10
OTHER_RUNS = 200  # that may have come between this loop's own in the history


class Diagnosis(NamedTuple):
    focus: Focus | None
    facts: dict[str, Any]


def diagnose(judges: Judges) -> Diagnosis:
    """From the visible tasks and the rubric. A pivot's redirection holds until a change is kept."""
    state, evaluation = judges.workspace.state, judges.evaluation
    pivot = state.pivot if state.pivot and state.pivot.after >= state.champion.round else None
    ranked = [Focus("item", name) for name in rubric.having("fail", state.champion.scorecard)]
    facts: dict[str, Any] = {}
    if evaluation:
        run = judges.champion_run()
        result = evaluation.alone(run)
        buckets = result.arms["champion"].buckets
        ranked = [Focus(bucket.by, bucket.name) for bucket in buckets] + ranked
        reasons = [gate.reason for gate in blockers(result)]
        facts["diagnosis"] = {"summary": result.summary, "blockers": reasons, "buckets": buckets}
    others = [each for each in ranked if not pivot or each != pivot.set_aside]
    focus = next(iter(others or ranked), None)
    if evaluation:
        thorough = pivot and pivot.action == "gather-evidence"
        examples = _examples(evaluation, run, None if thorough else focus, len(state.rounds))
        facts["misses"] = [
            {
                "task": trial.task,
                "message": clip(trial.message or trial.outcome, _OUTPUT_CHARS),
                "output": clip(trial.output or "", _OUTPUT_CHARS),
            }
            for trial in islice(examples, _EVIDENCE_MISSES if thorough else _SHOWN_MISSES)
        ]
    return Diagnosis(focus, {**facts, "focus": focus})


def _examples(
    evaluation: Evaluation, run: RunFolder, focus: Focus | None, seed: int
) -> Iterator[Trial]:
    """One miss a task, in an order that differs by round. Without misses, the worst scores."""
    one_a_task = {trial.task: trial for trial in evaluation.misses(run, focus)}
    missed = sorted(one_a_task)
    random.Random(seed).shuffle(missed)
    yield from (run.journal.load(one_a_task[task]) for task in missed)
    if not missed and evaluation.primary != "passed":
        for trial, mean in evaluation.weakest(run):
            yield replace(run.journal.load(trial), message=f"{evaluation.primary} {number(mean)}")


def worker_brief(judges: Judges, record: Round, diagnosis: Diagnosis) -> dict[str, str]:
    """The brief, and the patches of the archive's changes that were not kept, by file name."""
    workspace, state, evaluation = judges.workspace, judges.workspace.state, judges.evaluation
    best = _archive(workspace.history, evaluation.settings.suite, state) if evaluation else {}
    patches, archive = {}, []
    for name, (each, score) in best.items():
        file = None if each.outcome == "kept" else f"round-{each.round}.patch"
        if file and file not in patches:
            patches[file] = workspace.patch(str(each.commit))
        archive.append({"slice": name, "round": each.round, "score": score, "patch": file})
    facts = {
        "round": record.round,
        "engine": record.engine,
        "champion": record.parent,
        **briefing.aims(workspace.config, state.champion.scorecard),
        **diagnosis.facts,
        **briefing.memory(state),
        "archive": archive,
    }
    if state.rounds and (last := state.rounds[-1]).commit and last.outcome != "kept":
        facts["last_patch"] = clip(workspace.patch(last.commit), _PATCH_CHARS)
    return briefing.brief("worker", judges.instructions[record.engine], facts) | patches


def _archive(history: Path, suite: str | None, state: State) -> dict[str, tuple[Round, float]]:
    """For each slice that a change lifted, the round that did best on it, and its visible score."""
    rounds = {each.run: each for each in state.rounds if each.run}
    recent = log.last(history, len(rounds) + OTHER_RUNS, suite=suite) if rounds else []
    best = standings.archive([entry for entry in recent if entry.run in rounds])
    lifts = {name: each.entry.sign * (each.lift or 0) for name, each in best.items()}
    leading = sorted(lifts, key=lambda name: -lifts[name])[:_ARCHIVED_SLICES]
    return {n: (rounds[best[n].entry.run], best[n].score) for n in leading if lifts[n] > 0}


def pick_engine(config: Config, state: State, focus: Focus | None) -> str:
    """The engine that a pivot names, else one that is mapped to the focus, else any."""
    names = list(config.engines)
    if state.pivot and state.pivot.after == len(state.rounds):
        if state.pivot.engine in names:
            return state.pivot.engine
        names = [name for name in names if name != state.pivot.avoid] or names
    subject = focus.name.casefold() if focus else None
    mapped = [
        name
        for name in names
        for pattern in map(str.casefold, config.engines[name].buckets)
        if subject and (subject == pattern or fnmatchcase(subject, pattern))
    ]
    rewards: dict[str, list[float]] = {name: [] for name in mapped or names}
    for each in state.rounds[-_RECENT_ROUNDS:]:
        if each.engine in rewards and each.outcome != "unfinished":
            # A gain that was not kept may be overfitting, which must not earn more rounds.
            rewards[each.engine].append((each.gain or 1) if each.outcome == "kept" else 0)
    return thompson_pick(rewards, random.Random(f"{state.base}:{len(state.rounds)}"))
