"""A task's fingerprint: its function's source, its entry and its marker, on any machine."""

from __future__ import annotations

import ast
import dataclasses
import enum
import hashlib
import inspect
import re
from collections.abc import Callable, Mapping, Set
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

MAX_DEPTH = 32

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# These list the tasks and give the marker, each of which is fingerprinted by its value.
_LISTS_TASKS = re.compile(r"(\w+\.)*(parametrize|convergence)\b")


class Fingerprinter:
    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._sources: dict[object, str] = {}
        # By identity: a corpus that every task holds is read once, and a cycle ends.
        self._seen: dict[int, tuple[object, str]] = {}

    def fingerprint(self, function: Callable[..., Any], *parts: object) -> str:
        if function not in self._sources:
            self._sources[function] = _digest(_source(function))
        texts = (self._describe(part, 0) for part in parts)
        return _digest("\0".join([self._sources[function], *texts]))

    def _text(self, value: Any, depth: int) -> str:
        if value is None or type(value) in (bool, int, float):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            text = self._describe(value, depth + 1) if depth < MAX_DEPTH else "deep"
            self._seen[id(value)] = value, _digest(text)
        return self._seen[id(value)][1]

    def _describe(self, value: Any, depth: int) -> str:
        if isinstance(value, PurePath):
            return self._describe(str(value), depth).replace("\\", "/")
        if isinstance(value, enum.Enum):
            return f"{value.name}={self._text(value.value, depth)}"
        if isinstance(value, str):
            return "'" + (value.replace(self._root, "") if len(self._root) > 3 else value)
        if isinstance(value, list | tuple):
            return "[" + ",".join(self._text(item, depth) for item in value)
        if isinstance(value, Set):
            return "{" + ",".join(sorted(self._text(item, depth) for item in value))
        if isinstance(value, Mapping):
            pairs = (f"{self._text(k, depth)}:{self._text(v, depth)}" for k, v in value.items())
            return "{" + ",".join(sorted(pairs))
        if inspect.isfunction(value) and value.__name__ == "<lambda>":  # a check within an entry
            return _names_and_constants(value.__code__)
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
            return str(getattr(value, "__qualname__", value.__name__))
        if hasattr(value, "tolist"):
            return self._text(value.tolist(), depth)
        if fields := _public_fields(value):
            return type(value).__name__ + self._text(fields, depth)
        return self._describe(_ADDRESS.sub("", repr(value)), depth)


def _public_fields(value: Any) -> dict[str, Any]:
    """An object's data. Private attributes hold caches and connections, which vary by run."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def _source(function: Callable[..., Any]) -> str:
    """The function without its comments, its layout and the decorators that list its tasks."""
    try:
        source = inspect.getsource(function)
        tree: Any = ast.parse(f"if True:\n{source}" if source[0] in " \t" else source)
    except (OSError, TypeError, SyntaxError):
        code = getattr(function, "__code__", None)
        return f"{code.co_code!r}{_names_and_constants(code)}" if code else ""
    node = tree.body[0].body[0] if isinstance(tree.body[0], ast.If) else tree.body[0]
    if decorators := getattr(node, "decorator_list", None):
        decorators[:] = [
            each
            for each in decorators
            if not _LISTS_TASKS.match(ast.unparse(getattr(each, "func", each)))
        ]
    return _shape(node)


def _names_and_constants(code: CodeType) -> str:
    constants = [
        _names_and_constants(each) if isinstance(each, CodeType) else each
        for each in code.co_consts
        if each is not None and not isinstance(each, frozenset)  # a set's order varies by run
    ]
    return repr((code.co_names, constants))


def _shape(node: object) -> str:
    """`ast.dump` without the empty fields, which differ between versions of Python."""
    if isinstance(node, list):
        return "[" + ",".join(map(_shape, node)) + "]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (f"{name}={_shape(v)}" for name, v in ast.iter_fields(node) if v not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
