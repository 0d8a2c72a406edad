"""Tables with a column for each arm, or a column of winners, as batches of one arm each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.cells import as_name, is_blank
from pytest_convergence.readers.parsing.files import where
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tables.columns import Batch, title_key
from pytest_convergence.readers.tables.failures import tells_failures
from pytest_convergence.text import listed, quoted

_TIES = ("tie", "tied", "draw", "both", "neither", "equal", "same", "=", "bothbad", "tiebothbad")
_SIDES = {"modela": 0, "a": 0, "modelb": 1, "b": 1}  # where each row names the two that it compares


def usual_arms(source: Source, names: Sequence[str]) -> Sequence[str]:
    """The arms asked for; else those of the settings or the usual two, if all are here."""
    keys = set(map(title_key, names))
    usual = (tuple(source.settings.arms), ("control", "candidate"), ("baseline", "candidate"))
    present = (arms for arms in usual if len(arms) > 1 and keys >= set(map(title_key, arms)))
    return source.choices.arms or next(present, ())


def by_arm_columns(batch: Batch, arms: Mapping[str, str]) -> Iterator[Batch]:
    """`arms` gives each arm's name by the title of its column. `old_error` is the arm `old`'s."""
    owners = {t: own for t in batch.cells for own in arms if t == own or own_error(t, [own])}
    for own, arm in arms.items():
        cells = {title: c for title, c in batch.cells.items() if owners.get(title, own) == own}
        yield Batch(batch.places, {**cells, "arm": [arm] * len(batch.places)})


def own_error(title: str, arms: Iterable[str]) -> str | None:
    """What is left of a title such as `old_error` or `error_old`, without the arm's name."""
    key = title_key(title)
    rests = (cut(title_key(arm)) for arm in arms for cut in (key.removeprefix, key.removesuffix))
    return next((rest for rest in rests if rest != key and tells_failures(rest)), None)


def by_winner(source: Source, batch: Batch, title: str, arms: Sequence[str]) -> Iterator[Batch]:
    """The candidate's preference is 1 for a win, a half for a tie and 0 for a loss."""
    keys = [title_key(arm) for arm in arms]
    values = {**dict.fromkeys(_TIES, 0.5), keys[0]: 0.0, keys[1]: 1.0}
    sides = _sides_of(batch)
    preferences: dict[int, float | None] = {}
    for index, cell in enumerate(batch.cells[title]):
        winner, pair = _key(cell), [_key(side[index]) for side in sides]
        if pair and set(pair) != set(keys):
            continue
        if pair and winner in _SIDES and winner not in keys:
            winner = pair[_SIDES[winner]]
        if winner not in values and not is_blank(cell):
            raise InputError(
                f"{where(source.path, batch.places[index])}: the winner {quoted(cell)} is none of "
                f"{listed([*arms, 'tie'])}. Correct it, or name the two arms with --arms."
            )
        preferences[index] = values.get(winner)
    places = [batch.places[index] for index in preferences]
    common: dict[str, Sequence[Any]] = {
        name: [cells[index] for index in preferences] for name, cells in batch.cells.items()
    }
    unjudged = [value is None for value in preferences.values()]
    common |= {"passed": [True] * len(places), "judge_failed": unjudged}
    even = [None if blank else 0.5 for blank in unjudged]
    for arm, cells in zip(arms, (even, list(preferences.values())), strict=True) if places else ():
        yield Batch(places, {**common, "arm": [arm] * len(places), title: cells})


def _sides_of(batch: Batch) -> list[Sequence[Any]]:
    """The columns `model_a` and `model_b`, where there are both."""
    by_key = {title_key(title): cells for title, cells in batch.cells.items()}
    return [by_key["modela"], by_key["modelb"]] if {"modela", "modelb"} <= by_key.keys() else []


def contenders(batch: Batch, title: str) -> list[str]:
    cells = [cell for side in _sides_of(batch) for cell in side] or batch.cells[title]
    return list(dict.fromkeys(str(c) for c in cells if not is_blank(c) and _key(c) not in _TIES))


def _key(cell: Any) -> str:
    return title_key(as_name(cell) or "")
