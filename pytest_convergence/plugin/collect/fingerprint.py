"""A task's fingerprint: its function's source, its entry and its marker, on any machine."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

from pytest_convergence.plugin.collect.sources import parsed, shape

MAX_DEPTH = 32
_CHECK_DEPTH = 6

_PLAIN = (str, bytes, int, float, tuple, list, set, frozenset, re.Pattern, FunctionType)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# These list the tasks and give the marker, each of which is fingerprinted by its value.
_LISTS_TASKS = re.compile(r"(\w+\.)*(parametrize|convergence)\b")


class Fingerprinter:
    def __init__(self, root: Path) -> None:
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self._root, self._top = str(root), str(top)
        self._sources: dict[object, str] = {}
        # By identity: a corpus that every task holds is read once, and a cycle ends.
        self._seen: dict[int, tuple[object, str]] = {}
        self._names: dict[int, tuple[object, set[str]]] = {}

    def fingerprint(self, function: Callable[..., Any], *parts: object) -> str:
        if function not in self._sources:
            self._sources[function] = _digest(_source(function))
        texts = (self._describe(part, 0) for part in parts)
        return _digest("\0".join([self._sources[function], *texts]))

    def helpers(self, function: Callable[..., Any], used: Collection[str], *parts: object) -> str:
        """Covers what the eval, the fixtures in `used` and its checks reach in its test file."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        if not code or not (file := parsed(code.co_filename)):
            return "unknown"
        names = {*used, *_global_names(code), *self._named_in(parts, code.co_filename, 0)}
        names.update(function.__qualname__.split(".")[:-1])
        return _digest(file.reachable(frozenset(names)))

    def _named_in(self, value: Any, file: str, depth: int) -> set[str]:
        """The global names behind the functions and objects in a value."""
        if value is None or isinstance(value, str | int | float | bytes) or depth > _CHECK_DEPTH:
            return set()
        if id(value) not in self._names:
            self._names[id(value)] = value, set()
            names = {type(value).__name__, str(getattr(value, "__name__", ""))}
            if inspect.isfunction(value):
                names |= (
                    _global_names(value.__code__) if value.__code__.co_filename == file else set()
                )
                inner: Iterable[Any] = [cell.cell_contents for cell in value.__closure__ or ()]
            elif isinstance(value, functools.partial):
                inner = [value.func, value.args, value.keywords]
            elif isinstance(value, Mapping):
                inner = value.values()
            elif isinstance(value, list | tuple | Set):
                inner = value
            else:
                inner = [getattr(value, "__self__", None), *_public_fields(value).values()]
            found = names.union(*(self._named_in(each, file, depth + 1) for each in inner))
            self._names[id(value)] = value, found
        return self._names[id(value)][1]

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
            for place in (self._root, self._top):
                value = value.replace(place, "") if len(place) > 3 else value
            return f"'{value}"
        if isinstance(value, list | tuple):
            return "[" + ",".join(self._text(item, depth) for item in value)
        if isinstance(value, Set):
            return "{" + ",".join(sorted(self._text(item, depth) for item in value))
        if isinstance(value, Mapping):
            pairs = (f"{self._text(k, depth)}:{self._text(v, depth)}" for k, v in value.items())
            return "{" + ",".join(sorted(pairs))
        if isinstance(value, functools.partial):
            return self._text([value.func, value.args, value.keywords], depth)
        if inspect.isfunction(value) and "<" in value.__qualname__:  # a lambda or a closure
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            bound = self._text([cells, value.__defaults__, value.__kwdefaults__], depth)
            return _inner_source(value.__code__) + bound
        owner = getattr(value, "__self__", None) if callable(value) else None
        if owner is not None and not inspect.ismodule(owner):
            return f"{self._text(owner, depth)}.{value.__name__}"
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
            return str(getattr(value, "__qualname__", value.__name__))
        if isinstance(value, re.Pattern):  # its repr is cut at 200 characters
            return repr(value) + (str(value.pattern) if len(value.pattern) > 150 else "")
        if hasattr(value, "tolist"):
            return self._text(value.tolist(), depth)
        if fields := _public_fields(value):
            return type(value).__name__ + self._text(fields, depth)
        return self._describe(_ADDRESS.sub("", repr(value)), depth)


def _public_fields(value: Any) -> dict[str, Any]:
    """An object's data. Private attributes hold caches and connections, which vary by run.

    A check, and an object with nothing public, keep what defines them there.
    """
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    public = [name for name in names if not name.startswith("_")]
    plain = [name for name in names if isinstance(getattr(value, name, None), _PLAIN)]
    hides = callable(value) or not (public or "__repr__" in vars(type(value)))
    return {name: getattr(value, name, None) for name in [*public, *(plain if hides else ())]}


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
    return shape(node)


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _inner_source(code: CodeType) -> str:
    """The functions that start on its line, and what tells this one from the others there."""
    file = parsed(code.co_filename)
    starting = file.functions.get(code.co_firstlineno, ()) if file else ()
    # Bytecode differs between versions of Python, so it serves only where the source cannot.
    exact = code.co_code.hex() if len(starting) != 1 else ""
    return exact + (shape(starting[0]) if len(starting) == 1 else _names_and_constants(code))


def _names_and_constants(code: CodeType) -> str:
    def described(constant: object) -> object:
        if isinstance(constant, CodeType):
            return constant.co_code, _names_and_constants(constant)
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

    return repr((code.co_names, [described(each) for each in code.co_consts]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
