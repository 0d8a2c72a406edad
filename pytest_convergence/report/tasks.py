"""The per-task table, of a comparison or of one arm: its order, its columns and its cells."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from msgspec.structs import astuple

from pytest_convergence.model.result import Arm, Comparison, LoneRow, Result, TaskRow
from pytest_convergence.model.trials import USAGE_METRICS
from pytest_convergence.report import cells, overview
from pytest_convergence.report.cells import DisplayTable, metric_name, table
from pytest_convergence.text import counted, quoted

_SYMBOLS = {"passed": "✓", "missed": "✗", "errored": "!", "void": "∅", None: "–"}
_OUTCOMES = "✓ passed, ✗ missed, ! errored, ∅ void"
_MOST_COUNTERS = 6
_MOST_CHIPS = 20

Chip = tuple[Any, ...]  # a seed, and then how it ended in each arm


class Movement(IntEnum):
    """In the order of the table. A task whose passes stay may still fall or rise in a metric."""

    REGRESSED = 0
    MISSED = 1  # in an arm that is compared with no other
    FELL = 2
    FIXED = 3
    ROSE = 4
    UNPAIRED = 5
    SAME = 6


class Entry(NamedTuple):
    movement: Movement
    row: TaskRow | LoneRow
    chips: Sequence[Chip]


class Listing(NamedTuple):
    arms: tuple[str, ...]  # the control and a candidate, or one arm
    entries: Sequence[Entry]
    table: DisplayTable  # a row for each entry, without its chips
    tally: str
    legend: str
    omitted: int


def listings(result: Result) -> list[Listing]:
    """One for each candidate, the deciding one first, or else that of the only arm."""
    compared = [_compared(each, result.primary) for each in overview.leader_first(result)]
    return compared or [_alone(name, arm) for name, arm in result.arms.items()]


def stands_out(chip: Chip) -> bool:
    """Whether the arms ended differently, or the only arm did not pass."""
    return bool(chip[1] != (chip[2] if len(chip) > 2 else "passed"))


def has_miss(row: LoneRow) -> bool:
    return any(outcome in ("missed", "errored") for _, outcome in row.seeds)


def with_chips(listing: Listing) -> DisplayTable:
    headers, rows, numeric = listing.table
    lines = [[*row, _chips(e.chips)] for row, e in zip(rows, listing.entries, strict=True)]
    return DisplayTable([*headers, "Seeds"], lines, [*numeric, False])


def _compared(comparison: Comparison, primary: str) -> Listing:
    rows = _by_movement(comparison, primary)
    used = {name for row in comparison.rows for name, means in row.metrics.items() if any(means)}
    own = _counters(name for name in comparison.metrics if name in used)
    rates = {name for name in own if comparison.metrics[name].rate}

    def counter(row: TaskRow, name: str) -> str:
        means = row.metrics.get(name, ())
        return " → ".join(dict.fromkeys(cells.level(name, m, rate=name in rates) for m in means))

    def line(movement: Movement, row: TaskRow) -> list[str]:
        moved = "" if movement == Movement.SAME else f" {movement.name.lower()}"
        return [
            _name(row),
            _behaviour(row),
            _passes(*row.control),
            (_passes(*row.candidate) + moved).strip(),
            *(counter(row, name) for name in own),
            *(cells.relative(*row.metrics.get(name, (None, None))) for name in USAGE_METRICS),
        ]

    arms = comparison.control, comparison.candidate
    metrics = map(metric_name, (*own, *USAGE_METRICS))
    headers = ["Task", "Behaviour", *(quoted(arm, 40) for arm in arms), *metrics]
    moved = f"{comparison.regressed:,} regressed and {comparison.fixed:,} fixed"
    return Listing(
        arms,
        [Entry(movement, row, list(map(astuple, row.seeds))) for movement, row in rows],
        table(headers, (line(*pair) for pair in rows), numeric=range(4, len(headers))),
        f"{quoted(comparison.candidate)}: {moved}, of {counted(comparison.tasks, 'task')}.",
        f"A chip is one seed, control → candidate: {_OUTCOMES}, – not run.",
        comparison.rows_omitted,
    )


def _alone(name: str, arm: Arm) -> Listing:
    used = {metric for row in arm.rows for metric, mean in row.metrics.items() if mean}
    metrics = [*_counters(metric for metric in arm.metrics if metric in used), *USAGE_METRICS]
    entries, lines = [], []
    for row in arm.rows:
        outcomes = [outcome for _, outcome in row.seeds]
        passes, scored = outcomes.count("passed"), len(outcomes) - outcomes.count("void")
        otherwise = Movement.UNPAIRED if "void" in outcomes else Movement.SAME
        entries.append(Entry(Movement.MISSED if has_miss(row) else otherwise, row, row.seeds))
        means = (cells.level(m, row.metrics.get(m), rate=m in arm.rates) for m in metrics)
        lines.append([_name(row), _passes(passes, scored), *means])

    headers = ["Task", "Passes", *map(metric_name, metrics)]
    missed = sum(entry.movement == Movement.MISSED for entry in entries)
    return Listing(
        (name,),
        entries,
        table(headers, lines, numeric=range(2, len(headers))),
        f"{quoted(name)}: {missed:,} with a miss, of {counted(len(entries), 'task')} listed.",
        f"A chip is one seed: {_OUTCOMES}.",
        arm.rows_omitted,
    )


def _by_movement(comparison: Comparison, primary: str) -> list[tuple[Movement, TaskRow]]:
    # Other scores move a little on nearly every task, so only the primary one and flags count.
    signs = {
        name: -1 if estimate.better == "lower" else 1
        for name, estimate in comparison.metrics.items()
        if name == primary or (estimate.gating and estimate.rate)
    }

    def movement(row: TaskRow) -> Movement:
        if row.status != "same":
            return Movement[row.status.upper()]
        gains = [signs[name] * (b - a) for name, (a, b) in row.metrics.items() if name in signs]
        if min(gains, default=0) < 0:
            return Movement.FELL
        return Movement.ROSE if any(gains) else Movement.SAME

    return sorted(((movement(row), row) for row in comparison.rows), key=lambda pair: pair[0])


def _counters(nonzero: Iterable[str]) -> list[str]:
    """The metrics that get a column before cost, latency and tokens."""
    return [name for name in nonzero if name not in USAGE_METRICS][:_MOST_COUNTERS]


def _name(row: TaskRow | LoneRow) -> str:
    return quoted(row.label) + (" (critical)" if row.critical else "")


def _behaviour(row: TaskRow) -> str:
    """Whether the output or the tool calls differ between the arms at the same seed."""
    if row.changed is None:
        return ""
    differing, compared = row.changed
    if not differing:
        return "no change"
    return "changed" if differing == compared else f"changed {differing}/{compared}"


def _passes(passes: int, trials: int) -> str:
    return f"{passes}/{trials}" if trials else ""


def _chips(chips: Sequence[Chip]) -> str:
    """One chip for each seed. Of very many, those that stand out are kept."""
    shown = chips
    if len(chips) > _MOST_CHIPS:
        shown = sorted(chips, key=stands_out, reverse=True)[:_MOST_CHIPS]
        shown.sort(key=lambda chip: chip[0])
    words = [f"`s{seed} {'→'.join([_SYMBOLS[end] for end in ends])}`" for seed, *ends in shown]
    if len(shown) < len(chips):
        words.append(f"and {len(chips) - len(shown):,} more")
    return " ".join(words)
