"""The collapse signals against their thresholds."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_convergence.model.result import Signal
from pytest_convergence.report.cells import Badge, DisplayTable, table
from pytest_convergence.report.console import paint, table_lines
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.text import clip, number, quoted

_MOST_DETAILS = 8
_MOST_INTERVENTIONS = 10
# These serve the gate; a diagnosis quotes them where they matter.
_UNSHOWN_DETAILS = ("median_bytes", "median_length", "twin_share", "worse_p_value", "tasks")


def signal_lines(signals: Mapping[str, Signal], *, color: bool) -> list[str]:
    """The full view for a terminal: every signal, then what to try for each one that fired."""
    plain = signal_table(signals)
    rows = [[Badge(word.upper()), *rest] for word, *rest in plain.rows]
    lines = table_lines(plain._replace(rows=rows), color=color)
    for name, signal in fired(signals).items():
        lines += ["", paint(terminal_line(alarm(name, signal)), "bad", color=color)]
        lines += [f"  - {terminal_line(advice)}" for advice in interventions(signal)]
    return lines


def signal_table(
    signals: Mapping[str, Signal],
    control: Mapping[str, Signal] | None = None,
    arms: tuple[str, str] = ("", "Value"),
) -> DisplayTable:
    """One arm's signals, beside the control's values if given. `arms` head those two columns."""
    rows = (
        [
            Badge(signal.status),
            quoted(name),
            reading((control or {}).get(name)),
            reading(signal),
            limit(signal),
            f"{signal.n:,}",
            details(signal),
        ]
        for name, signal in signals.items()
    )
    return table(["State", "Signal", *arms, "Fires", "n", "Details"], rows, numeric=range(2, 6))


def fired(signals: Mapping[str, Signal]) -> dict[str, Signal]:
    return {name: signal for name, signal in signals.items() if signal.status == "warn"}


def alarm(name: str, signal: Signal, arm: str | None = None) -> str:
    where = "" if arm is None else f" in {quoted(arm)}"
    return f"{quoted(name)} fired{where}. {signal.diagnosis}".strip()


def interventions(signal: Signal) -> tuple[str, ...]:
    return tuple(filter(str.strip, signal.interventions[:_MOST_INTERVENTIONS]))


def reading(signal: Signal | None) -> str:
    return "" if signal is None or signal.value is None else _figure(signal.value)


def limit(signal: Signal) -> str:
    return "" if signal.threshold is None else f"{signal.fires} {number(signal.threshold)}"


def details(signal: Signal) -> str:
    """The figures behind the value, or what to record to get one."""
    if signal.status == "unknown":
        return signal.diagnosis
    parts = [
        f"{clip(key, 40).replace('_', ' ')} "
        + (quoted(value) if isinstance(value, str) else _figure(value))
        for key, value in signal.details.items()
        if value is not None and key not in _UNSHOWN_DETAILS
    ]
    return ", ".join(parts[:_MOST_DETAILS])


def _figure(value: float) -> str:
    return number(round(value, 4))
