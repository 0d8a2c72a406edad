"""Give the tasks of a result their labels, and take out all that would name a held-out one."""

from __future__ import annotations

import re
from typing import TypeVar

from msgspec.structs import replace

from pytest_convergence.model.result import (
    Comparison,
    Confirmation,
    Finding,
    Gate,
    MarginOutcome,
    Result,
)
from pytest_convergence.model.run import Failure, Run
from pytest_convergence.redaction.task_names import TaskNames

_ID = re.compile(r"\[.*]", re.DOTALL)
_EXCEPTION = re.compile(r"[\w.]+(Error|Exception)\b")
WithFindings = TypeVar("WithFindings", Gate, Comparison, Confirmation, MarginOutcome, Result)


def redact(result: Result, names: TaskNames) -> Result:
    """Rows and buckets need nothing: the gate makes them of visible tasks only."""
    return replace(
        _labelled(result, names),
        comparisons=tuple(_comparison(each, names) for each in result.comparisons),
        gates=tuple(_labelled(gate, names) for gate in result.gates),
        run=_run(result.run, names) if names.hidden else result.run,
    )


def _labelled(record: WithFindings, names: TaskNames) -> WithFindings:
    def labelled(finding: Finding) -> Finding:
        tasks, detail = names.labels(finding.tasks), names.in_sentence(finding.detail)
        return replace(finding, tasks=tasks, detail=detail)

    return replace(record, findings=tuple(map(labelled, record.findings)))


def _comparison(comparison: Comparison, names: TaskNames) -> Comparison:
    if confirmation := comparison.confirmation:
        fields = ("suspected", "broken", "fixed", "unconfirmed", "lost")
        lists = {field: names.labels(getattr(confirmation, field)) for field in fields}
        confirmation = replace(_labelled(confirmation, names), **lists)
    margin = comparison.margin and _labelled(comparison.margin, names)
    return replace(_labelled(comparison, names), confirmation=confirmation, margin=margin)


def _run(run: Run, names: TaskNames) -> Run:
    baseline, against = run.baseline, run.against
    if baseline:
        baseline = replace(baseline, unmatched=names.in_full(baseline.unmatched))
    if against:
        fields = ("unmatched", "deleted", "untested")
        against = replace(against, **{f: names.in_full(getattr(against, f)) for f in fields})
    return replace(
        run,
        baseline=baseline,
        against=against,
        failures=tuple(map(_failure, run.failures)),
        cut=run.cut and names.in_sentence(run.cut),
        notes=tuple(map(names.in_sentence, run.notes)),
        command=tuple(word for word in run.command if word.rpartition("=")[2] not in names.hidden),
    )


def _failure(failure: Failure) -> Failure:
    """Its parameters and its message may come from any task."""
    raised = _EXCEPTION.match(failure.message)
    return replace(failure, name=_ID.sub("", failure.name), message=raised[0] if raised else "")
