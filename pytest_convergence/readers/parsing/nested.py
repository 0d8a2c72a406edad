"""Dotted paths into nested JSON: `reward_info.reward`, or `runs.0.rows`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_DEEPEST_LISTED = 4


def at_path(value: Any, path: str) -> Any:
    """The value there, or None. A key may itself hold dots."""
    if isinstance(value, dict) and path in value:
        return value[path]
    head, dot, rest = path.partition(".")
    if isinstance(value, list) and head.isdecimal() and int(head) < len(value):
        return at_path(value[int(head)], rest) if dot else value[int(head)]
    for key in value if isinstance(value, dict) and dot else ():
        if path.startswith(f"{key}."):
            return at_path(value[key], path[len(key) + 1 :])
    return None


def leaves(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and value of everything that is no mapping, for advice on what to pick."""
    for key, item in value.items():
        if not isinstance(item, dict):
            yield f"{prefix}{key}", item
        elif prefix.count(".") < _DEEPEST_LISTED:
            yield from leaves(item, f"{prefix}{key}.")
