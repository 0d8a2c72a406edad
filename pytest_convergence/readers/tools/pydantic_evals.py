"""An EvaluationReport of pydantic-evals, as JSON. A case passes when all of its assertions hold."""

from __future__ import annotations

import re
from typing import Any

from msgspec import Struct

from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools import results
from pytest_convergence.text import quoted

NAME = "a report of pydantic-evals"
SIGNS = ["cases.*.inputs cases.*.assertions cases.*.scores", "cases failures.*.error_stacktrace"]
_CURE = "Give the dataset an evaluator that returns a boolean or a number."
_NUMBERED = re.compile(r"Case \d+")
_REPEAT = re.compile(r" \[(\d+)/(\d+)]$")


class _Evaluation(Struct):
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
    assertions: dict[str, _Evaluation] = {}
    scores: dict[str, _Evaluation] = {}
    labels: dict[str, _Evaluation] = {}
    evaluator_failures: list[_Evaluation] = []
    task_duration: float | None = None
    error_message: str | None = None  # where the task itself raised

    @property
    def repeat(self) -> tuple[int, int]:
        """Which run of its case this is, and of how many."""
        found = self.source_case_name and _REPEAT.search(self.name)
        return (int(found[1]), int(found[2])) if found else (1, 1)


class _Report(Struct):
    cases: list[dict[str, Any]]
    failures: list[dict[str, Any]] = []
    name: str = ""


def read(source: Source, document: dict[str, Any]) -> None:
    report = source.typed(document, _Report)
    records = report.cases + report.failures
    cases = source.typed(records, list[_Case])
    repeats = {case.source_case_name: case.repeat[1] for case in cases if case.source_case_name}
    source.check_count(sum(repeats.values()), len(cases), "run")
    source.arm, source.pairs_by_content = report.name or source.arm, True
    trials = [
        results.Result(f"case {quoted(case.name)}", _row(case), record, _scores(case))
        for case, record in sorted(zip(cases, records, strict=True), key=lambda p: p[0].repeat)
    ]
    by_assertions = any(case.assertions for case in cases) and not source.choices.scorers
    if by_assertions or all(trial.row["outcome"] != "passed" for trial in trials):
        for trial in trials:
            trial.row["metrics"] |= results.own_metrics(trial.scores)
        results.add(source, trials)
    else:
        results.pick_scorer(source, trials, _CURE)
        results.add_scored(source, trials)


def _scores(case: _Case) -> dict[str, float]:
    values = {name: score.value for name, score in case.scores.items()}
    return {name: v for name, v in values.items() if isinstance(v, int | float) and v == v}


def _row(case: _Case) -> dict[str, Any]:
    name, own = case.source_case_name or case.name, dict(case.metrics)
    title = "" if _NUMBERED.fullmatch(name) else name
    task = results.Case(title, results.as_input(case.inputs), digest(case.expected_output))
    evaluations = [*case.assertions.values(), *case.scores.values(), *case.labels.values()]
    row = {
        **task.row((e.source, e.evaluator_version) for e in evaluations + case.evaluator_failures),
        "expected": case.expected_output,
        "output": case.output,
        "tokens": results.total(own.pop("input_tokens", 0), own.pop("output_tokens", 0)),
        "cost_usd": own.pop("cost", None),
        "latency_ms": results.milliseconds(case.task_duration),
        "metrics": results.own_metrics(own),
    }
    if case.error_message is not None:  # no evaluator ran, so the report does not name them
        return row | {"outcome": "errored", "message": case.error_message, "fingerprint": None}
    failed = {name: each.reason for name, each in case.assertions.items() if not each.value}
    return row | results.ending(failed, [each.error_message for each in case.evaluator_failures])
