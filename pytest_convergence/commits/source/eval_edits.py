"""Whether an edit to the test files or conftests changes what an eval runs, or only tidies it."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Collection, Iterator

from pytest_convergence.commits.source.evals import Eval
from pytest_convergence.commits.source.program import Program, imported_name, is_fixture
from pytest_convergence.commits.source.revision import Revision
from pytest_convergence.commits.source.scopes import Function, assigned, dotted

# These change nothing that a trial does. The message of an `assert` is its `msg`.
_INERT_FIELDS = ("annotation", "returns", "type_comment", "kind", "ctx", "msg")
_MARK = re.compile(r"(\w+\.)*mark\.")  # marks list the tasks, which are compared by their values


def is_edited(revision: Revision, test: Eval, files: Collection[str], *, grew: bool) -> bool:
    """`files` are the edited ones. If the eval `grew` by new tasks, its lists may have grown."""
    before = _Meaning(revision.before, test, files, [])
    now = _Meaning(revision.now, test, files, before.collections if grew else [])
    return before.digests != now.digests


def is_rewritten(revision: Revision, test: Eval, *, beyond_settings: bool = False) -> bool:
    """Whether the test function itself differs, in more than its layout and its decorators.

    `beyond_settings` also overlooks the constants that it assigns or passes, such as a model.
    """

    def shape(node: ast.AST) -> list[object]:
        decorators = getattr(node, "decorator_list", ())
        parts = [part for part in ast.iter_child_nodes(node) if part not in decorators]
        if beyond_settings and isinstance(node, ast.Call | ast.keyword | ast.Assign | ast.Dict):
            parts = [part for part in parts if not isinstance(part, ast.Constant)]
        values = [v for _, v in ast.iter_fields(node) if not isinstance(v, ast.AST | list)]
        return [type(node), values, *map(shape, parts)]

    before, now = (list(map(shape, test.function(p))) for p in (revision.before, revision.now))
    return before != now


class _Meaning:
    """Digests of an eval's code. A name counts as its definition, so renaming changes nothing.

    A list or dict that holds all the items of one in `shorter` counts as that one.
    """

    def __init__(
        self, program: Program, test: Eval, files: Collection[str], shorter: list[list[str]]
    ) -> None:
        self._program, self._shorter = program, shorter
        self._known: dict[ast.AST, str] = {}
        self.collections: list[list[str]] = []
        starts = [*test.function(program), *test.preparation(program)]
        self._files = {*files, *map(program.file, starts)}
        self.digests = set(map(self._digest, starts))

    def _digest(self, node: ast.AST) -> str:
        if node not in self._known:
            self._known[node] = "recursion"
            self._known[node] = self._describe(node)
        return self._known[node]

    def _describe(self, node: ast.AST) -> str:
        if names := dotted(node):
            return self._name(node, names)
        sets_names = all(isinstance(target, ast.Name) for target in assigned(node))
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and sets_names:
            return self._digest(node.value)
        items = list(self._items(node))
        is_global = self._program.scopes[node].parent is None
        if is_global and isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
            self.collections.append(items)
            kept = (old for old in self._shorter if old and set(old) <= set(items))
            items = max(kept, key=len, default=items)
        return hashlib.sha256(ascii([type(node).__name__, items]).encode()).hexdigest()

    def _name(self, node: ast.AST, names: list[str]) -> str:
        found = [d for d in self._program.definitions(node) if self._program.file(d) in self._files]
        own = [each for each in found if not isinstance(each, ast.Import | ast.ImportFrom)]
        if own:
            return ".".join([*map(self._digest, own), *names[1:]])
        imports = [each for each in found if isinstance(each, ast.Import | ast.ImportFrom)]
        return ".".join([*imported_name(imports[-1]), *names[1:]] if imports else names)

    def _items(self, node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from (
                f"{key and self._digest(key)}:{self._digest(value)}" for key, value in pairs
            )
            return
        parts = set(self._program.parts(node))
        is_pytests = isinstance(node, Function) and (
            node.name.startswith("test") or is_fixture(node)
        )
        for field, value in ast.iter_fields(node):
            if field in _INERT_FIELDS or (isinstance(node, Function) and field == "name"):
                continue
            if is_pytests and field == "args":  # fixtures count where they are used or set up
                continue
            for each in value if isinstance(value, list) else [value]:
                if not isinstance(each, ast.AST):
                    yield f"{field}={each!r}"
                elif each in parts and not (is_pytests and _is_inert(each)):
                    yield f"{field}={self._digest(each)}"


def _is_inert(node: ast.AST) -> bool:
    """In a test or a fixture. Another function's docstring may describe a tool to the model."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.expr) and bool(_MARK.match(ast.unparse(node)))
