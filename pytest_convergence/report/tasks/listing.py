"""The table of tasks, of a comparison or of one arm. A chip shows how one seed ended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pytest_convergence.model.metrics import USAGE_METRICS
from pytest_convergence.model.result import Comparison, LoneRow, TaskRow
from pytest_convergence.report.cells import DisplayTable, without_constants
from pytest_convergence.report.tasks.movement import Moved, Movement
from pytest_convergence.text import listed, quoted

MOST_NAMED = 3  # in a sentence
_SYMBOLS = {"passed": "✓", "missed": "✗", "errored": "!", "void": "∅", None: "–"}
_OUTCOMES = "✓ passed, ✗ missed, ! errored, ∅ void"
_MOST_METRICS = 6
_MOST_CHIPS = 20

Chip = tuple[Any, ...]  # a seed, and then how it ended in each arm


class ListedTask(NamedTuple):
    movement: Movement
    row: TaskRow | LoneRow
    chips: Sequence[Chip]
    kinds: str  # a letter for each seed: worse, better, passed in both, same otherwise, or lost
    values: Sequence[Sequence[float | None]] = ()  # of the primary metric, for each seed

    def seeds(self, kinds: str) -> list[int]:
        return [chip[0] for chip, kind in zip(self.chips, self.kinds, strict=True) if kind in kinds]


class Listing(NamedTuple):
    arms: tuple[str, ...]  # the control and a candidate, or one arm
    tasks: Sequence[ListedTask]
    table: DisplayTable  # a row for each task, without its movement and its chips
    by_passes: bool = True  # False: tasks are judged by the primary metric's values
    judged: int = 0  # the column that a task's movement is about

    @property
    def legend(self) -> str:
        if len(self.arms) < 2:
            return f"A chip is one seed: {_OUTCOMES}."
        return (
            "Regressed and fixed tasks moved beyond rerun noise; the others only fell or rose. "
            f"A chip is one seed, control → candidate: {_OUTCOMES}, – not run."
        )


def tally(comparison: Comparison, moved: Sequence[Moved]) -> str:
    """'2 regressed (`a`, `b`), 1 fixed (`c`). 4 more only varied.'"""
    clear = []
    for kind in (Movement.REGRESSED, Movement.FIXED):
        if labels := [each.row.label for each in moved if each.movement == kind]:
            clear.append(f"{len(labels):,} {kind.name.lower()} ({listed(labels, MOST_NAMED)})")
    noise = [each.gain for each in moved if each.movement in (Movement.FELL, Movement.ROSE)]
    varied, down = sum(map(bool, noise)), sum(gain < 0 for gain in noise)
    scope = f"of the {len(moved):,} listed, " if comparison.rows_omitted else ""
    scope = f"of the {len(moved):,} visible, " if comparison.heldout and not scope else scope
    if not varied:
        return f"{scope}{', '.join(clear) or 'none regressed, and none was fixed'}."
    count = f"{varied:,} more" if clear else f"{varied:,}"
    if comparison.seeds == 1:
        rest = f"{count} varied, which one seed cannot tell from noise."
    elif comparison.verdict in ("better", "worse") and varied > 1:
        # Together they may be a real change, so they did not "only" vary.
        rest = f"{count} varied ({down:,} fell, {varied - down:,} rose), each within rerun noise."
    else:
        rest = f"{count} only varied."
    return f"{scope}{', '.join(clear) or 'no single task stands out'}. {rest}"


def kinds_of(chips: Sequence[Chip], gains: Sequence[float | None], by_passes: bool) -> str:
    def kind(chip: Chip, gain: float | None) -> str:
        if gain:
            return "b" if gain > 0 else "w"
        if gain is None or "errored" in chip:
            return "l"
        return "p" if by_passes and chip[-1] == "passed" else "s"

    return "".join(map(kind, chips, gains))


def with_chips(listing: Listing) -> DisplayTable:
    """The whole table, for a format that has only text."""
    headers, rows, numeric, caption = listing.table
    lines, judged = [], listing.judged
    for row, task in zip(rows, listing.tasks, strict=True):
        lines.append([*row, _chips(task)])
        if task.movement != Movement.SAME and len(listing.arms) > 1:
            lines[-1][judged] = f"{row[judged]} {task.movement.name.lower()}".strip()
    return DisplayTable([*headers, "Seeds"], lines, [*numeric, False], caption)


def trimmed(full: DisplayTable, keep: Sequence[str], omitted: int) -> DisplayTable:
    shown = without_constants(full, keep=keep)
    rest = f" Not listed: {omitted:,} more, which trials.jsonl has." if omitted else ""
    return shown._replace(caption=shown.caption + rest)


def metric_columns(names: Sequence[str]) -> list[str]:
    """The first few metrics, and then cost, latency and tokens."""
    own = [name for name in names if name not in USAGE_METRICS]
    return own[:_MOST_METRICS] + [name for name in USAGE_METRICS if name in names]


def name(row: TaskRow | LoneRow) -> str:
    return quoted(row.label) + (" (critical)" if row.critical else "")


def passes(passed: int, trials: int) -> str:
    return f"{passed}/{trials}" if trials else ""


def _chips(task: ListedTask) -> str:
    """One chip for each seed. Of very many, those that stand out are kept."""
    shown = chips = task.chips
    if len(chips) > _MOST_CHIPS:
        ranked = sorted(range(len(chips)), key=lambda index: task.kinds[index] in "ps")
        shown = [chips[index] for index in sorted(ranked[:_MOST_CHIPS])]
    words = [f"`s{seed} {'→'.join([_SYMBOLS[end] for end in ends])}`" for seed, *ends in shown]
    if len(shown) < len(chips):
        words.append(f"and {len(chips) - len(shown):,} more")
    return " ".join(words)
