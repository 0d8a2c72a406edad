"""An EvaluationReport of pydantic-evals, as JSON. A case passes when all of its assertions hold."""

from __future__ import annotations

import re
from typing import Any

from msgspec import Struct

from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools import marks
from pytest_convergence.readers.tools.naming import (
    Case,
    as_input,
    chosen_columns,
    numbered,
    task_names,
)
from pytest_convergence.text import quoted

_WHAT = "a report of pydantic-evals"
_CURE = "Give the dataset an evaluator that returns a boolean or a number."
_NUMBERED = re.compile(r"Case \d+")
_REPEAT = re.compile(r" \[(\d+)/(\d+)]$")


class _Result(Struct):
    value: Any = None
    reason: str | None = None
    error_message: str = ""  # in place of a value, where the evaluator failed
    source: Any = None  # the evaluator's name and arguments
    evaluator_version: str | None = None


class _Case(Struct):
    name: str
    source_case_name: str | None = None  # set where cases are repeated
    inputs: Any = None
    expected_output: Any = None
    output: Any = None
    metrics: dict[str, float | None] = {}
    assertions: dict[str, _Result] = {}
    scores: dict[str, _Result] = {}
    labels: dict[str, _Result] = {}
    evaluator_failures: list[_Result] = []
    task_duration: float | None = None
    error_message: str | None = None  # where the task itself raised


class _Report(Struct):
    cases: list[dict[str, Any]]
    failures: list[dict[str, Any]] = []
    name: str = ""


def recognises(value: dict[str, Any]) -> bool:
    cases, failures = value.get("cases"), value.get("failures")
    if not isinstance(cases, list):
        return False
    needed = {"name", "inputs", "assertions", "scores"} if cases else {"name", "error_stacktrace"}
    listed = cases or (failures if isinstance(failures, list) else [])
    return bool(listed) and all(isinstance(each, dict) and needed <= each.keys() for each in listed)


def read(source: Source, value: dict[str, Any]) -> None:
    report = source.shaped(value, _Report, _WHAT)
    records = report.cases + report.failures
    cases = source.shaped(records, list[_Case], _WHAT)
    repeats = {case.source_case_name: _repeat(case)[1] for case in cases if case.source_case_name}
    source.check_count(sum(repeats.values()), len(cases), "run")

    names, samples = task_names(map(_identity, cases)), []
    pairs = zip(cases, chosen_columns(source, records), strict=True)
    for case, chosen in sorted(pairs, key=lambda pair: _repeat(pair[0])):
        row = {"task": names[_identity(case)], "arm": report.name or source.arm, **_row(case)}
        scores = {n: s.value for n, s in case.scores.items() if isinstance(s.value, int | float)}
        scores = {name: score for name, score in scores.items() if score == score}
        samples.append(marks.Marked(f"case {quoted(case.name)}", row | chosen, scores))
    rows = numbered((place, row) for place, row, _ in samples)
    source.pairs_by_content = True
    by_assertions = any(case.assertions for case in cases) and not source.choices.scorers
    if by_assertions or all(row["outcome"] != "passed" for _, row in rows):
        for sample in samples:
            sample.row["metrics"] |= marks.own_metrics(sample.marks)
        source.add(rows)
    else:
        marks.add_marked(source, samples, marks.pick_scorer(source, samples, _CURE))


def _repeat(case: _Case) -> tuple[int, int]:
    """Which run of its case this is, and of how many."""
    found = case.source_case_name and _REPEAT.search(case.name)
    return (int(found[1]), int(found[2])) if found else (1, 1)


def _identity(case: _Case) -> Case:
    name = case.source_case_name or case.name
    title = "" if _NUMBERED.fullmatch(name) else name
    return Case(title, as_input(case.inputs), digest(case.expected_output))


def _row(case: _Case) -> dict[str, Any]:
    identity, own = _identity(case), dict(case.metrics)
    row = {"input": identity.input, "expected": case.expected_output, "metrics": {}}
    if case.error_message is not None:
        return row | {"outcome": "errored", "message": case.error_message}
    results = [*case.assertions.values(), *case.scores.values(), *case.labels.values()]
    evaluators = {
        digest([r.source, r.evaluator_version]) for r in results + case.evaluator_failures
    }
    row |= {
        "outcome": "passed",
        "fingerprint": digest([identity.input, identity.rest, sorted(evaluators)]),
        "output": case.output,
        "tokens": (own.pop("input_tokens", 0) or 0) + (own.pop("output_tokens", 0) or 0) or None,
        "cost_usd": own.pop("cost", None),
        "latency_ms": case.task_duration and 1000 * case.task_duration,
        "metrics": marks.own_metrics(own),
    }
    if failed := {name: each for name, each in case.assertions.items() if not each.value}:
        reason = next((each.reason for each in failed.values() if each.reason), None)
        row |= {"outcome": "missed", "message": f"Failed: {', '.join(failed)}.", "reason": reason}
    elif case.evaluator_failures:
        row |= marks.judge_failure(case.evaluator_failures[0].error_message)
    return row
