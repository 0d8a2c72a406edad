"""Which of the project's modules the evals import for grading, rather than to test them.

A grader is handed what the system returned, and what it returns decides the trial. Failing such
evidence, a name like `judge` or `scoring` tells.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_convergence.loop.guards.answer_keys import ANSWER_FIELD
from pytest_convergence.loop.versions.repository import Repository

_GRADING_NAME = re.compile(r"grad(e|ing)|judg|scor(e|ing)|rubric|metric|checker|verifier", re.I)
_NOT_VERDICTS = ("output", "predicted", "input", "messages", "tool_calls", "cost_usd", "tokens")


class Symbol(NamedTuple):
    file: str
    name: str | None  # None: the module itself


class Grading(NamedTuple):
    files: set[str]  # modules that only grade
    names: dict[str, set[str]]  # graders in modules that also hold the system


def parsed(source: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source.removeprefix("\ufeff"))
    return ast.Module([], [])


def definitions(module: ast.Module, name: str) -> list[str]:
    """The top-level statements that give this name a value."""

    def binds(node: ast.stmt) -> bool:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return node.name == name
        return any(
            (isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store) and each.id == name)
            or (isinstance(each, ast.alias) and (each.asname or each.name) == name)
            for each in ast.walk(node)
        )

    return [ast.dump(node) for node in module.body if binds(node)]


def find_grading(
    repository: Repository,
    commit: str,
    tests: Collection[str],
    system: Collection[str] = (),
    editable: Collection[str] = (),
) -> Grading:
    """By the user's word, `system` files hold no grader, and `editable` ones are under test."""
    if not tests:
        return Grading(set(), {})
    project = _Project(repository, commit)
    folders = {folder for test in tests for folder in PurePosixPath(test).parents}
    evals = {*tests, *(str(folder / "conftest.py") for folder in folders)} & project.files
    graders: set[Symbol] = set()
    others: set[Symbol] = set()
    for file in evals:
        uses = _Uses(project, file)
        graders |= uses.graders
        others |= uses.called
    others = {each for each in others - graders if each.file not in evals}
    named = {each for each in others if _GRADING_NAME.search(PurePosixPath(each.file).stem)}
    beneath = project.reach(each.file for each in named) - {each.file for each in named}
    if named != others or beneath:
        graders, others = graders | named, others - named
    # With no other call, whatever a grader imports may be the system that it calls.
    tested = project.reach({each.file for each in others} | {*system, *editable})
    files = {each.file for each in graders} - tested
    if others:
        files = project.reach(files) - tested
    names = defaultdict(set)
    for file, name in graders - named:
        if name and file in tested and file not in system:
            names[file].add(name)
    return Grading(files - evals, dict(names))


class _Project:
    def __init__(self, repository: Repository, commit: str) -> None:
        self.files = set(repository.files(commit, ["**/*.py"]))
        self.module = cache(lambda file: parsed(repository.text(commit, file)))
        self.imports = cache(self._imports)
        self._by_name = defaultdict(list)
        for file in sorted(self.files):
            parts = PurePosixPath(file.removesuffix(".py").removesuffix("/__init__")).parts
            for start in range(len(parts)):
                self._by_name[".".join(parts[start:])].append(file)

    def member(self, symbol: Symbol, name: str) -> Symbol:
        """What `symbol.name` means, through submodules and a package's own imports."""
        if symbol.name:
            return symbol
        if symbol.file.endswith("__init__.py"):
            package = symbol.file.removesuffix("__init__.py")
            for file in (f"{package}{name}.py", f"{package}{name}/__init__.py"):
                if file in self.files:
                    return Symbol(file, None)
            for bound, source, original in self._statements(symbol.file):
                if bound == name and original:
                    return Symbol(source, original)
        return Symbol(symbol.file, name)

    def reach(self, files: Iterable[str]) -> set[str]:
        found, pending = set(), list(files)
        while pending:
            if (file := pending.pop()) not in found and file in self.files:
                found.add(file)
                pending += [each.file for each in self.imports(file).values()]
        return found

    def _imports(self, file: str) -> dict[str, Symbol]:
        return {
            bound: self.member(Symbol(source, None), name) if name else Symbol(source, None)
            for bound, source, name in self._statements(file)
        }

    def _statements(self, file: str) -> Iterator[tuple[str, str, str | None]]:
        """Each name that is imported from the project, its file, and its name there."""
        for node in ast.walk(self.module(file)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    if source := self._locate(alias.name, file):
                        yield alias.asname or alias.name, source, None
            elif isinstance(node, ast.ImportFrom):
                package = PurePosixPath(file).parts[: -node.level] if node.level else ()
                module = ".".join(filter(None, [*package, node.module]))
                for alias in node.names:
                    if source := self._locate(f"{module}.{alias.name}".lstrip("."), file):
                        yield alias.asname or alias.name, source, None
                    elif source := self._locate(module, file):
                        yield alias.asname or alias.name, source, alias.name

    def _locate(self, module: str, importer: str) -> str | None:
        """Beside the importer if it is there, else nearest the top."""
        folder = PurePosixPath(importer).parent
        return min(
            self._by_name.get(module, ()),
            key=lambda file: (PurePosixPath(file).parent != folder, file.count("/")),
            default=None,
        )


class _Uses:
    """What one test module or conftest does with what it imports."""

    def __init__(self, project: _Project, file: str) -> None:
        self._project, self._imports = project, project.imports(file)
        nodes = list(ast.walk(project.module(file)))
        self._values: dict[str, list[ast.expr]] = defaultdict(list)  # of each variable
        for node in nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
                for target in getattr(node, "targets", None) or [node.target]:  # type: ignore[union-attr]
                    for name in ast.walk(target):
                        if isinstance(name, ast.Name):
                            self._values[name.id].append(node.value)
        calls = {n: s for n in nodes if isinstance(n, ast.Call) and (s := self._symbol(n.func))}
        self._calls, self.called = calls, set(calls.values())

        judged = {each for n in nodes if _is_judging(n) for each in ast.walk(n)}
        verdicts = {each for n in nodes for root in _verdicts(n) for each in self._deciding(root)}
        given_results = {s for call, s in calls.items() if self._results_in(call) - {s}}
        self.graders = {
            symbol
            for call, symbol in calls.items()
            if call in judged
            or (symbol in given_results and (call in verdicts or _names_an_answer(call)))
            or (symbol in given_results and _GRADING_NAME.search(symbol.name or ""))
        }
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg == "prefer":
                self.graders.update(filter(None, [self._symbol(node.value)]))
            elif isinstance(node, ast.Assert) and isinstance(node.test, ast.Compare):
                # An answer key or a pass mark, with which the system's result is compared.
                sides = [node.test.left, *node.test.comparators]
                fixed = [side for side in sides if not self._results_in(side, whole=True)]
                if len(fixed) < len(sides):
                    self.graders.update(filter(None, map(self._constant, fixed)))

    def _symbol(self, node: ast.expr, *, depth: int = 0) -> Symbol | None:
        """The import that an expression names. An instance stands for its class."""
        if known := self._imports.get(ast.unparse(node)):
            return known
        if isinstance(node, ast.Attribute):
            owner = self._symbol(node.value, depth=depth)
            return owner and self._project.member(owner, node.attr)
        if isinstance(node, ast.Name) and not depth:
            made = (v.func for v in self._values.get(node.id, ()) if isinstance(v, ast.Call))
            classes = filter(None, (self._symbol(each, depth=1) for each in made))
            return next((each for each in classes if (each.name or "")[:1].isupper()), None)
        return None

    def _constant(self, node: ast.expr) -> Symbol | None:
        symbol = self._symbol(node.value if isinstance(node, ast.Subscript) else node)
        tested = {each.file for each in self.called}
        return symbol if symbol and symbol.file not in tested else None

    def _results_in(self, node: ast.expr, *, whole: bool = False) -> set[Symbol]:
        """The imports whose results flow into a call's arguments, or into a whole expression."""
        found, seen = set(), set()
        pending: list[ast.AST] = [node]
        if isinstance(node, ast.Call) and not whole:
            pending = [*node.args, *node.keywords]
        while pending:
            for each in ast.walk(pending.pop()):
                if isinstance(each, ast.Call) and each in self._calls:
                    found.add(self._calls[each])
                elif isinstance(each, ast.Name) and each.id not in seen:
                    seen.add(each.id)
                    pending += self._values.get(each.id, ())
        return found

    def _deciding(self, node: ast.expr, depth: int = 0) -> Iterator[ast.expr]:
        """The calls whose value is this verdict, or is held against a mark in it."""
        inner: list[ast.expr] = []
        if isinstance(node, ast.Call):
            yield node
        elif isinstance(node, ast.Name) and depth < 3:
            inner, depth = self._values.get(node.id, []), depth + 1
        elif isinstance(node, ast.Attribute | ast.Subscript | ast.Await):
            inner = [node.value]
        elif isinstance(node, ast.UnaryOp):
            inner = [node.operand]
        elif isinstance(node, ast.BoolOp):
            inner = node.values
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Gt | ast.GtE | ast.Is):
            inner = [node.left]
        for each in inner:
            yield from self._deciding(each, depth)


def _is_judging(node: ast.AST) -> bool:
    items = node.items if isinstance(node, ast.With | ast.AsyncWith) else []
    return any(ast.unparse(item.context_expr).endswith(".judging()") for item in items)


def _verdicts(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Assert):
        return [node.test]
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".record"):
        return [each.value for each in node.keywords if each.arg and each.arg not in _NOT_VERDICTS]
    return []


def _names_an_answer(call: ast.Call) -> bool:
    """As in `task["expected"]`."""
    keys = (n.slice for arg in call.args for n in ast.walk(arg) if isinstance(n, ast.Subscript))
    return any(isinstance(k, ast.Constant) and ANSWER_FIELD.fullmatch(str(k.value)) for k in keys)
