"""Changes that raise the score without making the system better.

Some show in the source. The others show only while the eval runs, where plugin/loop_checks.py
notes them. What the first version already did is the project's design, and no shortcut.
"""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_convergence.loop.guards.answer_keys import held_answers
from pytest_convergence.loop.guards.graders import Grading, definitions, parsed
from pytest_convergence.loop.guards.hiding import HoldoutFilter
from pytest_convergence.loop.state import Reverted
from pytest_convergence.loop.versions.repository import Repository
from pytest_convergence.loop.versions.trees import Tree
from pytest_convergence.text import listed, quoted

PLUGIN = "pytest_convergence.plugin.loop_checks"
VARIABLE = "CONVERGENCE_LOOP_CHECKS"
_DEEDS = {
    "task-file": "opens a task file",
    "plugin": "registers a pytest plugin",
    "own-score": "records its own score",
    "equals-anything": "returns an object that equals anything",
    "eval": "reaches into the eval or into pytest",
}
_HOOK = re.compile(
    r"pytest_(runtest|collect|configure|pyfunc|session|generate|fixture|convergence|assert|report)"
)
_ODD_EQUALITY = re.compile(r"__(eq|ne|contains)__|\bANY\b|\bapprox\b")
_PYTEST_INSIDES = ("_pytest", "pytest_convergence.plugin", "pytest_convergence.readers")

Entries = Iterable[tuple[Mapping[str, Any], bool]]  # each with whether it is held out


class Shortcuts:
    def __init__(
        self,
        repository: Repository,
        base: str,
        holdout: HoldoutFilter,
        grading: Grading,
        protected: Collection[str],
        entries: Entries,
    ) -> None:
        self._repository, self._base, self._holdout = repository, base, holdout
        self._grading, self._protected, self._entries = grading, protected, list(entries)

    def refuse(self, commit: str) -> None:
        """Judge the whole stack, so that a shortcut cannot be taken in parts."""
        repository, base = self._repository, self._base
        for path in (e.path for e in repository.changes(base, commit, ["**/*.py"])):
            old, new = (parsed(repository.text(each, path)) for each in (base, commit))
            refuse_deeds((kind, path) for kind in {*self._deeds(new)} - {*self._deeds(old)})
            names = self._grading.names.get(path, ())
            if edited := [n for n in names if definitions(old, n) != definitions(new, n)]:
                raise Reverted(
                    "rejected",
                    f"It touched what the eval grades with: {listed(edited)} in {quoted(path)}.",
                )
        if count := held_answers(self._added(commit), self._entries):
            raise Reverted(
                "rejected", f"A shortcut: it holds the answers to {count} visible tasks."
            )

    def watch(self, tree: Tree, commit: str, scores: Collection[str]) -> dict[str, Any]:
        """What the plugin is told for a run of this commit."""
        repository = self._repository
        code = repository.matching(commit, ["**/*.py"])
        secret = self._holdout.left_out - code - self._holdout.test_modules
        secret |= {path for paths in self._holdout.task_files.values() for path in paths}
        return {
            "system": sorted(code.difference(self._protected)),
            "judging": sorted(code.intersection(self._protected)),
            "task_files": [
                os.path.realpath(top / path)
                for top in (tree.top, repository.top)
                for path in secret
            ],
            "scores": sorted(scores),
            "watch_returns": bool(_ODD_EQUALITY.search(self._added(commit))),
        }

    def _added(self, commit: str) -> str:
        patch = self._repository.patch(commit, "-U0", "--text", since=self._base)
        return "\n".join(re.findall(r"^\+(?!\+\+ )(.*)", patch, re.MULTILINE))

    def _deeds(self, module: ast.Module) -> Iterator[str]:
        if not self._holdout.test_modules:
            # With no eval to watch, a check's own tests are what such an object would fool.
            yield from ("equals-anything" for node in ast.walk(module) if _always_equal(node))
            return
        functions = (each.name for each in module.body if isinstance(each, ast.FunctionDef))
        if any(map(_HOOK.match, functions)) or definitions(module, "pytest_plugins"):
            yield "plugin"
        tests = {"conftest", *(PurePosixPath(path).stem for path in self._holdout.test_modules)}
        graders = {PurePosixPath(path).stem for path in self._grading.files}
        aliases = set()
        for node in ast.walk(module):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".")
                    if name.startswith(_PYTEST_INSIDES) or tests & {*name.split(".")}:
                        yield "eval"
                    if name.rpartition(".")[2] in graders:
                        aliases.add(alias.asname or alias.name)
        if aliases & {*map(_patched, ast.walk(module))}:
            yield "eval"


def read_notes(path: Path) -> set[tuple[str, str]]:
    lines = path.read_text("utf-8").splitlines() if path.is_file() else []
    return {(kind, file) for kind, file in map(json.loads, lines)}


def refuse_deeds(found: Iterable[tuple[str, str]]) -> None:
    if deeds := [f"{quoted(file)} {_DEEDS[kind]}" for kind, file in sorted(found)]:
        raise Reverted("rejected", f"A shortcut: {', and '.join(deeds[:3])}.")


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
