"""Group misses by slice and by alike messages, to show what is most worth fixing."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Literal

import numpy as np

from pytest_convergence.gate.table import TrialTable
from pytest_convergence.model.result import Bucket
from pytest_convergence.model.trials import Trial
from pytest_convergence.stats import Ints
from pytest_convergence.text import clip

_MOST_BUCKETS = 8
_NAMED_TASKS = 5
_MESSAGE_CHARS = 160
_UNJUDGED = "it has no score"
_ALIKE = 80  # rapidfuzz's ratio, out of 100
_COMPARED_SHAPES = 200
_PARTICULARS = re.compile(r"(?<!\w)'[^']*('|$)|\"[^\"]*(\"|$)|0x[0-9a-f]+|\d+(\.\d+)?")


def miss_buckets(table: TrialTable, rows: Ints) -> tuple[Bucket, ...]:
    """The largest buckets. A miss is in one message bucket, and in each of its slices."""
    rows = table.visible(rows)
    misses = np.bincount(table.task[rows], minlength=len(table.tasks))
    by_slice = [
        _bucket(table, "slice", name, np.repeat(tasks, misses[tasks]), len(rows))
        for name, tasks in table.slices.items()
        if misses[tasks].any()
    ]
    return _largest([*by_slice, *message_buckets(table, rows)])


def message_buckets(table: TrialTable, rows: Ints, unexplained: str = "") -> tuple[Bucket, ...]:
    """Rows without a message form the bucket `unexplained`, if that is given."""
    rows = table.visible(rows)
    by_message: dict[str, list[int]] = defaultdict(list)
    for row in rows.tolist():
        trial = table.trials[row]
        if message := trial.message or (_UNJUDGED if trial.judge_failed else unexplained):
            by_message[_first_line(message)].append(row)
    if not by_message:
        return ()
    from rapidfuzz import fuzz, process

    shapes: list[str] = []
    groups: dict[str, tuple[str, list[int]]] = {}
    nearest: dict[str, str] = {}
    for message, members in sorted(by_message.items(), key=lambda item: -len(item[1])):
        shape = _PARTICULARS.sub("_", message)
        if shape not in nearest:
            match = process.extractOne(shape, shapes, scorer=fuzz.ratio, score_cutoff=_ALIKE)
            nearest[shape] = match[0] if match else shape
            if not match and len(shapes) < _COMPARED_SHAPES:
                shapes.append(shape)
        groups.setdefault(nearest[shape], (message, []))[1].extend(members)
    largest = sorted(groups.values(), key=lambda group: -len(group[1]))[:_MOST_BUCKETS]
    return _largest(
        [_bucket(table, "message", name, table.task[group], len(rows)) for name, group in largest]
    )


def in_bucket(trial: Trial, by: Literal["slice", "message"], name: str) -> bool:
    """Whether a miss of another run would fall in the bucket of this name."""
    if by == "slice":
        return name in trial.slice
    from rapidfuzz import fuzz

    own, other = (_PARTICULARS.sub("_", _first_line(text)) for text in (trial.message or "", name))
    return fuzz.ratio(own, other) >= _ALIKE


def _first_line(message: str) -> str:
    return clip(message.strip().partition("\n")[0], _MESSAGE_CHARS)


def _bucket(
    table: TrialTable, by: Literal["slice", "message"], name: str, tasks: Ints, total: int
) -> Bucket:
    distinct, counts = np.unique(tasks, return_counts=True)
    worst = distinct[np.argsort(-counts, kind="stable")[:_NAMED_TASKS]]
    labels = tuple(table.label(task) for task in worst.tolist())
    return Bucket(by=by, name=name, misses=len(tasks), share=len(tasks) / total, tasks=labels)


def _largest(buckets: list[Bucket]) -> tuple[Bucket, ...]:
    return tuple(sorted(buckets, key=lambda b: (-b.misses, b.by, b.name))[:_MOST_BUCKETS])
