"""The per-task table, of a comparison or of one arm: its order, its columns and its cells."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import astuple

from pytest_convergence.model.metrics import USAGE_METRICS
from pytest_convergence.model.result import Arm, Comparison, LoneRow, TaskRow
from pytest_convergence.report import cells
from pytest_convergence.report.cells import DisplayTable, metric_name, table
from pytest_convergence.report.decision import LEAST_LATENCY_MS
from pytest_convergence.report.tasks.movement import Moved, Movement, follows_passes
from pytest_convergence.text import listed, quoted

_SYMBOLS = {"passed": "✓", "missed": "✗", "errored": "!", "void": "∅", None: "–"}
_OUTCOMES = "✓ passed, ✗ missed, ! errored, ∅ void"
_MOST_COUNTERS = 6
_MOST_CHIPS = 20
_MOST_NAMED = 3

Chip = tuple[Any, ...]  # a seed, and then how it ended in each arm


class Entry(NamedTuple):
    movement: Movement
    row: TaskRow | LoneRow
    chips: Sequence[Chip]
    kinds: str  # a letter for each seed: worse, better, passed in both, else the same, or lost
    values: Sequence[Sequence[float | None]] = ()  # of the primary metric, for each seed

    def seeds(self, kinds: str) -> list[int]:
        return [chip[0] for chip, kind in zip(self.chips, self.kinds, strict=True) if kind in kinds]


class Listing(NamedTuple):
    arms: tuple[str, ...]  # the control and a candidate, or one arm
    entries: Sequence[Entry]
    table: DisplayTable  # a row for each entry, without its movement and its chips
    by_passes: bool  # False: tasks are judged by the primary metric's values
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
            clear.append(f"{len(labels):,} {kind.name.lower()} ({listed(labels, _MOST_NAMED)})")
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


def lone_tally(arm: Arm) -> str:
    missed = [row.label for row in arm.rows if _has_miss(row)]
    which = "listed" if arm.rows_omitted else "visible" if len(arm.rows) < arm.tasks else ""
    total = f"{len(arm.rows):,} {which}".strip()
    most = f", most often {listed(missed, _MOST_NAMED)}" if missed else ""
    return f"{len(missed):,} of {total} missed on some seed{most}."


def kinds_of(chips: Sequence[Chip], gains: Sequence[float | None], by_passes: bool) -> str:
    def kind(chip: Chip, gain: float | None) -> str:
        if gain:
            return "b" if gain > 0 else "w"
        if gain is None or "errored" in chip:
            return "l"
        return "p" if by_passes and chip[-1] == "passed" else "s"

    return "".join(map(kind, chips, gains))


def _has_miss(row: LoneRow) -> bool:
    return any(outcome in ("missed", "errored") for _, outcome in row.seeds)


def with_chips(listing: Listing) -> DisplayTable:
    """The whole table, for a format that has only text."""
    headers, rows, numeric, caption = listing.table
    lines = [[*row, _chips(e)] for row, e in zip(rows, listing.entries, strict=True)]
    for line, entry in zip(lines, listing.entries, strict=True):
        if entry.movement != Movement.SAME and len(listing.arms) > 1:
            line[listing.judged] = f"{line[listing.judged]} {entry.movement.name.lower()}".strip()
    return DisplayTable([*headers, "Seeds"], lines, [*numeric, False], caption)


def compared(comparison: Comparison, primary: str, moved: Sequence[Moved]) -> Listing:
    by_passes = follows_passes(comparison, primary)
    used = {name for row in comparison.rows for name, means in row.metrics.items() if any(means)}
    own = _counters(name for name in comparison.metrics if name in used)
    usage = [name for name in USAGE_METRICS if name in comparison.metrics and name in used]

    def figure(row: TaskRow, name: str) -> str:
        if name not in row.metrics:
            return ""
        before, after = row.metrics[name]
        if name == "cost_usd" or (name == primary and name in usage):
            return cells.before_after(name, before, after)
        if name in usage:
            return cells.relative(before, after) or ("up from 0" if after else "0%")
        rate = comparison.metrics[name].rate
        return " → ".join(dict.fromkeys(cells.level(name, m, rate=rate) for m in (before, after)))

    def line(row: TaskRow) -> list[str]:
        passes = _passes(*row.control), _passes(*row.candidate)
        return [_name(row), _behaviour(row), *passes, *(figure(row, m) for m in (*own, *usage))]

    arms = comparison.control, comparison.candidate
    sides = [quoted(arm, 40) for arm in arms]
    headers = ["Task", "Behaviour", *sides, *map(metric_name, (*own, *usage))]
    full = table(headers, (line(each.row) for each in moved), numeric=range(4, len(headers)))
    judged = [metric_name(primary)] if metric_name(primary) in full.headers else sides
    shown = cells.without_constants(full, keep=["Task", *judged])
    entries = []
    for movement, row, _, gains in moved:
        chips = list(map(astuple, row.seeds))
        entries.append(Entry(movement, row, chips, kinds_of(chips, gains, by_passes), row.values))
    column = max((at for at, header in enumerate(shown.headers) if header in judged), default=0)
    return Listing(arms, entries, shown, by_passes, column)


def alone(name: str, arm: Arm) -> Listing:
    used = {metric for row in arm.rows for metric, mean in row.metrics.items() if mean}
    if arm.metrics.get("latency_ms", 0) < LEAST_LATENCY_MS:
        used.discard("latency_ms")
    metrics = _counters(metric for metric in arm.metrics if metric in used)
    metrics += [metric for metric in USAGE_METRICS if metric in used]
    entries, lines = [], []
    for row in arm.rows:
        outcomes = [outcome for _, outcome in row.seeds]
        passes, scored = outcomes.count("passed"), len(outcomes) - outcomes.count("void")
        otherwise = Movement.UNPAIRED if "void" in outcomes else Movement.SAME
        movement = Movement.MISSED if _has_miss(row) else otherwise
        kinds = [{"passed": "p", "missed": "w"}.get(outcome, "l") for outcome in outcomes]
        entries.append(Entry(movement, row, row.seeds, "".join(kinds)))
        means = (cells.level(m, row.metrics.get(m), rate=m in arm.rates) for m in metrics)
        lines.append([_name(row), _passes(passes, scored), *means])

    headers = ["Task", "Passes", *map(metric_name, metrics)]
    full = table(headers, lines, numeric=range(2, len(headers)))
    return Listing((name,), entries, cells.without_constants(full, keep=headers[:2]), True)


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


def _chips(entry: Entry) -> str:
    """One chip for each seed. Of very many, those that stand out are kept."""
    shown = chips = entry.chips
    if len(chips) > _MOST_CHIPS:
        ranked = sorted(range(len(chips)), key=lambda index: entry.kinds[index] in "ps")
        shown = [chips[index] for index in sorted(ranked[:_MOST_CHIPS])]
    words = [f"`s{seed} {'→'.join([_SYMBOLS[end] for end in ends])}`" for seed, *ends in shown]
    if len(shown) < len(chips):
        words.append(f"and {len(chips) - len(shown):,} more")
    return " ".join(words)
