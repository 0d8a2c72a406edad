"""Refuse an eval that tells its arms apart by a variable which the system reads only on import.

A module is imported once in a process, so every arm would be the same system, and pass.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.project.variables import names_on_import, parse, strings_in
from pytest_convergence.text import quoted

_SETS = re.compile(
    r"\b(setenv|putenv|environ\.update)\(|\bdict\([\w.']*environ\b|\benviron\[.*\] = "
)
_IMPORTS_ANEW = re.compile(r"\b(reload|sys\.modules|runpy|subprocess|multiprocessing)\b")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SIMPLE = (ast.Expr, ast.Assign, ast.withitem)


def refuse_switch_read_on_import(
    sources: Mapping[str, str], evals: Collection[str], params: Collection[Mapping[str, Any]]
) -> None:
    """`evals` are the test files among `sources`, and `params` are those of each arm."""
    folders = {folder for name in evals for folder in PurePosixPath(name).parents}
    files = [*evals, *(str(folder / "conftest.py") for folder in folders)]
    code = [sources[name] for name in files if name in sources]
    if any(map(_IMPORTS_ANEW.search, code)):
        return
    keys = {key.upper() for each in params for key in each}
    switches = {
        name
        for source in code
        if "env" in source
        for statement in _set_by_arm(parse(source))
        for name in _variables_in(statement) or keys
    }
    for name in sorted(switches):
        readers = [file for file, source in sources.items() if _reads(source, name)]
        if readers and all(_reads_once(sources, file, name) for file in readers):
            raise InputError(
                f"The evals set {quoted(name)} for each arm, but {quoted(readers[0])} reads it "
                "only when it is imported, so every arm would be the same system. Read it inside "
                "a function, or pass it as an argument."
            )


def _set_by_arm(tree: ast.AST) -> Iterator[ast.AST]:
    """The statements that set a variable, where what they set depends on the arm."""
    for function in ast.walk(tree):
        if isinstance(function, _FUNCTIONS):
            yield from _dependent(function, {"arm", "params"}, False)


def _dependent(node: ast.AST, from_arm: set[str], branched: bool) -> Iterator[ast.AST]:
    """`from_arm` gains each name that is assigned from one in it, or in a branch on one."""
    for child in ast.iter_child_nodes(node):
        parts = list(ast.walk(child))
        used = {getattr(part, "id", getattr(part, "attr", "")) for part in parts}
        if isinstance(child, ast.expr):  # the test of an `if`, or what a `for` goes through
            branched = branched or not from_arm.isdisjoint(used)
        elif not isinstance(child, _SIMPLE):
            yield from _dependent(child, from_arm, branched)
        elif branched or not from_arm.isdisjoint(used):
            from_arm |= {p.id for p in parts if isinstance(p, ast.Name) and _is_assigned(p)}
            if _SETS.search(ast.unparse(child)):
                yield child


def _is_assigned(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Store)


def _variables_in(statement: ast.AST) -> set[str]:
    parts = list(ast.walk(statement))
    keywords = {part.arg or "" for part in parts if isinstance(part, ast.keyword)}
    return {name for name in strings_in(parts) | keywords if name.isupper()}


def _reads(source: str, name: str) -> bool:
    read = rf"""(getenv\(|environ\.get\(|environ\[)\s*["']{re.escape(name)}["'](?!\] = )"""
    return name in source and bool(re.search(read, source))


def _reads_once(sources: Mapping[str, str], file: str, name: str) -> bool:
    """A script that is started by its name is imported anew each time."""
    functions = (n for n in ast.walk(parse(sources[file])) if isinstance(n, _FUNCTIONS))
    bodies = (statement for function in functions for statement in function.body)
    started = re.compile(rf"""\b{re.escape(PurePosixPath(file).stem)}(\.py)?["']""")
    return (
        name in names_on_import(sources[file])
        and not any(_reads(ast.unparse(statement), name) for statement in bodies)
        and not any("subprocess" in each and started.search(each) for each in sources.values())
    )
