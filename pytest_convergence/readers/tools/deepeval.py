"""A test run of deepeval. A test case is a task, and it passes when all of its metrics do."""

from __future__ import annotations

import re
from typing import Any

from msgspec import Struct

from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools.marks import judge_failure, own_metrics
from pytest_convergence.readers.tools.naming import Case, chosen_columns, numbered, task_names

_WHAT = "a test run of deepeval"
_KINDS = ("testCases", "conversationalTestCases")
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


class _Span(Struct, rename="camel"):
    metrics_data: list[_Metric] | None = None


class _Trace(_Span, rename="camel"):
    base_spans: list[_Span] | None = None
    agent_spans: list[_Span] | None = None
    llm_spans: list[_Span] | None = None
    retriever_spans: list[_Span] | None = None
    tool_spans: list[_Span] | None = None


class _Turn(Struct):
    role: str
    content: str = ""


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
    trace: _Trace | None = None
    turns: list[_Turn] = []
    scenario: str | None = None
    expected_outcome: str | None = None


class _Totals(Struct, rename="camel"):
    test_passed: int | None = None
    test_failed: int | None = None


def recognises(value: dict[str, Any]) -> bool:
    run = _unwrapped(value)
    cases = [case for kind in _KINDS if isinstance(run.get(kind), list) for case in run[kind]]
    return any(isinstance(case, dict) and case.keys() & {"metricsData", "trace"} for case in cases)


def read(source: Source, value: dict[str, Any]) -> None:
    run = _unwrapped(value)
    records = [
        record
        for kind in _KINDS
        for record in source.shaped(run.get(kind) or [], list[dict[str, Any]], _WHAT)
    ]
    cases = source.shaped(records, list[_Case], _WHAT)
    totals, marks = source.shaped(run, _Totals, _WHAT), [case.success for case in cases]
    if totals.test_passed is not None and totals.test_failed is not None:
        judged = len(marks) - marks.count(None)
        source.check_count(totals.test_passed + totals.test_failed, judged, "test case")
    source.check_figure("`testPassed`", totals.test_passed, marks.count(True))

    identities = list(map(_identity, cases))
    names, chosen = task_names(identities), chosen_columns(source, records)
    source.pairs_by_content = True
    source.add(
        numbered(
            (f"test case {n}", {"task": names[key], "arm": source.arm, **_row(case, key), **own})
            for n, (case, key, own) in enumerate(zip(cases, identities, chosen, strict=True), 1)
        )
    )


def _unwrapped(value: dict[str, Any]) -> dict[str, Any]:
    inner = value.get("testRunData")
    return inner if isinstance(inner, dict) else value


def _identity(case: _Case) -> Case:
    # A simulated user answers the system under test, so only the opening turn is the task's.
    opening = next((turn.content for turn in case.turns if turn.role == "user"), "")
    expected = [case.expected_output, case.expected_outcome, case.expected_tools, case.context]
    title = "" if _NUMBERED.fullmatch(case.name) else case.name
    return Case(title, case.input or case.scenario or opening, digest(expected))


def _row(case: _Case, identity: Case) -> dict[str, Any]:
    metrics = case.metrics_data or []
    checks = {(m.name, m.threshold, bool(m.strict_mode), m.evaluation_model) for m in metrics}
    answers = [turn.content for turn in case.turns if turn.role == "assistant"]
    return {
        "fingerprint": digest([identity.input, identity.rest, sorted(map(digest, checks))]),
        "input": identity.input,
        "expected": case.expected_output or case.expected_outcome,
        "output": answers[-1] if answers else case.actual_output,
        "messages": [{"role": turn.role, "content": turn.content} for turn in case.turns] or None,
        "tool_calls": case.tools_called,
        "slice": case.tags,
        "cost_usd": case.token_cost,
        "latency_ms": case.completion_time and 1000 * case.completion_time,
        "metrics": own_metrics({m.name: m.score for m in metrics if not m.error}),
        **_ending(case, metrics + _of_components(case.trace or _Trace())),
    }


def _of_components(trace: _Trace) -> list[_Metric]:
    kinds = trace.base_spans, trace.agent_spans, trace.llm_spans, trace.retriever_spans
    spans = [trace, *(span for kind in (*kinds, trace.tool_spans) for span in kind or ())]
    return [metric for span in spans for metric in span.metrics_data or ()]


def _ending(case: _Case, metrics: list[_Metric]) -> dict[str, Any]:
    if case.success:
        return {"outcome": "passed"}
    if failed := [m for m in metrics if m.success is False and not m.error and not m.flaky]:
        message = f"Failed: {', '.join(dict.fromkeys(metric.name for metric in failed))}."
        return {"outcome": "missed", "message": message, "reason": failed[0].reason}
    if error := next((metric.error for metric in metrics if metric.error), None):
        return judge_failure(error)
    return judge_failure("No metric judged it.") if case.success is None else {"outcome": "missed"}
