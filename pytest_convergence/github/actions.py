"""Speak to the GitHub Actions runner: annotations, the job summary and step outputs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pytest_convergence.github.event import in_actions
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.text import clip, encodable, listed

if TYPE_CHECKING:
    from pytest_convergence.model.result import Gate, Result

Level = Literal["error", "warning", "notice"]

MAX_SUMMARY_BYTES = 1024 * 1024  # per step; the runner drops a larger summary whole
MAX_ANNOTATIONS = 10  # per step and level
SMALLEST_SUMMARY = 2000
NO_RESULT = (
    "> [!CAUTION]\n"
    "> **Not verified.** The evals gave no result for this commit. The job's log says why."
)


def announce(result: Result, reports: Path) -> list[str]:
    """Write the job summary and the step outputs, and return the annotations of failed gates.

    `reports` is the folder that holds the reports. The caller prints each annotation on a fresh
    line. Outside GitHub Actions nothing happens.
    """
    if not in_actions():
        return []
    failed = [gate for gate in result.gates if not gate.passed]
    blocking = [gate for gate in failed if gate.blocking and result.blocks]
    harmless = [gate for gate in failed if not (gate.blocking and result.blocks)]
    lines = _gate_annotations("error", blocking) + _gate_annotations("warning", harmless)
    try:
        set_outputs(
            {
                "verdict": result.verdict or "none",
                "passed": result.passed,
                "report": (reports / "report.md").absolute(),
            }
        )
        _summarize(result)
    except OSError as error:
        lines.append(annotation("warning", f"Cannot write the job's summary or outputs: {error}"))
    return lines


def annotation(level: Level, message: str, *, title: str = "convergence") -> str:
    """One workflow command, whatever the message and the title hold."""
    title = _encoded(clip(title, 200)).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} title={title}::{_encoded(message)}"


def set_outputs(values: Mapping[str, object]) -> None:
    lines = []
    for name, value in values.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if text.isprintable():
            lines.append(f"{name}={text}\n")
        else:
            delimiter = os.urandom(16).hex()
            lines.append(f"{name}<<{delimiter}\n{text}\n{delimiter}\n")
    _append("GITHUB_OUTPUT", "".join(lines))


def add_summary(markdown: str) -> None:
    # The blank line ends any table or HTML block that another tool left open.
    _append("GITHUB_STEP_SUMMARY", f"\n{markdown}\n")


def _summarize(result: Result) -> None:
    from pytest_convergence.report.markdown import render_markdown

    file = Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))
    room = MAX_SUMMARY_BYTES - (file.stat().st_size if file.is_file() else 0)
    if room >= SMALLEST_SUMMARY:
        # Not all of it: another suite may report in the same step.
        add_summary(render_markdown(result, max_bytes=room // 2))


def _gate_annotations(level: Level, gates: list[Gate]) -> list[str]:
    shown = gates if len(gates) <= MAX_ANNOTATIONS else gates[: MAX_ANNOTATIONS - 1]
    lines = [annotation(level, gate.reason, title=f"convergence {gate.name}") for gate in shown]
    if rest := [gate.name for gate in gates[len(shown) :]]:
        lines.append(annotation(level, f"These gates failed too: {listed(rest, 25)}."))
    return lines


def _encoded(text: str) -> str:
    """On one line, which is cut well short of the 4,096 characters that the runner keeps."""
    return terminal_line(text).replace("%", "%25")


def _append(variable: str, text: str) -> None:
    if name := os.environ.get(variable):
        with Path(name).open("a", encoding="utf-8", newline="\n") as file:
            file.write(encodable(text))
