"""Unfold a table with a column for each arm, or a column of winners, to a row for each trial."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pytest_convergence.readers.parsing.cells import as_name, is_blank
from pytest_convergence.readers.tables.columns import MARK, take_outcomes
from pytest_convergence.readers.tables.failures import tells_failures
from pytest_convergence.readers.tables.table import Table, title_key
from pytest_convergence.text import listed, quoted

_TIES = ("tie", "tied", "draw", "both", "neither", "equal", "same", "=", "bothbad", "tiebothbad")
_SIDES = {"modela": 0, "a": 0, "modelb": 1, "b": 1}  # where each row names the two that it compares


def unfold_arms(table: Table) -> bool:
    """Whether the table has a column for each arm, which holds its passes or its scores."""
    source, count = table.source, len(table.places)
    arms = _arms_among(table, table.columns)
    if table.of_field("arm") or not any(map(table.titled, arms)):
        return False
    own = [table.need(arm, list(table.columns)) for arm in arms]
    marks, outcomes = take_outcomes([m for c in own for m in table.read_as(c, MARK)], None)
    table.columns = {title: c for title, c in table.columns.items() if c not in own}
    _repeat_for_arms(table, arms, range(count))
    for column in table.columns.values():
        for arm in arms if column.field else ():
            if field := _error_of(arm, column.title):
                cells = column.values[:count]
                column.field = field
                column.values = [cell if each == arm else None for each in arms for cell in cells]
    table.put("outcome", outcomes)
    primary = source.settings.primary
    if primary in source.settings.metrics and primary not in ("passed", "score"):
        table.put(primary, marks)
    else:
        table.put("score", [float(mark) if type(mark) is bool else mark for mark in marks])
        source.scoring = "alone"
    return True


def unfold_winners(table: Table) -> bool:
    """Whether the table has a column of winners. A win is a preference of 1, and a tie a half."""
    if table.of_field("arm") or not (winners := table.of_field("winner")):
        return False
    first, second = table.titled("model_a"), table.titled("model_b")
    sides = [first.values, second.values] if first and second else []
    named = dict.fromkeys(str(cell) for cells in sides or [winners.values] for cell in cells)
    seen = [name for name in named if not is_blank(name) and _key(name) not in _TIES]
    if len(arms := _arms_among(table, seen)) != 2:
        raise table.refusal(
            f"{quoted(winners.title)} gives winners. Name the two arms with --arms, the "
            f"control first: {listed(seen, 40)}."
        )
    keys = list(map(title_key, arms))
    worth = {**dict.fromkeys(_TIES, 0.5), keys[0]: 0.0, keys[1]: 1.0}
    preferences: dict[int, float | None] = {}
    for row, cell in enumerate(winners.values):
        winner, pair = _key(cell), [_key(side[row]) for side in sides]
        if pair and set(pair) != set(keys):
            continue
        if pair and winner in _SIDES and winner not in keys:
            winner = pair[_SIDES[winner]]
        if winner not in worth and not is_blank(cell):
            raise table.refusal(
                f"the winner {quoted(cell)} is none of {listed([*arms, 'tie'])}. Correct it, or "
                "name the two arms with --arms.",
                row,
            )
        preferences[row] = worth.get(winner)
    del table.columns[winners.title]
    _repeat_for_arms(table, arms, preferences)
    blanks = [value is None for value in preferences.values()]
    table.put("preference", [*(None if blank else 0.5 for blank in blanks), *preferences.values()])
    table.put("judge_failed", 2 * blanks)
    table.put("passed", [True] * len(table.places))
    return True


def _arms_among(table: Table, names: Iterable[str]) -> Sequence[str]:
    """The arms asked for; else those of the settings or the usual two, if all are here."""
    keys = set(map(title_key, names))
    usual = (table.source.settings.arms, ("control", "candidate"), ("baseline", "candidate"))
    present = (tuple(arms) for arms in usual if len(arms) > 1 and keys >= set(map(title_key, arms)))
    return table.source.choices.arms or next(present, ())


def _repeat_for_arms(table: Table, arms: Sequence[str], rows: Collection[int]) -> None:
    table.rearrange(list(rows) * len(arms))
    table.put("arm", [arm for arm in arms for _ in rows])
    table.source.order = tuple(arms)


def _error_of(arm: str, title: str) -> str | None:
    """What is left of a title such as `old_error` or `error_old`, without the arm's name."""
    key, name = title_key(title), title_key(arm)
    rests = (key.removeprefix(name), key.removesuffix(name))
    return next((rest for rest in rests if rest != key and tells_failures(rest)), None)


def _key(cell: Any) -> str:
    return title_key(as_name(cell) or "")
