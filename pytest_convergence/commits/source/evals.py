"""The evals in a program: their functions, and all that pytest runs for their sake."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from pytest_convergence.commits.source.program import Program, functions, is_fixture, parameters
from pytest_convergence.commits.source.scopes import Function, literals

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


class EvalCode:
    """The code in the evals' folders and in conftests, as against the system's."""

    def __init__(self, program: Program, evals: Iterable[Eval]) -> None:
        self.program, self.evals = program, sorted(set(evals))
        self._folders = tuple({f"{posixpath.dirname(e.file) or e.file}/" for e in self.evals})

    @cached_property
    def starts(self) -> list[ast.AST]:
        """Where pytest enters the evals' code."""
        return [
            n for e in self.evals for n in (*e.function(self.program), *e.preparation(self.program))
        ]

    @cached_property
    def used_directly(self) -> set[ast.AST]:
        """The evals' own code, and the definitions outside it that it names."""
        return self.program.reach(self.starts, self.holds)

    def holds(self, node: ast.AST) -> bool:
        file = self.program.file(node)
        return file.endswith("conftest.py") or f"{file}/".startswith(self._folders)
