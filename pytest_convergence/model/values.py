"""Whatever a user's code or file gives, as built-in types and as text."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.text import encodable

MAX_NESTING = 32
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?)")  # `1,000` may be a thousand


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


def storable(value: Any) -> Any:
    """The value as JSON holds it. An SDK's object gives its fields, and any other its text."""
    return plain(json.loads(json.dumps(plain(value), default=_fields), parse_constant=str))


def as_text(value: Any) -> str:
    value = value if type(value) is str else storable(value)
    return value if type(value) is str else json.dumps(value, ensure_ascii=False)


def as_label(value: Any) -> str:
    """A class, spelled one way: `True` and `TRUE` give `true`, and `1.0` and `1,0` give `1`."""
    text = as_text(value)
    if (word := text.strip().lower()) in ("true", "false"):
        return word
    whole = _WHOLE_NUMBER.fullmatch(word)
    return whole[1] if whole else text


def _fields(value: Any) -> Any:
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if isinstance(value, type):
        return str(value)
    if dataclasses.is_dataclass(value):
        return plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    return plain(value.model_dump()) if hasattr(type(value), "model_dump") else str(value)
