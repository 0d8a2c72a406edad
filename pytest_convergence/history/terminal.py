"""The history in a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_convergence.history.view import EvalHistory
from pytest_convergence.report.cells import Badge, DisplayTable, table
from pytest_convergence.report.console import paint, table_lines
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.text import number, quoted

_BARS = "▁▂▃▄▅▆▇█"


def history_lines(history: EvalHistory, *, color: bool) -> Iterator[str]:
    yield paint(terminal_line(history.champion), "neutral", color=color, bold=True)
    yield terminal_line(history.title + ".")
    yield from map(terminal_line, history.facts())
    runs = f"The last {len(history.recent)} runs" if len(history.runs) > history.most else "Runs"
    for title, content in (
        ("The champion's line", history.champion_line()),
        ("The archive: the best candidate for each slice", history.archive()),
        ("Signals over time", _signals(history)),
        (runs, history.run_table()),
    ):
        if content.rows:
            yield ""
            yield paint(title, "neutral", color=color, bold=True)
            yield from table_lines(content, color=color)


def _signals(history: EvalHistory) -> DisplayTable:
    rows = []
    for name, by_run in history.signals.items():
        readings = list(by_run.values())
        first, newest = readings[0], readings[-1]
        fired = sum(reading.fired for reading in readings)
        rows.append(
            [
                quoted(name),
                _sparkline([reading.value for reading in readings]),
                number(round(first.value, 4)),
                number(round(newest.value, 4)),
                "" if newest.threshold is None else number(newest.threshold),
                Badge(f"fired in {fired} of {len(readings)}" if fired else "ok"),
            ]
        )
    headers = ["signal", "trend", "first", "latest", "threshold", "status"]
    return table(headers, rows, numeric=range(2, 5))


def _sparkline(values: Sequence[float]) -> str:
    """Drawn from zero, so that a small wobble looks small."""
    low, high = min(0, *values), max(0, *values)
    return "".join(_BARS[round(7 * (value - low) / (high - low or 1))] for value in values)
