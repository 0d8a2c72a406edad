"""The results.json of a Terminal-Bench run. A task's attempts are its seeds."""

from __future__ import annotations

import re
from collections import Counter
from datetime import datetime
from typing import Any

from msgspec import Struct

from pytest_convergence.readers.parsing.files import json_document
from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools.naming import chosen_columns, numbered
from pytest_convergence.text import quoted

_WHAT = "results of Terminal-Bench"
_ATTEMPT = re.compile(r"\.(\d+)-of-(\d+)(\.|$)")
# The agent had its turn. Any other mode is a failure of the harness, the tests or the set-up.
_AGENTS_OWN = {"unset", "none", "agent_timeout", "fatal_llm_parse_error"}
_AGENTS_OWN |= {"context_length_exceeded", "output_length_exceeded"}


class _Trial(Struct):
    task_id: str
    trial_name: str = ""
    instruction: str = ""
    is_resolved: bool | None = None
    failure_mode: str | None = None
    total_input_tokens: int | None = None
    total_output_tokens: int | None = None
    agent_started_at: datetime | None = None
    agent_ended_at: datetime | None = None


class _Results(Struct):
    results: list[_Trial]
    accuracy: float | None = None
    n_resolved: int | None = None
    n_unresolved: int | None = None
    resolved_ids: list[str] | None = None


class _Metadata(Struct):
    dataset_size: int = 0
    n_attempts: int = 1
    model_name: str | None = None


def recognises(value: dict[str, Any]) -> bool:
    results = value.get("results")
    return (
        isinstance(results, list)
        and bool(results)
        and all(isinstance(each, dict) and "task_id" in each for each in results)
        and any("is_resolved" in each for each in results)
    )


def read(source: Source, value: dict[str, Any]) -> None:
    run = source.shaped(value, _Results, _WHAT)
    beside = source.path.with_name("run_metadata.json")
    known = json_document(beside) if source.path.name == "results.json" else {}
    metadata = source.shaped(known, _Metadata, _WHAT)
    _check(source, run, metadata)
    trials = sorted(
        zip(run.results, chosen_columns(source, value["results"]), strict=True),
        key=lambda pair: (pair[0].task_id, _attempt(pair[0])),
    )
    source.add(
        numbered(
            (f"trial {quoted(t.trial_name)}", _row(t, source.arm, metadata.model_name) | chosen)
            for t, chosen in trials
        )
    )


def _check(source: Source, run: _Results, metadata: _Metadata) -> None:
    count = len(run.results)
    resolved = Counter(trial.task_id for trial in run.results if trial.is_resolved)
    if run.n_resolved is not None and run.n_unresolved is not None:
        source.check_count(run.n_resolved + run.n_unresolved, count, "trial")
    source.check_figure("`n_resolved`", run.n_resolved, resolved.total())
    source.check_figure("`accuracy`", run.accuracy, resolved.total() / count)
    if run.resolved_ids is not None:
        source.check_figure("the resolved tasks", len(set(run.resolved_ids)), len(resolved))
    if names := [trial.trial_name for trial in run.results if _ATTEMPT.search(trial.trial_name)]:
        source.check_figure("the number of trials", len(names), len(set(names)))
    # The harness rewrites its totals after each trial, so they do not show an interruption.
    attempts = {trial.task_id: _attempt(trial)[1] for trial in run.results}
    planned = max(sum(attempts.values()), metadata.dataset_size * metadata.n_attempts)
    source.check_count(max(planned, count), count, "trial")


def _attempt(trial: _Trial) -> tuple[int, int]:
    """Which attempt this is, and of how many."""
    found = _ATTEMPT.search(trial.trial_name)
    return (int(found[1]), int(found[2])) if found else (1, 1)


def _row(trial: _Trial, arm: str, model: str | None) -> dict[str, Any]:
    mode, start, end = trial.failure_mode or "unset", trial.agent_started_at, trial.agent_ended_at
    return {
        "task": trial.task_id,
        "arm": arm,
        "model": model,
        "outcome": "passed"
        if trial.is_resolved
        else "missed"
        if mode in _AGENTS_OWN
        else "errored",
        "message": None if trial.is_resolved or mode in ("unset", "none") else mode,
        "input": trial.instruction,
        "fingerprint": digest(trial.instruction) if trial.instruction else None,
        # Agents that do not count their tokens report 0.
        "tokens": (trial.total_input_tokens or 0) + (trial.total_output_tokens or 0) or None,
        "latency_ms": 1000 * max(0, end.timestamp() - start.timestamp()) if start and end else None,
    }
