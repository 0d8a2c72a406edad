"""The summary that ends a run in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pytest_convergence.model.result import Comparison, Result
from pytest_convergence.report import overview, tables, tasks
from pytest_convergence.report.cells import DisplayTable, Tone
from pytest_convergence.report.console import paint, table_lines
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.text import counted, listed, quoted

_MOST_ROWS = 20
_MOST_GATES = 10
_MOST_TASKS = 3
_MOST_NOTES = 10
_LEAST_LATENCY_MS = 1


def summary_lines(result: Result, *, color: bool, reports: Path | None = None) -> list[str]:
    """The verdict, the figures, and each failed gate. `reports` is the folder to point to."""

    def line(sentence: str, tone: Tone | None = None, *, bold: bool = False) -> str:
        text = terminal_line(sentence)
        return paint(text, tone, color=color, bold=bold) if tone else text

    tone = overview.tone(result)
    leading = overview.leader(result)
    failed = overview.failures(result)
    # Where each failed gate gets a line, the decision need not name them too.
    closing = [line(overview.decision(result, named=False), tone, bold=True)]
    closing += [f"  {line(name, tone)}: {line(reason)}" for name, reason in failed[:_MOST_GATES]]
    if (rest := len(failed) - _MOST_GATES) > 0:
        closing.append(f"  {counted(rest, 'more is', 'more are')} in the report.")
    if reports is not None:
        closing.append(line(f"Report: {reports / 'report.html'} (also .md and .json)"))

    paragraphs = [
        [
            line(f"{overview.status(result).upper()}  {result.headline}", tone, bold=True),
            line(result.summary),
        ],
        _shortened(_figures(result, leading), color=color),
        [
            *map(line, _findings(result, leading)),
            *(line(warning, "warn") for warning in overview.warnings(result)),
        ],
        closing,
    ]
    return [each for paragraph in paragraphs if paragraph for each in ("", *paragraph)][1:]


def _figures(result: Result, leading: Comparison | None) -> DisplayTable:
    if len(result.comparisons) > 1:
        return tables.candidate_table(result)
    if leading:
        measures = [
            each
            for each in tables.metric_measures(leading, result.primary)
            if each.metric == result.primary or _is_worth_a_line(each)
        ]
        return tables.estimate_table("Metric", measures, leading)
    alone = (tables.lone_metric_table(name, arm) for name, arm in result.arms.items())
    return next(alone, DisplayTable([], [], []))


def _is_worth_a_line(measure: tables.Measure) -> bool:
    """Not what is zero in both arms, nor the jitter in timing a call that does next to nothing."""
    estimate = measure.estimate
    floor = _LEAST_LATENCY_MS if measure.metric == "latency_ms" and not estimate.gating else 0
    return max(abs(estimate.control or 0), abs(estimate.candidate or 0)) > floor


def _shortened(table: DisplayTable, *, color: bool) -> list[str]:
    lines = table_lines(table._replace(rows=table.rows[:_MOST_ROWS]), color=color)
    if (rest := len(table.rows) - _MOST_ROWS) > 0:
        lines.append(f"{counted(rest, 'more row is', 'more rows are')} in the report.")
    return lines


def _findings(result: Result, leading: Comparison | None) -> Iterator[str]:
    spent = overview.spending(result)
    yield overview.extent(result) + (f"; spent {spent}." if spent else ".")
    if leading:
        whose = f" in {quoted(leading.candidate)}" if len(result.comparisons) > 1 else ""
        for status, count in (("regressed", leading.regressed), ("fixed", leading.fixed)):
            if labels := [row.label for row in leading.rows if row.status == status]:
                which = ", such as" if count > _MOST_TASKS else ":"
                named = listed(labels[:_MOST_TASKS])
                yield f"{counted(count, 'task')} {status}{whose}{which} {named}."
        for part in (leading.confirmation, leading.heldout, leading.cost):
            if part and part.sentence and part.sentence not in result.summary:
                yield part.sentence
        if leading.advice:
            yield leading.advice
    for arm in result.arms.values():
        if labels := [row.label for row in arm.rows if tasks.has_miss(row)]:
            yield f"Most misses: {listed(labels, _MOST_TASKS)}."
    yield from overview.notes(result)[:_MOST_NOTES]
