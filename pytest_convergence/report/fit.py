"""Fit a markdown document into a size by dropping whole rows, the least important first."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

_CUT = "_Shortened to fit: {:,} of {:,} rows are left out. The full report.md has them all._\n"


class Block(NamedTuple):
    """Lines that share a frame, such as a table's header. The frame stays while any row does."""

    section: str  # a heading, shown once above the blocks that share it
    rows: Sequence[tuple[int, str]]  # a rank and a line; higher ranks are dropped first
    head: str = ""
    tail: str = ""


def fit(blocks: Sequence[Block], max_bytes: int | None, *, least: str) -> str:
    """The document, with as many rows as fit.

    Rows of rank 0 stand or fall together. Where even they do not fit, the result is as much as fits
    of `least`, which must hold no foreign text: cutting a code span would set that loose.
    """
    whole = _joined(blocks)
    if max_bytes is None or _size(whole) <= max_bytes:
        return whole

    places = sorted(
        (rank, index, position)
        for index, block in enumerate(blocks)
        for position, (rank, _) in enumerate(block.rows)
    )

    def shortened(count: int) -> str:
        rows: list[list[tuple[int, str]]] = [[] for _ in blocks]
        for _, index, position in sorted(places[:count], key=itemgetter(2)):
            rows[index].append(blocks[index].rows[position])
        kept = [block._replace(rows=own) for block, own in zip(blocks, rows, strict=True)]
        return f"{_joined(kept)}\n{_CUT.format(len(places) - count, len(places))}"

    count = bisect_right(range(len(places)), max_bytes, key=lambda n: _size(shortened(n))) - 1
    if count < 0 or places[count][0] == 0:
        return least.encode()[: max(0, max_bytes)].decode(errors="ignore")
    return shortened(count)


def _joined(blocks: Sequence[Block]) -> str:
    parts = []
    headed = {""}
    for block in blocks:
        if not block.rows:
            continue
        if block.section not in headed:
            headed.add(block.section)
            parts.append(f"{block.section}\n")
        parts.append(block.head + "".join([f"{line}\n" for _, line in block.rows]) + block.tail)
    return "\n".join(parts)


def _size(text: str) -> int:
    return len(text.encode())
