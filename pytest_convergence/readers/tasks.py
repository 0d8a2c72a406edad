"""Task files: one entry for each task, in YAML, JSON, JSONL, CSV or TSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.values import storable
from pytest_convergence.readers.parsing import delimited
from pytest_convergence.readers.parsing.cells import as_flag, as_name, as_names, column_key
from pytest_convergence.readers.parsing.files import (
    JSON_SUFFIXES,
    Located,
    json_values,
    records,
    where,
)
from pytest_convergence.readers.source import digest
from pytest_convergence.text import quoted
from pytest_convergence.yaml_files import read_yaml

_YAML = (".yaml", ".yml")


def _as_id(value: Any) -> str | None:
    # YAML reads `1.10` as 1.1, so what was typed is already lost.
    if isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()):
        raise InputError(f"it was read as {quoted(value)}, not as text; put it in quotes")
    return as_name(value)


_KEYWORDS: dict[str, Callable[[Any], Any]] = {
    "id": _as_id,
    "critical": lambda value: bool(as_flag(value)),
    "heldout": lambda value: bool(as_flag(value)),
    "slice": as_names,
    "cluster": as_name,
}
# The edit distance up to which a name is a misspelling of each keyword.
_MOST_TYPOS = {"critical": 2, "heldout": 2, "cluster": 1, "slice": 1}
_OTHER_WORDS = {"critic", "critics", "clinical", "handout", "soldout", "clutter", "clusters"}
_OTHER_WORDS |= {"spice", "slide", "splice", "alice", "slime", "slick", "sliced", "slicer"}


class _Row(dict[str, Any]):
    """An entry from a table, whose columns answer to any letter case, as the header's do."""

    def __missing__(self, name: str) -> Any:
        for column, value in self.items():
            if column_key(column) == column_key(str(name)):
                return value
        raise KeyError(name)


def read_tasks(path: Path) -> list[dict[str, Any]]:
    """The entries of a task file. Each has a unique `id`, as text: its own, or a digest of it.

    Where an entry has them, `critical` and `heldout` are booleans, `slice` is a name or a list of
    several, and `cluster` is a name or None. All else is as written; in a table, that is text.
    """
    places: dict[str, int | str] = {}
    tasks = []
    for place, entry in _entries(path):
        task = _checked(entry, where(path, place))
        if task["id"] in places:
            first = where(Path(path.name), places[task["id"]])
            raise InputError(
                f"{where(path, place)}: the id {quoted(task['id'])} is taken, by {first}. "
                "Give each task its own."
                if "id" in map(_keyword, entry)
                else f"{where(path, place)}: this task repeats {first}. Remove one, or add an `id`."
            )
        places[task["id"]] = place
        tasks.append(task)
    return tasks


def without_entries(path: Path, ids: Collection[str]) -> bytes:
    """The file, in its own format, without these tasks. Comments go too, lest they leak one."""
    hidden = set(ids)
    kept = [e for place, e in _entries(path) if _checked(e, where(path, place))["id"] not in hidden]
    suffix = path.suffix.lower()
    if suffix in _YAML:
        import yaml

        return yaml.safe_dump(
            _wrapped_like(read_yaml(path, as_written=True), kept), sort_keys=False
        ).encode()
    if suffix == ".json":
        return (
            json.dumps(_wrapped_like(next(json_values(path))[1], kept), indent=2).encode() + b"\n"
        )
    if suffix in JSON_SUFFIXES:
        return "".join(json.dumps(entry) + "\n" for entry in kept).encode() or b"[]\n"
    original, text = delimited.DelimitedFile(path, _KEYWORDS), io.StringIO()
    writer = csv.writer(text, delimiter=original.separator)
    writer.writerows([filter(None, original.names), *(entry.values() for entry in kept)])
    return text.getvalue().encode()


def _entries(path: Path) -> Iterator[Located]:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no task file at {path}. Check the name.")
    if suffix in delimited.SUFFIXES:
        found = delimited.DelimitedFile(path, _KEYWORDS)
        names = list(filter(None, found.names))
        return ((line, _Row(zip(names, row.values(), strict=True))) for line, row in found)
    if suffix not in _YAML + JSON_SUFFIXES:
        raise InputError(f"{path} is no task file. Save it as YAML, JSON, JSONL, CSV or TSV.")
    values = [(1, read_yaml(path, as_written=True))] if suffix in _YAML else list(json_values(path))
    if values in ([], [(1, None)]):
        raise InputError(f"{path} is empty. It needs a list of tasks.")
    return records(path, ((line, v["tasks"] if _is_wrapper(v) else v) for line, v in values))


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, dict) and "id" not in value and isinstance(value.get("tasks"), list)


def _wrapped_like(document: Any, entries: list[dict[str, Any]]) -> Any:
    return {"tasks": entries} if _is_wrapper(document) else entries


def _checked(entry: dict[str, Any], here: str) -> dict[str, Any]:
    task = type(entry)()
    for name, value in entry.items():
        keyword = _keyword(name)
        if keyword not in _KEYWORDS or (keyword != name and keyword in entry):
            _refuse_near_miss(name, value, entry, here)
            task[name] = value
            continue
        try:
            task[keyword] = _KEYWORDS[keyword](value)
        except InputError as error:
            raise InputError(f"{here}: {quoted(name)}: {error}.") from None
    if "id" not in task:
        task["id"] = _id_from_content(task)
    if not task["id"]:
        raise InputError(f"{here}: this task has no value for `id`. Give it one.")
    if len(task.get("slice", ())) == 1:
        task["slice"] = task["slice"][0]
    return task


def _id_from_content(task: dict[str, Any]) -> str:
    """It survives a reordering, and tells nothing of a task that is held out."""
    content = {name: value for name, value in task.items() if name not in _KEYWORDS}
    return digest(storable(content))[:10]


def _keyword(name: object) -> str:
    """`Held out` must never be taken for a column of the user's own, or the task would leak."""
    return column_key(str(name)).replace("_", "")


def _refuse_near_miss(name: object, value: Any, entry: dict[str, Any], here: str) -> None:
    """Ignoring `critcal` would let a miss pass, and ignoring `holdout` would show a secret."""
    keyword = _resembled(_keyword(name))
    if keyword is None or keyword in map(_keyword, entry):
        return
    try:
        _KEYWORDS[keyword](value)
    except InputError:
        return  # it holds something else
    raise InputError(
        f"{here}: {quoted(name)} is not a keyword. Did you mean `{keyword}`? If it is data of "
        f"your own, rename it, or give `{keyword}` as well."
    )


@lru_cache(maxsize=4096)
def _resembled(key: str) -> str | None:
    from rapidfuzz.distance import OSA

    key = key.removeprefix("is")
    near = (word for word, most in _MOST_TYPOS.items() if OSA.distance(key, word) <= most)
    return None if key in _OTHER_WORDS else next(near, None)
