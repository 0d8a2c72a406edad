"""Colour and tables for a terminal."""

from __future__ import annotations

import os
import sys

from pytest_convergence.report.cells import Badge, DisplayTable, Tone
from pytest_convergence.report.escape import terminal_line

_CODES = {"good": "32", "bad": "31", "warn": "33", "neutral": "39"}


def wants_color() -> bool:
    """Whether standard output is a terminal whose user has not asked for plain text."""
    return (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


def paint(text: str, tone: Tone, *, color: bool, bold: bool = False) -> str:
    """Colour text that is already escaped."""
    return f"\x1b[{'1;' if bold else ''}{_CODES[tone]}m{text}\x1b[0m" if color else text


def table_lines(table: DisplayTable, *, color: bool) -> list[str]:
    if not table.rows:
        return []
    from tabulate import tabulate

    def shown(cell: str) -> str:
        # Backticks only add noise around a name that has a cell to itself.
        text = terminal_line(
            cell[1:-1] if cell.count("`") == 2 and cell[0] == cell[-1] == "`" else cell
        )
        return paint(text, cell.tone, color=color) if isinstance(cell, Badge) else text

    text = tabulate(
        [[shown(cell) for cell in row] for row in table.rows],
        [shown(header) for header in table.headers],
        tablefmt="plain",
        colalign=["right" if numeric else "left" for numeric in table.numeric],
        disable_numparse=True,
    )
    caption = [terminal_line(table.caption)] if table.caption else []
    return [line.rstrip() for line in text.split("\n")] + caption
