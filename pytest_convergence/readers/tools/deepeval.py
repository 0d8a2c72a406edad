"""A test run of deepeval. A test case is a task, and it passes when all of its metrics do."""

from __future__ import annotations

import re
from typing import Any

from msgspec import Struct

from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools import results

NAME = "a test run of deepeval"
SIGNS = ["testCases.*.metricsData", "testCases.*.trace", "conversationalTestCases.*.metricsData"]
_NUMBERED = re.compile(r"(conversational_)?test_case_\d+")


class _Metric(Struct, rename="camel"):
    name: str
    threshold: float | None = None
    strict_mode: bool | None = None
    evaluation_model: str | None = None
    success: bool | None = None
    flaky: bool = False  # its failure does not fail the case
    score: float | None = None
    reason: str | None = None
    error: str | None = None


class _Turn(Struct):
    role: str
    content: str = ""


class _Span(Struct, rename="camel"):
    metrics_data: list[_Metric] | None = None


class _Case(_Span, rename="camel"):
    name: str = ""
    success: bool | None = None
    input: str | None = None
    actual_output: str | None = None
    expected_output: str | None = None
    context: Any = None
    expected_tools: Any = None
    tools_called: list[dict[str, Any]] | None = None
    token_cost: float | None = None
    completion_time: float | None = None
    tags: list[str] | None = None
    trace: dict[str, Any] | None = None
    turns: list[_Turn] = []
    scenario: str | None = None
    expected_outcome: str | None = None


class _Run(Struct, rename="camel"):
    test_cases: list[dict[str, Any]] | None = None
    conversational_test_cases: list[dict[str, Any]] | None = None
    test_passed: int | None = None
    test_failed: int | None = None


def read(source: Source, document: dict[str, Any]) -> None:
    run = source.typed(document, _Run)
    records = (run.test_cases or []) + (run.conversational_test_cases or [])
    cases = source.typed(records, list[_Case])
    judged = [case.success for case in cases if case.success is not None]
    if run.test_passed is not None and run.test_failed is not None:
        source.check_count(run.test_passed + run.test_failed, len(judged), "test case")
    source.check_figure("`testPassed`", run.test_passed, sum(judged))
    source.pairs_by_content = True
    trials = [
        results.Result(f"test case {number}", _row(case) | _ending(source, case), record)
        for number, (case, record) in enumerate(zip(cases, records, strict=True), 1)
    ]
    results.add(source, trials)


def _row(case: _Case) -> dict[str, Any]:
    metrics = case.metrics_data or []
    # A simulated user answers the system under test, so only the opening turn is the task's.
    opening = next((turn.content for turn in case.turns if turn.role == "user"), "")
    answers = [turn.content for turn in case.turns if turn.role == "assistant"]
    task = results.Case(
        "" if _NUMBERED.fullmatch(case.name) else case.name,
        case.input or case.scenario or opening,
        digest([case.expected_output, case.expected_outcome, case.expected_tools, case.context]),
    )
    return {
        **task.row((m.name, m.threshold, bool(m.strict_mode), m.evaluation_model) for m in metrics),
        "expected": case.expected_output or case.expected_outcome,
        "output": answers[-1] if answers else case.actual_output,
        "messages": case.turns or None,
        "tool_calls": case.tools_called,
        "slice": case.tags,
        "cost_usd": case.token_cost,
        "latency_ms": results.milliseconds(case.completion_time),
        "metrics": results.own_metrics({m.name: m.score for m in metrics if not m.error}),
    }


def _ending(source: Source, case: _Case) -> dict[str, Any]:
    trace = case.trace or {}
    kinds = [[trace], *(spans or [] for key, spans in trace.items() if key.endswith("Spans"))]
    spans = [case, *(span for kind in source.typed(kinds, list[list[_Span]]) for span in kind)]
    metrics = [metric for span in spans for metric in span.metrics_data or ()]
    failed = {m.name: m.reason for m in metrics if m.success is False and not (m.error or m.flaky)}
    errors = [metric.error for metric in metrics if metric.error]
    if case.success is None:
        errors.append("No metric judged it.")
    if not case.success and (failed or errors):
        return results.ending(failed, errors)
    return {"outcome": "passed" if case.success else "missed"}
