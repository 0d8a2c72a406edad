"""The project before and after a change, with the evals that run it."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_convergence.commits.source.program import Program, functions, is_fixture, parameters
from pytest_convergence.commits.source.scopes import Function, called

_PREPARES = (
    *("setup", "pytest_configure", "pytest_addoption", "pytest_sessionstart"),
    *("pytest_runtest_setup", "pytest_convergence_arms"),
)


class Eval(NamedTuple):
    file: str
    names: tuple[str, ...]  # of its classes, and last of its function

    @classmethod
    def of(cls, file: str, task: str) -> Eval:
        return cls(file, tuple(task.partition("::")[2].partition("[")[0].split("::")))

    def function(self, program: Program) -> list[ast.AST]:
        """Its definition, or its class's if it is inherited."""
        found = program.look_up(program.module(self.file), self.names)
        for name in self.names[1:]:
            members = (member for each in found for member in getattr(each, "body", ()))
            found = [member for member in members if getattr(member, "name", "") == name] or found
        return found[-1:]

    def preparation(self, program: Program) -> Iterator[ast.AST]:
        """What runs for its sake: its fixtures, the hooks, and its files' top-level statements."""
        for function in self.function(program):
            scopes = program.surroundings(function)
            marks = [m for s in scopes for m in s.definitions.get("pytestmark", ())]
            for node in (function, *(scope.node for scope in scopes)):
                marks += getattr(node, "decorator_list", ())
            wanted = literals(n for m in marks if "usefixtures" in ast.dump(m) for n in ast.walk(m))
            found = [f for name in sorted(wanted) for f in program.fixture(function, name)]
            for scope in scopes:
                yield from scope.effects
                for each in functions(scope):
                    if each.name.startswith(_PREPARES) or is_fixture(each, "autouse=True"):
                        found.append(each)
            found.append(function)
            for asker in found:  # the list grows by the fixtures that they ask for
                names = parameters(asker) if isinstance(asker, Function) else ()
                found += (f for n in names for f in program.fixture(asker, n) if f not in found)
            yield from (each for each in found if each is not function)


class Revision:
    """Files are named from `top`. `read_old` gives a changed one as it was, or else nothing."""

    def __init__(
        self,
        top: Path,
        files: Collection[str],
        changed: Collection[str],
        read_old: Callable[[str], bytes],
        evals: Iterable[Eval],
    ) -> None:
        def read(name: str) -> bytes:
            with suppress(OSError):
                return (top / name).read_bytes()
            return b""

        self.top, self.files, self.evals = top, {*files, *changed}, sorted(set(evals))
        self.now = Program((f for f in self.files if f not in changed or (top / f).exists()), read)
        self.before = Program(self.files, lambda f: read_old(f) if f in changed else read(f))
        self._old_shapes = cache(self._shapes_before)
        self._eval_folders = tuple({f"{posixpath.dirname(e.file) or e.file}/" for e in self.evals})

    @cached_property
    def starts(self) -> list[ast.AST]:
        """Where pytest enters the evals' code."""
        return [n for e in self.evals for n in (*e.function(self.now), *e.preparation(self.now))]

    @cached_property
    def used_directly(self) -> set[ast.AST]:
        """The evals' own code, and the definitions outside it that it names."""
        return self.now.reach(self.starts, self.is_eval_code)

    def is_eval_code(self, node: ast.AST) -> bool:
        file = self.now.file(node)
        return file.endswith("conftest.py") or f"{file}/".startswith(self._eval_folders)

    def edits(
        self, reached: set[ast.AST], among: Collection[str], *, loosely: bool = False
    ) -> set[tuple[str, object]]:
        """Of these changed files, each edited statement that is reached, and each that is named."""
        found: set[tuple[str, object]] = {
            (file, node)
            for node in reached
            if isinstance(node, ast.stmt) and (file := self.now.file(node)) in among
            if ast.dump(node) not in self._old_shapes(file)
        }
        words = literals(reached)
        return found | {(f, name) for f in among for name in self._names(words, f, loosely)}

    def _shapes_before(self, file: str) -> set[str]:
        self.before.module(file)
        nodes = (node for node, scope in self.before.scopes.items() if scope.file == file)
        return {ast.dump(node) for node in nodes if isinstance(node, ast.stmt)}

    def _names(self, words: set[str], file: str, loosely: bool) -> Iterator[PurePosixPath]:
        """The file if the words name it, or its folder if they name no other file in that.

        Read `loosely`, they name all the folders that they can.
        """
        path = PurePosixPath(file)
        folders = [each for each in path.parents if each.name in words and path.suffix != ".py"]
        inside = (f for f in self.files if f.startswith(f"{folders[0]}/")) if folders else ()
        named = {
            each
            for each in map(PurePosixPath, inside)
            if {each.stem, *each.relative_to(folders[0]).parts} & words
        }
        if path.name in words or path in named:
            yield from (path, *path.parents) if loosely else (path,)
        elif loosely:
            yield from folders
        elif not named and folders:
            suffixes = [word for word in words if word.startswith("*.")]
            if not suffixes or any(map(path.match, suffixes)):
                yield folders[0]


def literals(nodes: Iterable[ast.AST]) -> set[str]:
    """The strings in these nodes that could be parts of paths. An f-string becomes a pattern."""
    texts = []
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            texts.append("".join(_text(part) or "*" for part in node.values))
        elif isinstance(node, ast.Call) and called(node) == "import_module" and node.args:
            texts.append(f"{_text(node.args[0]).rpartition('.')[2]}.py")
        elif isinstance(node, ast.Call) and called(node) in ("get", "pop", "setdefault", "getattr"):
            texts += map(_text, node.args[1:])  # the first is a key
        elif not isinstance(node, ast.Dict | ast.Subscript | ast.Compare | ast.Expr):
            texts += map(_text, ast.iter_child_nodes(node))
    return {word for text in texts if "\n" not in text for word in text.split("/")} - {"", ".."}


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
