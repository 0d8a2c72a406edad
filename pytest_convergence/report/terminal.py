"""The summary that ends a run in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pytest_convergence.model.result import Result
from pytest_convergence.report import decision
from pytest_convergence.report.cells import Tone
from pytest_convergence.report.console import paint, table_lines
from pytest_convergence.report.content import Content
from pytest_convergence.report.details import facts, tables
from pytest_convergence.report.escape import terminal_line, terminal_text
from pytest_convergence.report.summary.opening import opening


def summary_lines(
    result: Result, *, color: bool, reports: Path | None = None, details: bool = False
) -> list[str]:
    """The opening of the report, and on request its figures. `reports` is the folder to name."""

    def line(sentence: str, tone: Tone | None = None, *, bold: bool = False) -> str:
        text = terminal_line(sentence)
        return paint(text, tone, color=color, bold=bold) if tone else text

    content = Content(result)
    first, tone = opening(content), decision.tone(result)
    top = [
        line(f"{decision.status(result).upper()}  {result.headline}", tone, bold=True),
        line(first.why),
        *([line(f"Next: {first.next_step}", "neutral", bold=True)] if first.next_step else []),
    ]
    figures = [line(f"{label}: {sentence}") for label, sentence in first.facts]
    figures += [line(f"Note: {note}", "warn") for note in first.notes]
    examples = []
    for title, *rest in first.examples:
        examples += [line(f"Example {title}"), *(f"  {line(each)}" for each in rest)]
    closing = [terminal_text(f"Rerun: {first.command}")] if first.command else []
    if reports is not None:
        closing.append(line(f"Report: {reports / 'report.html'} (also .md and .json)"))

    paragraphs = [top, figures + examples] if result.passed else [top, figures, examples]
    paragraphs += [*(_details(content, color=color) if details else ()), closing]
    return [each for paragraph in paragraphs if paragraph for each in ("", *paragraph)][1:]


def _details(content: Content, *, color: bool) -> Iterator[list[str]]:
    result = content.result
    sentences = facts.of_run(result)
    if len(result.comparisons) > 1:
        yield table_lines(tables.candidate_table(result), color=color)
    for view in content.views[:1]:
        yield table_lines(view.metric_table(), color=color)
        yield table_lines(view.signal_table(), color=color)
        sentences += view.evidence()
    sentences += [("Note", note) for note in content.notes]
    yield [terminal_line(f"{label}: {sentence}") for label, sentence in sentences]
    gates = tables.gate_table(result).rows
    yield [terminal_line(" ".join(row[:2]) + f": {row[-1]}") for row in gates]
