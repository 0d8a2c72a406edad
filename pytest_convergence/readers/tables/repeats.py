"""Tell repeats of a task from copies of a row, in a table that has no seeds."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import FIELDS
from pytest_convergence.readers.parsing.cells import is_blank, is_number
from pytest_convergence.readers.source import repeats_a_key
from pytest_convergence.readers.tables.columns import Column
from pytest_convergence.readers.tables.failures import tells_failures
from pytest_convergence.readers.tables.table import Table, option, title_key
from pytest_convergence.text import listed, quoted

_ID = re.compile(
    r"(run|trial|attempt|rep|repeat|repetition|replicate|epoch|iteration|rollout|episode|sample)"
    r"(id|name|no|num|number|index|idx)?|(trace|request|session|uu)?id|timestamp"
)
_OF_AN_ARM = ("model", "modelname", "variant", "system", "version", "config", "agent", "provider")
# No column of these fields is an arm in disguise.
_NEVER_ARMS = FIELDS - {"model", "judge", "slice", "cluster", "task_type"} | {""}
_USUAL_SHARE = 0.8

Groups = Collection[Sequence[int]]  # the rows of each task and arm


def is_id(title: str) -> bool:
    """Whether a column of this title would tell repeats apart."""
    return bool(_ID.fullmatch(title_key(title)))


def number(table: Table, *, votes: bool) -> None:
    """Give the table a column of seeds, if it shows that rows of one task and arm are repeats.

    Where it leaves a doubt, they are later refused as duplicates. `votes` may come in any number.
    """
    chosen = table.of_field("seed")
    if chosen and "seed" not in table.source.choices.columns:
        return
    if chosen and all(is_blank(cell) or is_number(cell) for cell in set(_texts(chosen))):
        chosen.values = table.read_as(chosen, "seed")
        return
    if chosen:
        chosen.field = ""
    columns = list(table.columns.values())
    keys = [column.values for field in ("task", "arm") if (column := table.of_field(field))]
    if not repeats_a_key(zip(*keys, strict=True)):
        return
    grouped = defaultdict(list)
    for row, key in enumerate(zip(*keys, strict=True)):
        grouped[key].append(row)
    groups = grouped.values()
    ids = [chosen] if chosen else [column for column in columns if is_id(column.title)]
    ids = [column for column in ids if any(len(mix) > 1 for mix in _mixes(column, groups))]
    for column in columns if not votes else ():
        if column not in ids:
            _refuse_hidden_arm(table, column, groups)

    rows = list(zip(*map(_texts, ids or columns), strict=True))
    copies = [count for group in groups for count in Counter(rows[i] for i in group).values()]
    if ids and not votes:
        are_repeats = max(copies) == 1
    else:
        # A file that was pasted twice has every row twice, and a stray copy makes one task longer.
        sizes = {(arm, len(group)) for (_, arm), group in grouped.items()}
        even = len(sizes) == len({arm for arm, _ in sizes}) < len(groups)
        are_repeats = (even or votes) and math.gcd(*copies) == 1
    if not are_repeats:
        return
    seeds = [1] * len(rows)
    for group in groups:
        # The order of a file may follow the results, so an id is the better guide to pairs.
        order = sorted(group, key=lambda i: [(len(t), t) for t in rows[i]]) if ids else group
        for seed, row in enumerate(order, 1):
            seeds[row] = seed
    table.columns = {t: c for t, c in table.columns.items() if c not in ids}
    table.put("seed", seeds)
    by = f", told apart by {listed([column.title for column in ids])}" if ids else ""
    table.source.notes.append(f"Rows of one task and arm are read as repeats{by}.")


def _refuse_hidden_arm(table: Table, column: Column, groups: Groups) -> None:
    """A column that divides nearly every task's rows in one way is a condition, not chance."""
    source, title = table.source, column.title
    if column.field in (*_NEVER_ARMS, source.settings.primary) or tells_failures(column.field):
        return
    mixes = _mixes(column, groups)
    [(usual, count)] = mixes.most_common(1)
    by_design = len(usual) > 1 and count > 1 and count >= _USUAL_SHARE * len(groups)
    if by_design or (title_key(title) in _OF_AN_ARM and any(len(mix) > 1 for mix in mixes)):
        as_arm = "" if source.order else f" If that is the arm, give {option('arm', title)}."
        raise InputError(
            f"{source.path}: rows of one task differ in {quoted(title)}.{as_arm} "
            f"If it counts repeats, give {option('seed', title)}."
        )


def _mixes(column: Column, groups: Groups) -> Counter[frozenset[tuple[str, int]]]:
    """How many groups have each mixture of this column's values."""
    texts = _texts(column)
    return Counter(frozenset(Counter(texts[row] for row in group).items()) for group in groups)


def _texts(column: Column) -> list[str]:
    return list(map(str, column.values))
