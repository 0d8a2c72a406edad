"""Trials from flat rows. Recording, files and `compare` all pass these checks.

Rows are checked a column at a time, which for many rows is several times quicker.
"""

from __future__ import annotations

import gc
import math
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, groupby, islice, repeat
from types import GenericAlias
from typing import Any, TypeVar

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.model.behaviour import behaviour_of
from pytest_convergence.model.messages import as_messages
from pytest_convergence.model.metrics import BUILT_IN_FLAGS, FIELD_METRICS
from pytest_convergence.model.trials import LARGEST, Trial
from pytest_convergence.model.values import as_label, as_text, plain, storable
from pytest_convergence.text import encodable, quoted

T = TypeVar("T")
Columns = Mapping[str, Sequence[Any]]

FIELDS = frozenset(Trial.__struct_fields__)
RECORDED_FIELDS = frozenset(Trial.__struct_fields__[Trial.__struct_fields__.index("output") :]) - {
    "behaviour",
    "metrics",
}
# A user's column may have one of these names and mean something else. What does not fit is dropped.
OPTIONAL_FIELDS = frozenset(
    {"purpose", "transcript", "call_counts", "replayed", "preference_flipped", "messages"}
    | {"unrecorded_requests"}
)
_BATCH = 500

_NAMES = ("task", "arm", "cluster", "task_type", "model", "judge")
_TEXTS = ("output", "input", "reason", "url")
_CONVERTERS: dict[str, Any] = {
    **dict.fromkeys(_NAMES, str),
    **dict.fromkeys(_TEXTS, as_text),
    "expected": as_label,
    "predicted": as_label,
    "slice": lambda value: tuple(map(str, value)) if type(value) is list else (str(value),),
    "tool_calls": storable,
    "messages": as_messages,
}
_TAKE_NUMBERS = FIELDS - _CONVERTERS.keys() - OPTIONAL_FIELDS
_TAKE_TEXT = frozenset({*_NAMES, *_TEXTS, "outcome", "message", "fingerprint", "behaviour"})
_BY_MARK: dict[bool | None, str] = {True: "passed", False: "missed"}
_NUMBERS = frozenset({bool, int, float, type(None)})
_CELL_IN_ERROR = re.compile(r"(.*) - at `\$\.(\w+)\[(\d+)].*", re.DOTALL)
_FINITE = "Expected a finite number; leave out what was not measured"


def check_recorded(values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `trial.record`, in plain types. `None` records nothing.

    Stricter than a row of a file: text is never a number here, and NaN is refused.
    """
    recorded = {name: plain(value) for name, value in values.items() if value is not None}
    for name, value in recorded.items():
        if name in RECORDED_FIELDS:
            if name in _CONVERTERS and name not in ("output", *_NAMES):
                recorded[name] = _CONVERTERS[name](value)
        elif name in FIELDS:
            raise InputError(f"{quoted(name)} is set by the plugin. Record it under another name.")
        elif isinstance(value, int | float):
            _metric(name, value)
        else:
            raise InputError(
                f"{quoted(name)} is a metric of your own, so it must be a number or a boolean, "
                f"not {type(value).__name__}. Text belongs in `output`."
            )
    _typed({name: [value] for name, value in recorded.items() if name in FIELDS}, strict=True)
    return recorded


def trial_from_row(row: Mapping[str, Any], *, primary: str | None = None) -> Trial:
    """The trial that a table of this one row gives, by a shorter way for the plugin's own rows."""
    fields: dict[str, Any] = {}
    metrics: dict[str, Any] = {}
    if "outcome" in row and "metrics" not in row:
        for name, value in row.items():
            if (cell := _cell(name, value)) is not None:
                (fields if name in FIELDS else metrics)[encodable(str(name))] = cell
        with suppress(msgspec.ValidationError):
            trial = msgspec.convert(fields, Trial)
            if trial.passed == (trial.outcome == "passed") and not trial.judge_failed:
                trial.metrics = metrics or None
                _complete(trial)
                return trial
    return _trials({name: [value] for name, value in row.items()}, primary)[0]


def trials_from_rows(
    rows: Sequence[Mapping[str, Any]], *, primary: str | None = None
) -> Iterator[Trial]:
    """Like `trials_from_columns`. A row may lack the key `passed`, where a blank is refused."""
    for _, group in groupby(rows, lambda row: "passed" in row):
        alike = list(group)
        names = dict.fromkeys(chain(["task"], *(row.keys() for row in alike)))
        columns = {name: [row.get(name) for row in alike] for name in names}
        yield from trials_from_columns(columns, primary=primary)


def trials_from_columns(columns: Columns, *, primary: str | None = None) -> Iterator[Trial]:
    """A trial for each row. A bad row raises only when its turn comes, so callers can name it.

    Blank cells and NaN mean not measured. Unknown columns are metrics where they hold numbers or
    booleans, and are otherwise ignored. Without `passed`, a row that has the primary metric (by
    default `score`) passes, as an eval that asserts nothing does, and one that lacks it is void.
    """
    for start in range(0, max(map(len, columns.values())), _BATCH):
        batch = {name: column[start : start + _BATCH] for name, column in columns.items()}
        try:
            yield from _trials(batch, primary)
        except InputError:
            for row in zip(*batch.values(), strict=True):
                yield from _trials({n: [v] for n, v in zip(batch, row, strict=True)}, primary)


def _trials(columns: Columns, primary: str | None) -> list[Trial]:
    cells = {name: _column(name, column) for name, column in _unnested(columns).items()}
    own = {encodable(str(name)): cells.pop(name) for name in list(cells) if name not in FIELDS}
    fields = _typed(cells, strict=False)
    for name in ("task", "arm"):
        if None in fields.get(name, [None]):
            raise InputError(f"`{name}` has no value. Each row needs `task`, `arm` and `passed`.")
    tasks = list(map(sys.intern, fields.pop("task")))
    seeds = fields.pop("seed", [1] * len(tasks))
    seeds = [1 if seed is None else seed for seed in seeds] if None in seeds else seeds
    outcomes = _outcomes(fields, own, primary or "score", len(tasks))
    trials = [
        Trial(task=task, arm=arm, seed=seed, passed=end == "passed", outcome=end)
        for task, arm, seed, end in zip(tasks, fields.pop("arm"), seeds, outcomes, strict=True)
    ]
    if slices := fields.get("slice"):  # checking gave each row a copy of its own
        shared = {each: each for each in set(slices)}
        fields["slice"] = list(map(shared.__getitem__, slices))
    if own:
        fields["metrics"] = _shared_metrics(own)
    for name, column in fields.items():
        default = getattr(trials[0], name) if trials else None
        if default is not None and None in column:
            column = [default if value is None else value for value in column]
        deque(map(setattr, trials, repeat(name), column), maxlen=0)  # quicker than a loop
    if not fields.keys().isdisjoint(("scores", "output", "tool_calls", "purpose")):
        for trial in trials:
            _complete(trial)
    return trials


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """The items in lists that are small enough to stay in the processor's cache."""
    pending = iter(items)
    while batch := list(islice(pending, _BATCH)):
        yield batch


@contextmanager
def gc_paused() -> Iterator[None]:
    """Trials hold no cycles, and searching a million of them for some takes a sixth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _unnested(columns: Columns) -> Columns:
    """A column for each key under `metrics`. One whose name is taken becomes `metrics.NAME`."""
    if "metrics" not in columns:
        return columns
    flat = {name: list(column) for name, column in columns.items()}
    nested = flat.pop("metrics")
    for index, metrics in enumerate(nested):
        for name, value in metrics.items() if isinstance(metrics, Mapping) else ():
            reserved = name in FIELDS and (name == "passed" or name not in FIELD_METRICS)
            if reserved or (name in flat and flat[name][index] is not None):
                name = f"metrics.{name}"
            if name not in flat:
                flat[name] = [None] * len(nested)
            flat[name][index] = value
    return flat


def _column(name: str, values: Sequence[Any]) -> Sequence[Any]:
    """`_cell` of each value, without a call for those that it would leave as they are."""
    kinds = set(map(type, values))
    if kinds <= _NUMBERS and (name in _TAKE_NUMBERS or name not in FIELDS):
        if _all_finite(values) and (name not in BUILT_IN_FLAGS or kinds.isdisjoint((int, float))):
            return values
    elif kinds == {str} and name in _TAKE_TEXT and all(values) and "".join(values).isascii():
        return list(map(sys.intern, values)) if name == "arm" else values
    elif name == "slice" and kinds <= {list, tuple, str, type(None)}:
        if list in kinds:
            values = [tuple(value) if type(value) is list else value for value in values]
        with suppress(TypeError):
            return _once_each(name, values)
    elif kinds <= {str, type(None)}:
        return _once_each(name, values)
    return [_cell(name, value) for value in values]


def _all_finite(numbers: Sequence[Any]) -> bool:
    with suppress(OverflowError):
        return math.hypot(*filter(None, numbers)) <= LARGEST
    return False


def _once_each(name: str, values: Sequence[Any]) -> list[Any]:
    cells = {value: _cell(name, value) for value in set(values)}
    return list(map(cells.__getitem__, values))


def _cell(name: str, value: Any) -> Any:
    """The value as its field or metric takes it. None: not measured."""
    if type(value) not in _NUMBERS and not (type(value) is str and value.isascii()):
        value = plain(value)
    if value is None or value != value or (value == "" and name != "output"):
        return None
    if name not in FIELDS:
        return _metric(name, value)
    try:
        value = _CONVERTERS[name](value) if name in _CONVERTERS else value
        return _typed({name: [value]}, strict=False)[name][0] if name in OPTIONAL_FIELDS else value
    except InputError:
        if name in OPTIONAL_FIELDS:
            return None
        raise


def _typed(columns: Columns, *, strict: bool) -> dict[str, Sequence[Any]]:
    """The columns in the types of the trial's fields."""
    try:
        table: Any = msgspec.convert(columns, _table_type(), strict=strict)
    except msgspec.ValidationError as error:
        found = _CELL_IN_ERROR.fullmatch(str(error))
        assert found
        problem, name, index = found.groups()
        value = columns[name][int(index)]
        problem = _FINITE if "e+50" in problem or value != value else problem.replace(" | null", "")
        raise InputError(f"{quoted(name)} cannot be {quoted(value)}. {problem}.") from None
    return {name: getattr(table, name) for name in columns}


@cache
def _table_type() -> type:
    fields = msgspec.structs.fields(Trial)
    return msgspec.defstruct(
        "Table", [(f.name, GenericAlias(list, f.type | None), ()) for f in fields]
    )


def _outcomes(
    fields: dict[str, Sequence[Any]], own: Columns, primary: str, count: int
) -> list[Any]:
    """How each trial ended. Takes `passed` and `outcome` out of the fields."""
    blank = [None] * count
    marks, stated = fields.pop("passed", None), fields.pop("outcome", blank)
    failed = fields.get("judge_failed", blank)
    if marks is None:
        scores = [c for c in (fields.get(primary), own.get(primary), fields.get("scores")) if c]
        marks = [True] * count if scores else blank
        if scores and all(None in column for column in scores):
            failed = fields["judge_failed"] = [
                judge or (not outcome and values.count(None) == len(values))
                for judge, outcome, *values in zip(failed, stated, *scores, strict=True)
            ]
    outcomes = list(map(_BY_MARK.get, marks))
    if stated is not blank:
        outcomes = [
            end if outcome is None or (outcome, end) == ("passed", "missed") else outcome
            for outcome, end in zip(stated, outcomes, strict=True)
        ]
    if failed is not blank:
        outcomes = ["void" if judge else end for judge, end in zip(failed, outcomes, strict=True)]
    if None in outcomes:
        raise InputError(
            "`passed` has no value. Give true or false, or set `outcome` to errored or void."
        )
    return outcomes


def _shared_metrics(own: Columns) -> list[dict[str, Any] | None]:
    """Each row's metrics. Rows with equal values share one mapping, to save memory."""
    rows = list(zip(*own.values(), strict=True))
    shared = {
        row: {name: v for name, v in zip(own, row, strict=True) if v is not None} or None
        for row in set(rows)
    }
    return list(map(shared.__getitem__, rows))


def _metric(name: str, value: Any) -> bool | float | None:
    if isinstance(value, str):
        with suppress(msgspec.ValidationError):
            kind = bool if value.lower() in ("true", "false") else float
            value = msgspec.convert(value, kind, strict=False)
            if value != value:
                return None
    if name in BUILT_IN_FLAGS:
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise InputError(
                f"{quoted(name)} cannot be {quoted(value)}. "
                "Expected true or false, or a share from 0 to 1."
            )
        return bool(value) if value in (0, 1) else value
    if not isinstance(value, int | float):
        return None
    if not abs(value) <= LARGEST:
        raise InputError(f"{quoted(name)} cannot be {quoted(value)}. {_FINITE}.")
    return value


def _complete(trial: Trial) -> None:
    """Set the fields that follow from others."""
    if trial.scores and trial.score is None:
        trial.score = trial.scores[-1]
    if not trial.confirmation:
        trial.purpose = None
    if trial.output is not None and trial.output_bytes is None:
        trial.output_bytes = len(trial.output.encode())
    trial.behaviour = trial.behaviour or behaviour_of(trial)
