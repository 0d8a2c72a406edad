"""The results.json of a Terminal-Bench run. A task's attempts are its seeds."""

from __future__ import annotations

import re
from collections import Counter
from datetime import datetime
from typing import Any

from msgspec import Struct

from pytest_convergence.readers.parsing.files import json_document
from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools.results import Result, add, milliseconds, total
from pytest_convergence.text import quoted

NAME = "results of Terminal-Bench"
SIGNS = ["results.*.task_id results.*.is_resolved"]
_ATTEMPT = re.compile(r"\.(\d+)-of-(\d+)(\.|$)")
# The agent had its turn. Any other mode is a failure of the harness, the tests or the set-up.
_AGENTS_OWN = {"agent_timeout", "fatal_llm_parse_error"}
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

    @property
    def attempt(self) -> tuple[int, int]:
        """Which attempt this is, and of how many."""
        found = _ATTEMPT.search(self.trial_name)
        return (int(found[1]), int(found[2])) if found else (1, 1)


class _Run(Struct):
    results: list[_Trial]
    accuracy: float | None = None
    n_resolved: int | None = None
    n_unresolved: int | None = None
    resolved_ids: list[str] | None = None


class _Metadata(Struct):
    dataset_size: int = 0
    n_attempts: int = 1
    model_name: str | None = None


def read(source: Source, document: dict[str, Any]) -> None:
    run, beside = source.typed(document, _Run), source.path.with_name("run_metadata.json")
    known = json_document(beside) if source.path.name == "results.json" else {}
    metadata = source.typed(known, _Metadata)
    _check(source, run, metadata)
    trials = zip(run.results, document["results"], strict=True)
    results = [
        Result(f"trial {quoted(trial.trial_name)}", _row(trial, metadata), record)
        for trial, record in sorted(trials, key=lambda pair: (pair[0].task_id, pair[0].attempt))
    ]
    add(source, results)


def _check(source: Source, run: _Run, metadata: _Metadata) -> None:
    count = len(run.results)
    resolved = Counter(trial.task_id for trial in run.results if trial.is_resolved)
    if run.n_resolved is not None and run.n_unresolved is not None:
        source.check_count(run.n_resolved + run.n_unresolved, count, "trial")
    source.check_figure("`n_resolved`", run.n_resolved, resolved.total())
    source.check_figure("`accuracy`", run.accuracy, resolved.total() / count)
    if run.resolved_ids is not None:
        source.check_figure("the resolved tasks", len(set(run.resolved_ids)), len(resolved))
    names = [trial.trial_name for trial in run.results if _ATTEMPT.search(trial.trial_name)]
    source.check_figure("the number of trials", len(names), len(set(names)))
    # The harness rewrites its totals after each trial, so they do not show an interruption.
    attempts = sum({trial.task_id: trial.attempt[1] for trial in run.results}.values())
    planned = max(attempts, metadata.dataset_size * metadata.n_attempts, count)
    source.check_count(planned, count, "trial")


def _row(trial: _Trial, metadata: _Metadata) -> dict[str, Any]:
    mode = None if trial.failure_mode in ("unset", "none") else trial.failure_mode
    judged = mode in _AGENTS_OWN if mode else trial.is_resolved is not None
    start, end = trial.agent_started_at, trial.agent_ended_at
    return {
        "task": trial.task_id,
        "model": metadata.model_name,
        "outcome": "passed" if trial.is_resolved else "missed" if judged else "errored",
        "message": None if trial.is_resolved else mode,
        "input": trial.instruction,
        "fingerprint": trial.instruction and digest(trial.instruction),
        "tokens": total(trial.total_input_tokens, trial.total_output_tokens),
        "latency_ms": milliseconds(end.timestamp() - start.timestamp()) if start and end else None,
    }
