"""Trials from flat rows. Recording, files and `compare` all pass these checks."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import chain, islice
from numbers import Real
from types import GenericAlias
from typing import Any, TypeVar

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import BUILT_IN_FLAGS, LARGEST, Number, Trial
from pytest_convergence.text import encodable, quoted

T = TypeVar("T")

FIELDS = frozenset(Trial.__struct_fields__)
RECORDED_FIELDS = frozenset(Trial.__struct_fields__[Trial.__struct_fields__.index("output") :]) - {
    "behaviour",
    "metrics",
}
MAX_NESTING = 32
_FOLDED_CHARS = 1_000_000
_BATCH = 500

_NAMES = frozenset({"task", "arm", "cluster", "task_type", "model", "judge"})
_AS_TEXT = frozenset({"output", "input", "expected", "predicted", "reason", "url"})
_TEXTS = _NAMES | _AS_TEXT | {"slice"}
_REQUIRED = ("task", "arm", "seed", "passed", "outcome")
_BLANK = type(None)
_FIELD_IN_ERROR = re.compile(r"(.*) - at `\$\.(\w+).*")


def plain(value: Any, depth: int = 0) -> Any:
    """The value in exact built-in types: NumPy values, Decimals and subclasses are converted."""
    if depth > MAX_NESTING:
        raise InputError(f"A value is nested over {MAX_NESTING} levels deep. Flatten it.")
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, str):
        return encodable(str.__str__(value))
    if hasattr(value, "tolist"):
        return plain(value.tolist(), depth + 1)
    if isinstance(value, Real | Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return {encodable(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return value


def check_recorded(values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `trial.record`, in plain types. `None` records nothing.

    Stricter than a row of a file: text is never a number here, and NaN is refused.
    """
    recorded = {name: plain(value) for name, value in values.items() if value is not None}
    for name, value in recorded.items():
        if name in FIELDS - RECORDED_FIELDS:
            raise InputError(f"{quoted(name)} is set by the plugin. Record it under another name.")
        if name not in FIELDS:
            if not isinstance(value, bool | int | float):
                raise InputError(
                    f"{quoted(name)} is a metric of your own, so it must be a number or a boolean, "
                    f"not {type(value).__name__}. Text belongs in `output`."
                )
            _metric(name, value)
    recorded |= {
        name: _cell(name, recorded[name]) for name in recorded.keys() & _AS_TEXT - {"output"}
    }
    known = {name: value for name, value in recorded.items() if name in FIELDS}
    blank = {"task": "", "arm": "", "seed": 0, "passed": True, "outcome": "passed"}
    _convert(blank | known, strict=True)
    if "tool_calls" in recorded:
        recorded["tool_calls"] = _storable(recorded["tool_calls"])
    return recorded


def trial_from_row(row: Mapping[str, Any], *, primary: str | None = None) -> Trial:
    """Check one row and make it a trial.

    Blank cells and NaN mean not measured. Unknown columns are metrics where they hold numbers or
    booleans, and are otherwise ignored. Without `passed`, a row that has the primary metric (by
    default `score`) passes, as an eval that asserts nothing does.
    """
    known: dict[str, Any] = {"seed": 1}
    metrics: dict[str, bool | float] = {}
    for name, value in row.items():
        if (value := _cell(name, value)) is not None:
            (known if name in FIELDS else metrics)[encodable(str(name))] = value
    if "metrics" in known:
        nested = known.pop("metrics")
        for name, value in nested.items() if isinstance(nested, dict) else ():
            if value == value and (metric := _metric(name, value)) is not None:
                metrics[name] = metric

    outcome = known.setdefault("outcome", "passed")
    if "passed" not in known:
        measured = (primary or "score") in known.keys() | metrics.keys() or "scores" in known
        if row.get("outcome") != outcome and ("passed" in row or not measured):
            name = primary or "score"
            problem = "`passed` has no value. Give true or false"
            if name in row and "passed" not in row:
                problem = f"{quoted(name)} has no value. Give one"
            raise InputError(f"{problem}, or set `outcome` to errored or void.")
        known["passed"] = outcome == "passed"

    trial = _convert(known, strict=False)
    trial.metrics = metrics or None
    return _completed(trial)


def trials_from_rows(
    rows: Sequence[Mapping[str, Any]], *, primary: str | None = None
) -> Iterable[Trial]:
    """What `trial_from_row` makes of each row. A bad one raises only when its turn comes."""
    names = dict.fromkeys(chain.from_iterable(row.keys() for row in rows))
    trials = trials_from_columns({n: [row.get(n) for row in rows] for n in names}, primary=primary)
    return trials or (trial_from_row(row, primary=primary) for row in rows)


def trials_from_columns(
    columns: Mapping[str, Sequence[Any]], *, primary: str | None = None
) -> list[Trial] | None:
    """The same trials as from the rows, in half the time, and sharing their equal values.

    None where there is any doubt. `trial_from_row` then settles it, and can say what is wrong.
    """
    if not {"task", "arm"} <= columns.keys() or "metrics" in columns:
        return None
    count = len(columns["task"])
    try:
        values = {name: _column(name, column) for name, column in columns.items()}
    except (ValueError, TypeError, msgspec.ValidationError):
        return None
    if None not in values.get("outcome", values.get(primary or "score", [None])):
        values.setdefault("passed", [True] * count)
    values.setdefault("seed", [1] * count)
    values.setdefault("outcome", ["passed"] * count)
    required = [values.pop(name, [None]) for name in _REQUIRED]
    if any(None in column for column in required):
        return None

    trials = [
        Trial(task=task, arm=arm, seed=seed, passed=passed, outcome=outcome)
        for task, arm, seed, passed, outcome in zip(*required, strict=True)
    ]
    own = {encodable(str(name)): column for name, column in values.items() if name not in FIELDS}
    if own:
        rows = list(zip(*own.values(), strict=True))
        shared = {
            row: {name: v for name, v in zip(own, row, strict=True) if v is not None} or None
            for row in set(rows)
        }
        values["metrics"] = list(map(shared.__getitem__, rows))
    for name in values.keys() & FIELDS:
        for trial, value in zip(trials, values[name], strict=True):
            if value is not None:
                setattr(trial, name, value)
    return list(map(_completed, trials))


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """The items in lists that are small enough to stay in the processor's cache."""
    pending = iter(items)
    while batch := list(islice(pending, _BATCH)):
        yield batch


def _cell(name: str, value: Any) -> Any:
    """The value as its field or metric takes it. None: not measured."""
    kind = type(value)
    if kind is not int and kind is not bool and not (kind is str and value.isascii()):
        value = plain(value)
    if value is None or value != value or (value == "" and name != "output"):
        return None
    if name not in FIELDS:
        return _metric(name, value)
    if name == "slice":
        return tuple(map(str, value)) if type(value) is list else (str(value),)
    if name in _AS_TEXT and type(value) is not str:
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value) if name in _NAMES else value


def _column(name: str, values: Sequence[Any]) -> Sequence[Any]:
    """`_cell` of each value, checked, without a call for those that it would leave as they are."""
    kinds = set(map(type, values))
    if kinds <= {bool, int, float, _BLANK} and name not in _TEXTS:
        return _checked(name, [v if v == v else None for v in values] if float in kinds else values)
    if kinds == {str} and name in ("task", "output") and all(values) and "".join(values).isascii():
        return list(map(sys.intern, values)) if name == "task" else values
    if list in kinds and name == "slice":
        return _column(name, [tuple(v) if type(v) is list else v for v in values])
    if kinds <= {str, tuple, _BLANK} and name != "tool_calls":
        texts = list(set(values))
        cells = dict(zip(texts, _checked(name, [_cell(name, t) for t in texts]), strict=True))
        return list(map(cells.__getitem__, values))
    return _checked(name, [_cell(name, value) for value in values])


def _checked(name: str, values: Sequence[Any]) -> Sequence[Any]:
    kind = _column_types().get(name, list[bool | Number | None])
    checked: list[Any] = msgspec.convert(values, kind, strict=False)
    # A whole number of the user's own stays one.
    return checked if name in FIELDS or name in BUILT_IN_FLAGS else values


@cache
def _column_types() -> dict[str, Any]:
    kinds = {field.name: field.type for field in msgspec.structs.fields(Trial)}
    kinds |= dict.fromkeys(BUILT_IN_FLAGS, bool)
    return {name: GenericAlias(list, kind | None) for name, kind in kinds.items()}


def _completed(trial: Trial) -> Trial:
    """The trial with the fields that follow from others."""
    if trial.outcome != "passed":
        trial.passed = False
    elif not trial.passed:
        trial.outcome = "missed"
    if trial.scores and trial.score is None:
        trial.score = trial.scores[-1]
    if trial.output is not None or trial.tool_calls is not None:
        _describe_behaviour(trial)
    return trial


def _convert(known: dict[str, Any], *, strict: bool) -> Trial:
    try:
        return msgspec.convert(known, Trial, strict=strict)
    except msgspec.ValidationError as error:
        found = _FIELD_IN_ERROR.fullmatch(str(error))
        if not found:
            raise InputError(f"{error}. Each row needs `task`, `arm` and `passed`.") from None
        problem, name = found.groups()
        if "e+50" in problem or known[name] != known[name]:
            problem = "Expected a finite number; leave out what was not measured"
        raise InputError(f"{quoted(name)} cannot be {quoted(known[name])}. {problem}.") from None


def _metric(name: str, value: Any) -> bool | float | None:
    if isinstance(value, str):
        with suppress(msgspec.ValidationError):
            kind = bool if value.lower() in ("true", "false") else float
            value = msgspec.convert(value, kind, strict=False)
            if value != value:
                return None
    if name in BUILT_IN_FLAGS:
        if value not in (0, 1):
            raise InputError(f"{quoted(name)} cannot be {quoted(value)}. Expected true or false.")
        return bool(value)
    if not isinstance(value, bool | int | float):
        return None
    if not abs(value) <= LARGEST:
        raise InputError(
            f"{quoted(name)} cannot be {quoted(value)}. "
            "Expected a finite number; leave out what was not measured."
        )
    return value


def _storable(tool_calls: Any) -> Any:
    """Tool arguments can be anything; what JSON cannot hold is kept as its text."""
    return json.loads(json.dumps(tool_calls, default=str), parse_constant=str)


def _describe_behaviour(trial: Trial) -> None:
    output = trial.output or ""
    if trial.output is not None and trial.output_bytes is None:
        trial.output_bytes = len(output.encode())
    if trial.behaviour is None:
        # Splitting makes an object of every word, so a huge output's tail is taken as it is.
        head, tail = output[:_FOLDED_CHARS], output[_FOLDED_CHARS:]
        digest = hashlib.sha256((" ".join(head.split()) + tail).encode())
        if trial.tool_calls:
            trial.tool_calls = tuple(_storable(trial.tool_calls))
            # Providers give each call a random id, which says nothing about behaviour.
            calls = [c if isinstance(c, str) else {**c, "id": None} for c in trial.tool_calls]
            digest.update(json.dumps(calls, sort_keys=True).encode())
        trial.behaviour = digest.hexdigest()[:16]
