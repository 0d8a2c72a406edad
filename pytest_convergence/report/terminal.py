"""The summary that ends a run in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pytest_convergence.model.result import Result
from pytest_convergence.report import caveats, overview, signals, tables
from pytest_convergence.report.cells import DisplayTable, Tone
from pytest_convergence.report.console import paint, table_lines
from pytest_convergence.report.escape import terminal_line, terminal_text
from pytest_convergence.report.opening import opening
from pytest_convergence.text import quoted


def summary_lines(
    result: Result, *, color: bool, reports: Path | None = None, details: bool = False
) -> list[str]:
    """The opening of the report, and on request its figures. `reports` is the folder to name."""

    def line(sentence: str, tone: Tone | None = None, *, bold: bool = False) -> str:
        text = terminal_line(sentence)
        return paint(text, tone, color=color, bold=bold) if tone else text

    result = overview.informative(result)
    first, tone = opening(result), overview.tone(result)
    top = [
        line(f"{overview.status(result).upper()}  {result.headline}", tone, bold=True),
        line(first.why),
        *([line(f"Next: {first.next_step}", "neutral", bold=True)] if first.next_step else []),
    ]
    figures = [line(f"{label}: {sentence}") for label, sentence in first.facts]
    figures += [line(f"Note: {caveat}", "warn") for caveat in first.caveats]
    examples = []
    for title, *rest in first.examples:
        examples += [line(f"Example {title}"), *(f"  {line(each)}" for each in rest)]
    closing = [terminal_text(f"Rerun: {first.command}")] if first.command else []
    if reports is not None:
        closing.append(line(f"Report: {reports / 'report.html'} (also .md and .json)"))

    paragraphs = [top, figures + examples] if result.passed else [top, figures, examples]
    paragraphs += [*(_details(result, color=color) if details else ()), closing]
    return [each for paragraph in paragraphs if paragraph for each in ("", *paragraph)][1:]


def _details(result: Result, *, color: bool) -> Iterator[list[str]]:
    leading = overview.leader(result)
    for table in _tables(result):
        yield table_lines(table, color=color)
    facts = [
        *overview.facts(result),
        *(overview.evidence(leading, result.primary) if leading else ()),
    ]
    facts += [("Note", caveat) for caveat in caveats.caveats(result)]
    yield [terminal_line(f"{label}: {sentence}") for label, sentence in facts]
    yield [
        terminal_line(" ".join(row[:2]) + f": {row[-1]}")
        for row in overview.gate_table(result).rows
    ]


def _tables(result: Result) -> Iterator[DisplayTable]:
    leading = overview.leader(result)
    if len(result.comparisons) > 1:
        yield tables.candidate_table(result)
    if leading is None:
        yield from (tables.lone_metric_table(name, arm) for name, arm in result.arms.items())
        yield from map(signals.signal_table, result.signals.values())
        return
    yield tables.estimate_table("Metric", tables.metric_measures(leading, result.primary), leading)
    own, control = (result.signals.get(arm, {}) for arm in (leading.candidate, leading.control))
    yield signals.signal_table(own, control, (quoted(leading.control), quoted(leading.candidate)))
