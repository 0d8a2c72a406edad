"""One version of a project's Python code, and what each expression in it can lead to."""

from __future__ import annotations

import ast
import posixpath
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from pathlib import PurePosixPath

from pytest_convergence.commits.source.scopes import Function, Scope, assigned, dotted, parse

_MOST_IMPORTS = 8  # in a chain of modules that each take a name from the next


class Program:
    """`read` gives a file's content, which is parsed only once a name leads there."""

    def __init__(self, files: Iterable[str], read: Callable[[str], bytes]) -> None:
        self.files, self.read = {name for name in files if name.endswith(".py")}, read
        self.scopes: dict[ast.AST, Scope] = {}
        self.module = cache(self._parse)
        self.definitions = cache(self._definitions)
        # Uncached, modules that import * from each other take exponential time.
        self._imported = cache(self._follow)
        self._paths: dict[str, dict[str, str]] = defaultdict(dict)  # by a module's last name
        for file in sorted(self.files):
            path = file.removesuffix(".py").removesuffix("/__init__")
            self._paths[posixpath.basename(path)][path] = file

    def _parse(self, file: str) -> Scope:
        return parse(file, self.read(file), self.scopes)

    def file(self, node: ast.AST) -> str:
        return self.scopes[node].file

    def reach(
        self,
        starts: Iterable[ast.AST],
        enters: Callable[[ast.AST], bool] = lambda _: True,
        skip: Container[ast.AST] = (),
    ) -> set[ast.AST]:
        """These nodes, their parts, the definitions of the names in them, and so on."""
        found, pending = set(), list(starts)
        while pending:
            if (node := pending.pop()) in found or node in skip:
                continue
            found.add(node)
            if enters(node):
                pending += self.definitions(node) if dotted(node) else self.parts(node)
        return found

    def parts(self, node: ast.AST) -> Iterator[ast.AST]:
        """Its children. A local variable's assignment is reached through the variable's uses."""
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr_context) and not self._sets_local(child):
                yield child

    def _sets_local(self, node: ast.AST) -> bool:
        scope = self.scopes[node]
        names = [getattr(target, "id", None) for target in assigned(node)]
        is_local = isinstance(node, ast.stmt) and isinstance(scope.node, Function)
        return bool(is_local and names and scope.read.issuperset(names))

    def _definitions(self, node: ast.AST) -> list[ast.AST]:
        """What defines a dotted name: the imports on the way, and last what they lead to."""
        if not (names := dotted(node)):
            return []
        inner = self.scopes[node]
        if names[0] in ("self", "cls") and inner.owner:
            return self.look_up(inner.owner, names[1:])
        for scope in inner.outward():
            if isinstance(scope.node, ast.ClassDef) and scope is not inner:
                continue
            if found := self.look_up(scope, names):
                return found
            if isinstance(scope.node, Function) and names[0] in parameters(scope.node):
                is_given = scope.node.name.startswith("test") or is_fixture(scope.node)
                return self.fixture(scope.node, names[0]) if is_given else []
        return []

    def look_up(self, scope: Scope, names: Sequence[str], depth: int = 0) -> list[ast.AST]:
        if not names or depth > _MOST_IMPORTS:
            return []
        if own := scope.definitions.get(names[0]):
            return [n for each in own for n in (each, *self._imported(each, (*names,), depth))]
        stars = scope.definitions.get("*", ())
        found = (node for star in stars for node in self._imported(star, ("*", *names), depth))
        return list(dict.fromkeys(found))

    def _follow(self, node: ast.AST, names: Sequence[str], depth: int) -> list[ast.AST]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return []
        parts = [*imported_name(node), *names[1:]]
        for length in range(len(parts), 0, -1):
            if file := self._find(parts[:length], self.file(node), getattr(node, "level", 0)):
                module, rest = self.module(file), parts[length:]
                return self.look_up(module, rest, depth + 1) if rest else [module.node]
        return []

    def _find(self, parts: Sequence[str], importer: str, level: int = 0) -> str | None:
        """A module's file. The search path is not known, so the nearest that fits is taken."""
        paths, path = self._paths.get(parts[-1], {}), "/".join(parts)
        beside = posixpath.normpath(f"{importer}/{'../' * max(level, 1)}{path}")
        if level or beside in paths:
            return paths.get(beside)
        fitting = (
            file
            for each, file in paths.items()
            if f"/{each}".endswith(f"/{path}")
            and f"{each.removesuffix(path)}__init__.py" not in self.files
        )
        return max(
            fitting,
            key=lambda f: (len(posixpath.commonprefix([f, importer])), -len(f)),
            default=None,
        )

    def surroundings(self, function: ast.AST) -> list[Scope]:
        """Where pytest looks for a test's fixtures and hooks, the nearest first."""
        scope = self.scopes[function]
        conftests = (str(folder / "conftest.py") for folder in PurePosixPath(scope.file).parents)
        found = [*scope.outward(), *(self.module(f) for f in conftests if f in self.files)]
        plugins = (
            self._find(node.value.split("."), each.file)
            for each in found
            for definition in each.definitions.get("pytest_plugins", ())
            for node in ast.walk(definition)
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        )
        return found + [self.module(file) for file in plugins if file]

    def fixture(self, function: ast.AST, name: str) -> list[ast.AST]:
        for scope in self.surroundings(function):
            named = (f for f in functions(scope) if is_fixture(f, f"name={name!r}"))
            found = [f for f in (*named, *self.look_up(scope, [name])) if is_fixture(f)]
            if found and function not in found:  # a fixture may ask for the one that it overrides
                return found
        return []


def imported_name(node: ast.Import | ast.ImportFrom) -> list[str]:
    """The full name of what an import of one name binds."""
    alias = node.names[0]
    if isinstance(node, ast.Import):
        return alias.name.split(".")[: None if alias.asname else 1]
    return [part for part in (*(node.module or "").split("."), alias.name) if part.strip("*")]


def functions(scope: Scope) -> list[Function]:
    return [f for each in scope.definitions.values() for f in each if isinstance(f, Function)]


def parameters(function: Function) -> list[str]:
    given = function.args
    return [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)]


def is_fixture(node: ast.AST, option: str = "") -> bool:
    decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
    return any(
        "fixture" in text.partition("(")[0].split(".") and option in text for text in decorators
    )
