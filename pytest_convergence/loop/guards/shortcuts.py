"""Changes that raise the score without making the system better.

Some show in the source. The others show only while the eval runs, where plugin/loop_checks.py
notes them. What the first version already did is the project's design, and no shortcut.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_convergence.commits.source.scopes import Scope, parse
from pytest_convergence.loop.guards.answer_keys import held_answers
from pytest_convergence.loop.guards.watchdog import Watchdog
from pytest_convergence.loop.state import Reverted
from pytest_convergence.text import listed, quoted

Shortcut = tuple[str, str]  # its kind, and the file that takes it

_KINDS = {
    "task-file": "opens a task file",
    "plugin": "registers a pytest plugin",
    "own-score": "records its own score",
    "equals-anything": "returns an object that equals anything",
    "eval": "reaches into the eval or into pytest",
}
_HOOK = re.compile(
    r"pytest_(runtest|collect|configure|pyfunc|session|generate|fixture|assert|report"
    r"|convergence_|plugins$)"
)
_ODD_EQUALITY = re.compile(r"__(eq|ne|contains)__|\bANY\b|\bapprox\b")
_PYTEST_INSIDES = ("_pytest", "pytest_convergence.plugin", "pytest_convergence.readers")


def refuse(found: Iterable[Shortcut]) -> None:
    if named := [f"{quoted(file)} {_KINDS[kind]}" for kind, file in sorted(found)]:
        raise Reverted("rejected", f"A shortcut: {', and '.join(named[:3])}.")


def inspect_source(watchdog: Watchdog, commit: str) -> None:
    """Judge all that changed since the first version, so that none can be taken in parts."""
    repository, base, entries = watchdog.repository, watchdog.base, watchdog.holdout.entries
    for path in repository.changes(base, commit, ["**/*.py"]):
        old, new = (parse(path, repository.read(each, path), {}) for each in (base, commit))
        refuse((kind, path) for kind in {*_kinds_in(new, watchdog)} - {*_kinds_in(old, watchdog)})
        names = watchdog.graders.names.get(path, ())
        if edited := [n for n in sorted(names) if _defined(old, n) != _defined(new, n)]:
            where = f"{listed(edited)} in {quoted(path)}"
            raise Reverted("rejected", f"It touched what the eval grades with: {where}.")
    if entries and (count := held_answers(_added(watchdog, commit), entries)):
        raise Reverted("rejected", f"A shortcut: it holds the answers to {count} visible tasks.")


def watch_list(watchdog: Watchdog, commit: str, tree: Path) -> dict[str, Any]:
    """What plugin/loop_checks.py is told for a run of this commit."""
    repository, holdout = watchdog.repository, watchdog.holdout
    code = set(repository.files(commit, ["**/*.py"]))
    secret = (holdout.left_out - code) | holdout.task_files
    return {
        "system": sorted(code - watchdog.protected),
        "judging": sorted(code & watchdog.protected),
        "task_files": [os.path.realpath(top / p) for top in (tree, repository.top) for p in secret],
        "watch_returns": bool(_ODD_EQUALITY.search(_added(watchdog, commit))),
    }


def _added(watchdog: Watchdog, commit: str) -> str:
    patch = watchdog.repository.patch(watchdog.base, commit, "-U0", "--text")
    return "\n".join(re.findall(r"^\+(?!\+\+ )(.*)", patch.decode(errors="replace"), re.MULTILINE))


def _defined(module: Scope, name: str) -> list[str]:
    return [ast.dump(node) for node in module.definitions.get(name, ())]


def _kinds_in(module: Scope, watchdog: Watchdog) -> Iterator[str]:
    nodes = list(ast.walk(module.node))
    if not watchdog.holdout.test_modules:
        # With no eval to watch, a check's own tests are what such an object would fool.
        yield from ("equals-anything" for node in nodes if _always_equal(node))
        return
    if any(map(_HOOK.match, module.definitions)):
        yield "plugin"
    tests = {"conftest", *(PurePosixPath(path).stem for path in watchdog.holdout.test_modules)}
    graders = {PurePosixPath(path).stem for path in watchdog.graders.files}
    patched = {*map(_patched, nodes)}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            name = f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".")
            parts = name.split(".")
            patches_grader = parts[-1] in graders and (alias.asname or alias.name) in patched
            if name.startswith(_PYTEST_INSIDES) or tests.intersection(parts) or patches_grader:
                yield "eval"


def _always_equal(node: ast.AST) -> bool:
    if not isinstance(node, ast.FunctionDef) or node.name != "__eq__":
        return False
    returns = [each for each in ast.walk(node) if isinstance(each, ast.Return)]
    return {*map(ast.unparse, returns)} == {"return True"}


def _patched(node: ast.AST) -> str | None:
    """The object whose attribute this sets."""
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
        return ast.unparse(node.value)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr" and node.args:
        return ast.unparse(node.args[0])
    return None
