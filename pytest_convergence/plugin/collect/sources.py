"""A test file's source without its comments and layout, and which parts of it a name leads to."""

from __future__ import annotations

import ast
import copy
import linecache
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class SourceFile:
    def __init__(self, path: Path, tree: ast.Module) -> None:
        self._path = path
        self.functions: dict[int, list[ast.AST]] = defaultdict(list)  # by their first line
        for node in ast.walk(tree):
            if isinstance(node, (*_FUNCTIONS, ast.Lambda)):
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                self.functions[first].append(node)
        self._definitions: dict[str, list[ast.AST]] = defaultdict(list)
        for statement in tree.body:
            for name, definition in _definitions(statement):
                self._definitions[name].append(definition)
        self.reachable = cache(self._reachable)

    def _reachable(self, names: frozenset[str]) -> str:
        """The definitions of these global names, of those that they use, and so on."""
        pending, found = [*names, "*"], {}
        while pending:
            if (name := pending.pop()) in found or name not in self._definitions:
                continue
            definitions = self._definitions[name]
            found[name] = shape(definitions) + "".join(map(self._imported_tests, definitions))
            pending += (used for each in definitions for used in _names_in(each))
        return repr(sorted(found.items()))

    def _imported_tests(self, node: ast.AST) -> str:
        """A grader that stands in another test file, which no rule for changed files covers."""
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return ""
        dotted = f"{getattr(node, 'module', '')}.{node.names[0].name}".split(".")
        stems = (part for part in dotted if part.startswith("test_") or part.endswith("_test"))
        files = (str(self._path.with_name(f"{stem}.py")) for stem in stems)
        return "".join("".join(_lines(file)) for file in files)


def parsed(file: str) -> SourceFile | None:
    source = "".join(_lines(file))
    return _parsed(file, source) if source else None


def shape(node: object) -> str:
    """`ast.dump` without the empty fields, which differ between versions of Python."""
    if isinstance(node, list):
        return "[" + ",".join(map(shape, node)) + "]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (f"{name}={shape(v)}" for name, v in ast.iter_fields(node) if v not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def _lines(file: str) -> list[str]:
    linecache.checkcache(file)
    return linecache.getlines(file)


@lru_cache(maxsize=64)
def _parsed(file: str, source: str) -> SourceFile | None:
    try:
        return SourceFile(Path(file), ast.parse(source))
    except SyntaxError:
        return None


def _definitions(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    """The global names that a statement sets or may change, each with the part that does so."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        for alias in statement.names:
            single = copy.copy(statement)
            single.names = [alias]
            yield (alias.asname or alias.name).partition(".")[0], single
    elif isinstance(statement, ast.ClassDef):
        # One eval of a class is no helper of the next.
        helpers = copy.copy(statement)
        helpers.body = [each for each in statement.body if not _is_test(each)]
        yield statement.name, helpers
    elif isinstance(statement, _FUNCTIONS):
        yield statement.name, statement
        for decorator in statement.decorator_list:  # a fixture may go by another name
            for keyword in getattr(decorator, "keywords", ()):
                if keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                    yield str(keyword.value.value), statement
    else:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        stored = [node for node in names if isinstance(node.ctx, ast.Store)]
        simple = stored and isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
        yield from ((name, statement) for name in {n.id for n in (stored if simple else names)})
        for node in ast.walk(statement):  # under an `if` or a `try`
            if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom)):
                yield from _definitions(node)


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, _FUNCTIONS) and node.name.startswith("test")


def _names_in(definition: ast.AST) -> Iterator[str]:
    return (node.id for node in ast.walk(definition) if isinstance(node, ast.Name))
