"""Tell repeats of a task from copies of a row, in a table that has no seeds."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pytest_convergence.errors import InputError
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tables.columns import option, title_key
from pytest_convergence.text import listed, quoted

_OF_A_REPEAT = re.compile(
    r"(run|trial|attempt|rep|repeat|repetition|replicate|epoch|iteration|rollout|episode|sample)"
    r"(id|name|no|num|number|index|idx)?|(trace|request|session|uu)?id|timestamp"
)
_OF_AN_ARM = ("model", "modelname", "variant", "system", "version", "config", "agent", "provider")
_USUAL_SHARE = 0.8


def names_repeats(title: str) -> bool:
    return bool(_OF_A_REPEAT.fullmatch(title_key(title)))


def number_repeats(
    source: Source,
    cells: Mapping[str, Sequence[str]],
    *,
    conditions: Sequence[str],
    chosen: str | None,
    votes: bool,
) -> list[str]:
    """Give seeds to the trials, if the file shows that they are repeats. The columns that do so.

    `cells` has every column's text for each trial. `conditions` are the columns that could be an
    arm in disguise, `chosen` is one that the user gave as the seed, and `votes` may come in any
    number. Where the file leaves a doubt, the seeds stay as they are, to be refused as duplicates.
    """
    grouped = defaultdict(list)
    for index, trial in enumerate(source.trials):
        grouped[trial.task, trial.arm].append(index)
    groups = list(grouped.values())
    ids = [chosen] if chosen else list(filter(names_repeats, cells))
    ids = [title for title in ids if any(len({cells[title][i] for i in g}) > 1 for g in groups)]
    for title in conditions:
        if title not in ids and not votes and _splits(title, cells[title], groups):
            as_arm = "" if source.order else f" If that is the arm, give {option('arm', title)}."
            raise InputError(
                f"{source.path}: rows of one task differ in {quoted(title)}.{as_arm} "
                f"If it counts repeats, give {option('seed', title)}."
            )
    keys = list(zip(*(cells[title] for title in ids or cells), strict=True))
    copies = [count for group in groups for count in Counter(keys[i] for i in group).values()]
    if ids and not votes:
        repeats = max(copies) == 1
    else:
        # A file that was pasted twice has every row twice, and a stray copy makes one task longer.
        sizes = {(arm, len(group)) for (_, arm), group in grouped.items()}
        even = len(sizes) == len({arm for arm, _ in sizes}) < len(groups)
        repeats = (even or votes) and math.gcd(*copies) == 1
    if not repeats:
        return []
    for group in groups:
        # The order of a file may follow the results, so an id is the better guide to pairs.
        order = sorted(group, key=lambda i: [(len(t), t) for t in keys[i]]) if ids else group
        for seed, index in enumerate(order, 1):
            source.trials[index].seed = seed
    by = f", told apart by {listed(ids)}" if ids else ""
    source.notes.append(f"Rows of one task and arm are read as repeats{by}.")
    return ids


def _splits(title: str, cells: Sequence[str], groups: Sequence[Sequence[int]]) -> bool:
    """Whether the column divides nearly every task's rows in one way, as a design does."""
    mixes = Counter(frozenset(Counter(cells[i] for i in group).items()) for group in groups)
    if title_key(title) in _OF_AN_ARM:
        return any(len(mix) > 1 for mix in mixes)
    [(usual, count)] = mixes.most_common(1)
    return len(usual) > 1 and count > 1 and count >= _USUAL_SHARE * len(groups)
