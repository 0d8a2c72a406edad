"""report.md: a few lines for the reviewer, and everything else folded beneath them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

from pytest_convergence.model.result import Comparison, Result
from pytest_convergence.report import caveats, overview, signals, tables, tasks
from pytest_convergence.report.cells import Badge, DisplayTable, metric_name
from pytest_convergence.report.escape import html_text, markdown_cell, markdown_code, markdown_text
from pytest_convergence.report.fit import Block, fit
from pytest_convergence.report.movement import Movement
from pytest_convergence.report.opening import opening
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
    result = overview.informative(result)
    comparisons, listings = overview.leader_first(result), tasks.listings(result)
    fold = "<details><summary>All figures, gates and tasks</summary>"
    blocks = [
        *_opening(result),
        Block("", [(Rank.VERDICT, fold)]),
        *_facts(result),
        *_gates(result),
        *(_metrics(result, comparisons) if comparisons else _lone_metrics(result)),
        *_signals(result, comparisons),
        *(block for each in listings for block in _tasks(each, leading=each is listings[0])),
        *_misses(result, comparisons),
        _table("### Trials", tables.arm_table(result), Rank.CORE, most=Rank.DETAIL),
        _table("### Errored and void trials", tables.error_table(result), Rank.DETAIL),
        Block("", [(Rank.DETAIL, f"<sub>{markdown_text(overview.provenance(result))}</sub>")]),
        Block("", [(Rank.VERDICT, "</details>")]),
    ]
    verdict = f" · verdict: {result.verdict}" if result.verdict else ""
    return fit(blocks, max_bytes, least=f"{_heading(result)}{verdict}\n")


def _heading(result: Result) -> str:
    return f"## {_STATUS_SYMBOLS[overview.tone(result)]} {overview.status(result)}"


def _opening(result: Result) -> Iterator[Block]:
    first = opening(result)
    headline = markdown_text(f"· {clip(result.headline, _HEADLINE_CHARS)}")
    top = [
        (Rank.VERDICT, f"{_heading(result)} {headline}"),
        (Rank.VERDICT, markdown_text(first.why)),
    ]
    facts = _labelled([*first.facts, *(("Note", caveat) for caveat in first.caveats)])
    for title, *rest in first.examples:
        nested = (f"  - {markdown_text(each)}" for each in rest)
        facts.append("\n".join([*_labelled([("Example", title)]), *nested]))
    if first.command:
        facts.append(f"- **Rerun:** {markdown_code(first.command)}")
    step = _labelled([("Next", first.next_step)])
    yield Block("", [*top, *((Rank.OPENING, line) for line in (*step, *facts))])


def _facts(result: Result) -> Iterator[Block]:
    facts = [("Hypothesis", overview.hypothesis(result)), *overview.facts(result)]
    if leading := overview.leader(result):
        facts += overview.evidence(leading, result.primary)
    facts += [("Note", caveat) for caveat in caveats.caveats(result)]
    yield Block("", _ranked(_labelled(facts), Rank.CORE, Rank.DETAIL))
    if len(result.comparisons) > 1:
        yield _table("### Candidates", tables.candidate_table(result), Rank.CORE, most=Rank.DETAIL)


def _gates(result: Result) -> Iterator[Block]:
    table, failed = overview.gate_table(result), len(overview.failed_gates(result))
    head, lines = _head(table), _lines(table)
    ranks = [
        Rank.FIRST_FAILURE if index < min(failed, _FIRST_GATES) else Rank.DETAIL
        for index in range(len(lines))
    ]
    rows = list(zip(ranks, lines, strict=True))
    shown = len(rows) if len(result.comparisons) <= 1 else min(failed, _OPEN_ROWS)
    yield Block("### Gates", rows[:shown], head)
    rest = counted(len(rows) - shown, "more gate" if shown else "gate")
    yield _folded(Block("### Gates", rows[shown:], head), rest)


def _metrics(result: Result, comparisons: Sequence[Comparison]) -> Iterator[Block]:
    leading, *others = comparisons
    section, primary = "### Metrics", result.primary
    measures = tables.metric_measures(leading, primary)
    table = tables.estimate_table("Metric", measures, leading)
    yield _table(section, table, Rank.CORE, most=Rank.DETAIL)
    yield _paragraph(section, tables.usage_line(leading), Rank.CORE)
    for other in others:
        table = tables.estimate_table("Metric", tables.metric_measures(other, primary), other)
        block = _table(section, table, Rank.OTHER_CANDIDATE)
        facts = [("Verdict", other.summary), *overview.evidence(other, primary)]
        after = [*_labelled(facts), "", markdown_text(tables.usage_line(other))]
        block = block._replace(tail="\n" + "\n".join(after).rstrip() + "\n")
        yield _folded(block, f"{quoted(other.candidate)}: {other.headline}")

    section = f"### Slices by {markdown_text(metric_name(primary))}"
    section += ", on the visible tasks" if leading.heldout else ""
    for each in comparisons:
        table = tables.estimate_table(
            "Slice", tables.slice_measures(each, primary), each, tasks=True
        )
        if each is leading:
            yield from _long(_table(section, table, Rank.DETAIL, most=Rank.MOVED), "more slice")
        else:
            yield _folded(_table(section, table, Rank.OTHER_CANDIDATE), quoted(each.candidate))


def _lone_metrics(result: Result) -> Iterator[Block]:
    for name, arm in result.arms.items():
        yield _table("### Metrics", tables.lone_metric_table(name, arm), Rank.CORE)
    for arm in result.arms.values():
        table = tables.lone_slice_table(arm, result.primary)
        yield from _long(_table("### Slices", table, Rank.DETAIL), "more slice")


def _signals(result: Result, comparisons: Sequence[Comparison]) -> Iterator[Block]:
    section = "### Signals"
    pairs = [(each.control, each.candidate) for each in comparisons]
    for index, (control, arm) in enumerate(pairs or [("", name) for name in result.signals]):
        own = result.signals.get(arm, {})
        before = result.signals.get(control) if pairs else None
        table = signals.signal_table(own, before, (quoted(control, 40), quoted(arm, 40)))
        fired = signals.fired(own)
        if index and not fired:
            if any(signal.status == "ok" for signal in own.values()):
                yield _folded(_table(section, table, Rank.OTHER_CANDIDATE), quoted(arm))
            continue
        rank = Rank.CORE if fired and not index else Rank.DETAIL
        yield _table(section, table, rank)
        for name, signal in fired.items():
            alarm = markdown_text(signals.alarm(name, signal, arm))
            advice = [f"- {markdown_text(each)}" for each in signals.interventions(signal)]
            yield Block(section, [(rank, "\n".join([f"{_SYMBOLS['warn']} {alarm}", *advice]))])


def _tasks(listing: tasks.Listing, *, leading: bool) -> Iterator[Block]:
    section, table = "### Tasks", tasks.with_chips(listing)
    head = _head(table)

    def rank(index: int, movement: Movement) -> Rank:
        if movement <= Movement.FELL:
            return Rank.FIRST_REGRESSION if leading and index < _OPEN_ROWS else Rank.REGRESSION
        if movement == Movement.SAME:
            return Rank.UNCHANGED
        return Rank.MOVED if leading else Rank.OTHER_CANDIDATE

    ranks = [rank(index, entry.movement) for index, entry in enumerate(listing.entries)]
    rows = list(zip(ranks, _lines(table), strict=True))
    lead = f"Tasks of {quoted(listing.arms[-1])}."
    if listing.omitted:
        lead += f" Not listed: {listing.omitted:,} more, which trials.jsonl has."
    if not leading:
        yield _folded(Block(section, rows, head), f"{lead} {table.caption}")
        return
    if rows:
        yield _paragraph(section, f"{lead} {listing.legend} {table.caption}", Rank.CORE)
    moved = len(rows) if len(rows) <= _OPEN_ROWS else len(rows) - ranks.count(Rank.UNCHANGED)
    more, quiet = ("changed task", "unchanged") if len(listing.arms) > 1 else ("task", "passing")
    yield from _long(Block(section, rows[:moved], head), f"more {more}")
    yield _folded(Block(section, rows[moved:], head), counted(len(rows) - moved, f"{quiet} task"))


def _misses(result: Result, comparisons: Sequence[Comparison]) -> Iterator[Block]:
    section = "### Misses"
    for index, name in enumerate([each.candidate for each in comparisons] or result.arms):
        table = tables.miss_table(result.arms.get(name))
        if index:
            yield _folded(_table(section, table, Rank.OTHER_CANDIDATE), quoted(name))
            continue
        block = _table(section, table, Rank.DETAIL)
        lead = f"Misses of {quoted(name)}, ranked by the share that fixing each could recover."
        yield block._replace(head=f"{markdown_text(lead)}\n\n{block.head}")


def _paragraph(section: str, sentence: str, rank: Rank) -> Block:
    return Block(section, [(rank, markdown_text(sentence))] if sentence else [])


def _labelled(facts: Iterable[tuple[str, str]]) -> list[str]:
    return [f"- **{label}:** {markdown_text(sentence)}" for label, sentence in facts if sentence]


def _table(section: str, table: DisplayTable, rank: Rank, *, most: Rank | None = None) -> Block:
    """`most` is the rank of the rows past the first screenful, where that is another."""
    caption = table.caption and f"\n{markdown_text(table.caption)}\n"
    return Block(section, _ranked(_lines(table), rank, most or rank), _head(table), caption)


def _ranked(lines: Sequence[str], first: Rank, rest: Rank) -> list[tuple[int, str]]:
    return [(first if index < _OPEN_ROWS else rest, line) for index, line in enumerate(lines)]


def _head(table: DisplayTable) -> str:
    rule = "|".join("--:" if numeric else "---" for numeric in table.numeric)
    return f"{_line(table.headers)}\n|{rule}|\n"


def _lines(table: DisplayTable) -> list[str]:
    return [_line(row) for row in table.rows]


def _line(cells: Sequence[str]) -> str:
    shown = [
        f"{_SYMBOLS[cell.tone]} {cell}" if isinstance(cell, Badge) else markdown_cell(cell)
        for cell in cells
    ]
    return f"| {' | '.join(shown)} |"


def _long(block: Block, noun: str) -> Iterator[Block]:
    """A table whose rows past the first screenful fold away."""
    rest = block.rows[_OPEN_ROWS:]
    yield block._replace(rows=block.rows[:_OPEN_ROWS])
    yield _folded(block._replace(rows=rest), counted(len(rest), noun))


def _folded(block: Block, title: str) -> Block:
    # GitHub reads markdown inside <details> only after a blank line.
    head = f"<details><summary>{html_text(title, on_github=True)}</summary>\n\n{block.head}"
    return block._replace(head=head, tail=f"{block.tail}\n</details>\n")
