"""report.md: a few lines for the reviewer, and everything else folded beneath them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

from pytest_convergence.model.result import Result
from pytest_convergence.report import decision, signals
from pytest_convergence.report.cells import Badge, DisplayTable, metric_name
from pytest_convergence.report.content import Content, View
from pytest_convergence.report.details import facts, tables
from pytest_convergence.report.escape import markdown_cell, markdown_code, markdown_text
from pytest_convergence.report.fit import Block, fit
from pytest_convergence.report.summary.opening import Opening, opening
from pytest_convergence.report.tasks.listing import Listing, with_chips
from pytest_convergence.report.tasks.movement import Movement
from pytest_convergence.text import clip, counted, quoted

_SYMBOLS = {"good": "🟢", "bad": "🔴", "warn": "🟠", "neutral": "⚪"}
_STATUS_SYMBOLS = {"good": "✅", "bad": "❌", "warn": "⚠️"}
_OPEN_ROWS = 25  # of one table; the rest fold away
_FIRST_GATES = 5
_HEADLINE_CHARS = 200


class Rank(IntEnum):
    """What a shortened report keeps longest. A flood of regressions cannot crowd out the core."""

    VERDICT = 0
    OPENING = 1
    FIRST_FAILURE = 2
    FIRST_REGRESSION = 3
    CORE = 4
    REGRESSION = 5
    DETAIL = 6
    MOVED = 7
    OTHER_CANDIDATE = 8
    UNCHANGED = 9


def render_markdown(result: Result, *, max_bytes: int | None = None) -> str:
    """The report in GitHub's markdown, within `max_bytes` of UTF-8 if that is given."""
    return markdown_of(Content(result), max_bytes=max_bytes)


def markdown_of(content: Content, *, max_bytes: int | None = None) -> str:
    result, views, first = content.result, content.views, opening(content)
    heading = f"## {_STATUS_SYMBOLS[decision.tone(result)]} {decision.status(result)}"
    headline = markdown_text(f"· {clip(result.headline, _HEADLINE_CHARS)}")
    top = [f"{heading} {headline}", markdown_text(first.why)]
    blocks = [
        Block("", _ranked(top, Rank.VERDICT) + _ranked(_opening(first), Rank.OPENING)),
        Block("", [(Rank.VERDICT, "<details><summary>All figures, gates and tasks</summary>")]),
        Block("", _ranked(_facts(content, first), Rank.CORE)),
        *_gates(result),
        *(block for view in views[:1] for block in _deciding(view)),
        *(block for view in views[1:] for block in _other_candidate(view)),
        _table("### Trials", tables.arm_table(result), Rank.CORE),
        _table("### Errored and void trials", tables.error_table(result), Rank.DETAIL),
        Block("", [(Rank.DETAIL, f"<sub>{markdown_text(facts.provenance(result))}</sub>")]),
        Block("", [(Rank.VERDICT, "</details>")]),
    ]
    verdict = f" · verdict: {result.verdict}" if result.verdict else ""
    return fit(blocks, max_bytes, least=f"{heading}{verdict}\n")


def _opening(first: Opening) -> list[str]:
    lines = _labelled([("Next", first.next_step), *first.facts, *_noted(first.notes)])
    for title, *rest in first.examples:
        nested = (f"  - {markdown_text(each)}" for each in rest)
        lines.append("\n".join([*_labelled([("Example", title)]), *nested]))
    if first.command:
        lines.append(f"- **Rerun:** {markdown_code(first.command)}")
    return lines


def _facts(content: Content, first: Opening) -> list[str]:
    """Without those that stand unfolded above."""
    found = [("Hypothesis", facts.hypothesis(content.result)), *facts.of_run(content.result)]
    found += [*(content.views[0].evidence() if content.views else ()), *_noted(content.notes)]
    said = [*first.facts, *_noted(first.notes)]
    return _labelled(each for each in found if each not in said)


def _gates(result: Result) -> Iterator[Block]:
    block = _table("### Gates", tables.gate_table(result), Rank.DETAIL)
    failed = len(decision.failed_gates(result))
    urgent = [(Rank.FIRST_FAILURE, line) for _, line in block.rows[: min(failed, _FIRST_GATES)]]
    block = block._replace(rows=[*urgent, *block.rows[len(urgent) :]])
    if len(result.comparisons) > 1:
        yield _table("### Candidates", tables.candidate_table(result), Rank.CORE)
        yield from _long(block, "more gate" if failed else "gate", min(failed, _OPEN_ROWS))
    else:
        yield block


def _deciding(view: View) -> Iterator[Block]:
    yield _table("### Metrics", view.metric_table(), Rank.CORE)
    yield from _long(_table(f"### {_slices(view)}", view.slice_table(), Rank.DETAIL), "more slice")
    alarms = _alarms(view)
    yield _table("### Signals", view.signal_table(), Rank.CORE if alarms else Rank.DETAIL)
    yield Block("### Signals", _ranked(alarms, Rank.CORE))

    tasks = _tasks("### Tasks", view.listing, Rank.FIRST_REGRESSION)
    rows = tasks.rows
    if rows:
        lead = f"Tasks of {quoted(view.arm)}. {view.listing.legend} {view.listing.table.caption}"
        yield Block("### Tasks", [(Rank.CORE, markdown_text(lead))])
    moved = sum(rank != Rank.UNCHANGED or len(rows) <= _OPEN_ROWS for rank, _ in rows)
    more, quiet = ("changed task", "unchanged") if view.comparison else ("task", "passing")
    yield from _long(tasks._replace(rows=rows[:moved], tail=""), f"more {more}")
    unmoved = tasks._replace(rows=rows[moved:], tail="")
    yield _folded(unmoved, counted(len(unmoved.rows), f"{quiet} task"))

    lead = f"Misses of {quoted(view.arm)}, ranked by the share that fixing each could recover."
    yield _table("### Misses", view.miss_table()._replace(caption=lead), Rank.DETAIL)


def _other_candidate(view: View) -> Iterator[Block]:
    section, rank = f"### {markdown_text(f'Candidate {quoted(view.arm)}')}", Rank.OTHER_CANDIDATE
    yield Block(section, _ranked(_labelled(view.evidence()), rank))
    yield Block(section, _ranked(_alarms(view), Rank.DETAIL))
    yield _folded(_table(section, view.metric_table(), rank), "Metrics")
    yield _folded(_table(section, view.slice_table(), rank), "Slices")
    yield _folded(_table(section, view.signal_table(), rank), "Signals")
    yield _folded(_tasks(section, view.listing, Rank.REGRESSION, rank), "Tasks")
    yield _folded(_table(section, view.miss_table(), rank), "Misses")


def _slices(view: View) -> str:
    which = ", on the visible tasks" if view.comparison and view.comparison.heldout else ""
    return markdown_text(f"Slices by {metric_name(view.primary)}{which}")


def _alarms(view: View) -> list[str]:
    """Each signal that fired, with what to try."""
    alarms = []
    for name, signal in signals.fired(view.signals).items():
        alarm = markdown_text(signals.alarm(name, signal, view.arm))
        advice = "".join(f"- {markdown_text(each)}\n" for each in signals.interventions(signal))
        alarms.append(f"{_SYMBOLS['warn']} {alarm}\n{advice}")
    return alarms


def _tasks(section: str, listing: Listing, first: Rank, moved: Rank = Rank.MOVED) -> Block:
    """`first` is the rank of the first regressions, and `moved` that of other changed tasks."""

    def rank(index: int) -> Rank:
        movement = listing.tasks[index].movement
        if movement <= Movement.FELL:
            return first if index < _OPEN_ROWS else Rank.REGRESSION
        return Rank.UNCHANGED if movement == Movement.SAME else moved

    block = _table(section, with_chips(listing), moved)
    return block._replace(rows=[(rank(index), line) for index, (_, line) in enumerate(block.rows)])


def _noted(sentences: Iterable[str]) -> facts.Facts:
    return [("Note", sentence) for sentence in sentences]


def _labelled(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [f"- **{label}:** {markdown_text(sentence)}" for label, sentence in pairs if sentence]


def _ranked(lines: Iterable[str], rank: Rank) -> list[tuple[int, str]]:
    """Past the first screenful, lines are details at best."""
    rest = max(rank, Rank.DETAIL)
    return [(rank if index < _OPEN_ROWS else rest, line) for index, line in enumerate(lines)]


def _table(section: str, table: DisplayTable, rank: Rank) -> Block:
    rule = "|".join("--:" if numeric else "---" for numeric in table.numeric)
    head = f"{_line(table.headers)}\n|{rule}|\n"
    caption = table.caption and f"\n{markdown_text(table.caption)}\n"
    return Block(section, _ranked(map(_line, table.rows), rank), head, caption)


def _line(cells: Sequence[str]) -> str:
    texts = [
        f"{_SYMBOLS[cell.tone]} {cell}" if isinstance(cell, Badge) else markdown_cell(cell)
        for cell in cells
    ]
    return f"| {' | '.join(texts)} |"


def _long(block: Block, noun: str, unfolded: int = _OPEN_ROWS) -> Iterator[Block]:
    """A table whose later rows fold away."""
    rest = block.rows[unfolded:]
    yield block._replace(rows=block.rows[:unfolded])
    yield _folded(block._replace(rows=rest), counted(len(rest), noun))


def _folded(block: Block, title: str) -> Block:
    """The title is in our own words. GitHub reads markdown after it only past a blank line."""
    head = f"<details><summary>{title}</summary>\n\n{block.head}"
    return block._replace(head=head, tail=f"{block.tail}\n</details>\n")
