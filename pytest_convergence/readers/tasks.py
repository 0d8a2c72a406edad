"""Task files: one entry for each task, in YAML, JSON, JSONL, CSV or TSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.readers import table
from pytest_convergence.readers.cells import as_flag, as_name, as_names, column_key
from pytest_convergence.readers.files import Located, Place, json_values, records, where
from pytest_convergence.text import listed, quoted
from pytest_convergence.yaml_files import read_yaml

_YAML = (".yaml", ".yml")
_JSON = (".json", ".jsonl", ".ndjson")


def _as_id(value: Any) -> str | None:
    # YAML reads `1.10` as 1.1 and `no` as false, so what was typed is already lost.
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


class _Row(dict[str, Any]):
    """An entry from a table, whose columns answer to any letter case, as the header's do."""

    def __missing__(self, name: str) -> Any:
        for column, value in self.items():
            if column_key(column) == column_key(str(name)):
                return value
        raise KeyError(name)


def read_tasks(path: Path) -> list[dict[str, Any]]:
    """The entries of a task file. Each has a unique `id`, as text.

    Where an entry has them, `critical` and `heldout` are booleans, `slice` is a name or a list of
    several, and `cluster` is a name or None. All else is as written; in a table, that is text.
    """
    places: dict[str, Place] = {}
    tasks = []
    for place, entry in _entries(path):
        task = _checked(entry, where(path, place))
        if task["id"] in places:
            raise InputError(
                f"{where(path, place)}: the id {quoted(task['id'])} is taken, by "
                f"{where(Path(path.name), places[task['id']])}. Give each task its own."
            )
        places[task["id"]] = place
        tasks.append(task)
    return tasks


def without_entries(path: Path, ids: Collection[str]) -> bytes:
    """The file, in its own format, without these tasks. Comments go too: they could tell."""
    hidden = set(ids)
    kept = [e for place, e in _entries(path) if _checked(e, where(path, place))["id"] not in hidden]
    suffix = path.suffix.lower()
    if suffix in _YAML:
        import yaml

        return yaml.safe_dump(_shaped(read_yaml(path), kept), sort_keys=False).encode()
    if suffix == ".json":
        return json.dumps(_shaped(next(json_values(path))[1], kept), indent=2).encode() + b"\n"
    if suffix in _JSON:
        return "".join(json.dumps(entry) + "\n" for entry in kept).encode() or b"[]\n"
    original, text = table.DelimitedFile(path, _KEYWORDS), io.StringIO()
    writer = csv.writer(text, delimiter=original.separator)
    writer.writerows([filter(None, original.names), *(entry.values() for entry in kept)])
    return text.getvalue().encode()


def _entries(path: Path) -> Iterator[Located]:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no task file at {path}. Check the name.")
    if suffix in table.SUFFIXES:
        found = table.DelimitedFile(path, _KEYWORDS)
        if "id" not in found.columns:
            raise InputError(f"{path} needs a column `id`. It has {listed(found.names, 20)}.")
        names = list(filter(None, found.names))
        return ((line, _Row(zip(names, row.values(), strict=True))) for line, row in found)
    if suffix not in _YAML + _JSON:
        raise InputError(f"{path} is no task file. Save it as YAML, JSON, JSONL, CSV or TSV.")
    values = [(1, read_yaml(path))] if suffix in _YAML else list(json_values(path))
    if values in ([], [(1, None)]):
        raise InputError(f"{path} is empty. It needs a list of tasks, each with an `id`.")
    return records(path, ((line, v["tasks"] if _is_wrapper(v) else v) for line, v in values))


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, dict) and "id" not in value and isinstance(value.get("tasks"), list)


def _shaped(document: Any, entries: list[dict[str, Any]]) -> Any:
    return {"tasks": entries} if _is_wrapper(document) else entries


def _checked(entry: dict[str, Any], source: str) -> dict[str, Any]:
    task = type(entry)()
    for name, value in entry.items():
        keyword = _keyword(name)
        if keyword not in _KEYWORDS or (keyword != name and keyword in entry):
            task[name] = value
            continue
        try:
            task[keyword] = _KEYWORDS[keyword](value)
        except InputError as error:
            raise InputError(f"{source}: {quoted(name)}: {error}.") from None
    if not task.get("id"):
        raise InputError(
            f"{source}: this task has no value for `id` (its keys: {listed(list(entry))}). "
            "Give each task an id that stays the same when the file changes."
        )
    if len(task.get("slice", ())) == 1:
        task["slice"] = task["slice"][0]
    return task


def _keyword(name: object) -> str:
    """`Held out` must never be taken for a column of the user's own, or the task would leak."""
    return column_key(str(name)).replace("_", "")
