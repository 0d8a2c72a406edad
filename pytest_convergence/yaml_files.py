"""Read YAML, refusing what PyYAML would accept with a silent loss or without end."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.text import quoted

MAX_NESTING = 64
MAX_VALUES = 5_000_000

_DECIMAL = r"(\d+\.\d*|\.\d+)([eE][-+]\d+)?|\.(inf|Inf|INF)"
# PyYAML would read 02134 as octal, 12:30 as 750, and a country's `no` as false.
_AS_WRITTEN = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"0|-?[1-9]\d*",
    "float": rf"-?(?!0\d)({_DECIMAL})|\.(nan|NaN|NAN)",
    "merge": "<<",
}
_AS_SETTINGS = _AS_WRITTEN | {
    "bool": f"{_AS_WRITTEN['bool']}|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": r"[-+]?(0|[1-9][\d_]*|0x[\da-fA-F]+)",
    "float": rf"[-+]?(?!0\d)({_DECIMAL}|(\d+\.?\d*|\.\d+)[eE][-+]?\d+)|\.(nan|NaN|NAN)",
}


def read_yaml(path: Path, *, as_written: bool = False) -> Any:
    """`as_written` is for data, where a value is text unless JSON too would see a number in it."""
    import yaml

    loader = _loader(as_written)
    try:
        content = path.read_bytes()
        _check(yaml.parse(content, loader), path)
        return yaml.load(content, loader)
    except (OSError, yaml.YAMLError) as error:
        message = str(error).replace(' in "<byte string>",', " at")
        raise InputError(f"{path} cannot be read as YAML: {message}") from None


@cache
def _loader(as_written: bool) -> Any:
    import yaml

    base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    loader: Any = type("Loader", (base,), {"yaml_implicit_resolvers": {}})
    for tag, pattern in (_AS_WRITTEN if as_written else _AS_SETTINGS).items():
        whole = re.compile(rf"(?:{pattern})\Z", re.ASCII)
        loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", whole, None)
    return loader


def _check(events: Iterable[Any], path: Path) -> None:
    import yaml

    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int, list[Any]]] = [(None, 0, [])]  # anchor, start, children
    total = 0
    for event in events:
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.NodeEvent):
            opened[-1][2].append(event)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, children = opened.pop()
            sizes[anchor] = total - start
            if isinstance(event, yaml.MappingEndEvent):
                _refuse_repeats((k for k in children[::2] if isinstance(k, yaml.ScalarEvent)), path)
        if len(opened) > MAX_NESTING + 1 or total > MAX_VALUES:
            raise InputError(
                f"{path} is over {MAX_NESTING} levels deep or expands to over {MAX_VALUES:,} "
                "values. Flatten or split it."
            )


def _refuse_repeats(keys: Iterable[Any], path: Path) -> None:
    """PyYAML keeps the last of two equal keys, which could drop a limit unnoticed."""
    seen = set()
    for key in keys:
        if key.value in seen and key.value != "<<":
            line = key.start_mark.line + 1
            raise InputError(f"{path}, line {line}: {quoted(key.value)} is given twice. Keep one.")
        seen.add(key.value)
