"""The last runs of an agent's log, read from its end so that its size does not matter."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.trials import Trial, tool_name
from pytest_convergence.readers.parsing.files import (
    check_regular,
    check_size,
    encoding_of,
    json_values,
    lines_from_end,
    lines_of,
    parse_json,
    records,
)

_LIST_OF_RUNS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")
_KEPT = (
    "score",
    "output_bytes",
    "search_rounds",
    "total_search_chars",
    "task_type",
    "orchestrated",
)


class Window(NamedTuple):
    runs: list[Trial]  # in the log's order
    damaged: int  # lines, among those that had to be read
    problem: str  # with the newest of them
    out_of_ten: bool  # the scores come from a field whose scale is 0-10


def last_runs(path: Path, count: int, wanted: Callable[[dict[str, Any]], bool]) -> Window:
    """The last `count` runs that are `wanted`. A line that is no usable run counts as damaged."""
    runs: list[Trial] = []
    seen, damaged, problem, out_of_ten = 0, 0, "", False
    for record in _records_from_end(path):
        seen += 1
        try:
            if not isinstance(record, dict):
                raise ValueError("Each must be a run, as JSON.")
            run = {key.lower(): value for key, value in record.items()}
            if wanted(run):
                runs.append(trial_from_row(_row(run, len(runs) + 1)))
                out_of_ten |= bool(run.get("wiggum_scores"))
        except ValueError as error:
            damaged, problem = damaged + 1, problem or str(error)
        if len(runs) == count:
            break
    if seen and damaged == seen:
        raise InputError(
            f"No line of {path} is a run. {problem} Give a log of one run on each line."
        )
    return Window(runs[::-1], damaged, problem, out_of_ten)


def _row(record: dict[str, Any], from_end: int) -> dict[str, Any]:
    """Only what the signals use, so that no other field can spoil a line."""
    scores = record.get("wiggum_scores") or record.get("scores") or [None]
    scores = list(map(_finite, scores if isinstance(scores, list) else [scores]))
    row = {
        "task": record.get("run_id") or record.get("task") or f"run {from_end} from the end",
        "arm": record.get("arm") or "log",
        "outcome": "void" if record.get("outcome") == "void" else "passed",
        "output": record.get("final_content") or record.get("output"),
        **{name: _finite(record.get(name)) for name in _KEPT},
    }
    if scores[-1] is not None:  # the last score is the one that counts
        row["scores"] = [score for score in scores if score is not None]
    if isinstance(calls := record.get("tool_calls"), list):
        row["tool_calls"] = [tool_name(c) if isinstance(c, str | dict) else "" for c in calls]
    return row


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _records_from_end(path: Path) -> Iterator[Any]:
    """The value of each line, the last first, with None for a line that is not JSON."""
    check_regular(path)
    with path.open("rb") as file:
        is_list = _LIST_OF_RUNS.match(file.read(100))
    if is_list:
        yield from reversed([record for _, record in records(path, json_values(path))])
        return
    for line in _lines_from_end(path):
        try:
            if line.strip():
                yield parse_json(line)
        except ValueError:
            yield None


def _lines_from_end(path: Path) -> Iterator[bytes | str]:
    if encoding_of(path).startswith("utf-8"):
        return lines_from_end(path)
    # PowerShell writes UTF-16, in which a line feed's byte is also part of other characters.
    check_size(path)
    return reversed(list(lines_of(path)))
