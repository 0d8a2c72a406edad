"""Which task a tool's result is of, and which of its repeats."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.cells import as_flag, as_names
from pytest_convergence.readers.parsing.files import Located
from pytest_convergence.readers.parsing.nested import at_path, leaves
from pytest_convergence.readers.source import Source, digest
from pytest_convergence.text import clip, one_line, quoted, suggestion

K = TypeVar("K", bound=Hashable)

_LONGEST_NAME = 100
_SET_BY_THE_TOOL = ("task", "arm", "seed", "passed", "outcome", "score")
_USERS_DATA = ("", "metadata.", "doc.", "vars.", "testCase.metadata.", "inputs.")


class Case(NamedTuple):
    title: str  # blank where the tool only numbers its cases
    input: str
    rest: str = ""  # a digest of whatever else tells two cases apart


def as_input(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    )


def task_names(cases: Iterable[Case]) -> dict[Case, str]:
    """Names that are the same in another file with these cases, in whatever order."""
    names = {case: case.title or case.input or "test" for case in cases}
    names |= {c: f"{c.title}: {c.input}" for c in shared(names) if c.title and c.input}
    for case, name in names.items():
        if len(name) > _LONGEST_NAME or one_line(name) != name:
            names[case] = f"{clip(one_line(name[:400]), _LONGEST_NAME)} #{digest(name)[:8]}"
    return names | {case: f"{names[case]} #{digest(case)[:8]}" for case in shared(names)}


def shared(names: Mapping[K, str]) -> list[K]:
    counts = Counter(names.values())
    return [key for key, name in names.items() if counts[name] > 1]


def numbered(rows: Iterable[Located]) -> list[Located]:
    """The rows, with each task's repeats in an arm as its seeds."""
    repeats: Counter[tuple[str, str]] = Counter()
    rows = list(rows)
    for _, row in rows:
        repeats[row["task"], row["arm"]] += 1
        row["seed"] = repeats[row["task"], row["arm"]]
    return rows


def chosen_columns(source: Source, records: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each record, the fields that --column takes from it or from the user's data in it."""
    rows: list[dict[str, Any]] = [{} for _ in records]
    for field, title in source.choices.columns.items():
        if field in _SET_BY_THE_TOOL:
            source.notes.append(f"--column does not change `{field}` in this format.")
            continue
        found = ([at_path(record, start + title) for record in records] for start in _USERS_DATA)
        values = next((each for each in found if any(v is not None for v in each)), None)
        if values is None:
            hint = suggestion(title, [path for record in records[:1] for path, _ in leaves(record)])
            raise InputError(f"{source.path}: no result has a field {quoted(title)}. {hint}")
        convert = {"slice": as_names, "critical": as_flag, "heldout": as_flag}.get(field)
        for row, value in zip(rows, values, strict=True):
            row[field] = convert(value) if convert else value
    return rows
