"""One file's syntax tree, and the statements that define each name in it."""

from __future__ import annotations

import ast
import copy
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Scope:
    """A module, a class or a function."""

    def __init__(self, file: str, node: ast.AST, parent: Scope | None = None) -> None:
        self.file, self.node, self.parent = file, node, parent
        self.definitions: dict[str, list[ast.AST]] = defaultdict(list)
        self.read: set[str] = set()
        self.effects: list[ast.AST] = []  # statements that change something defined elsewhere

    def outward(self) -> Iterator[Scope]:
        yield self
        if self.parent:
            yield from self.parent.outward()

    @property
    def owner(self) -> Scope | None:
        """The class that `self` is an instance of."""
        return next((s for s in self.outward() if isinstance(s.node, ast.ClassDef)), None)


def parse(file: str, source: bytes, scopes: dict[ast.AST, Scope]) -> Scope:
    """The module's scope. `scopes` gains the scope that each node stands in."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # importing the file gives the same warnings
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        tree = ast.parse("")
    module = Scope(file, tree)
    pending: list[tuple[ast.AST, Scope]] = [(tree, module)]
    mutations: list[tuple[str, ast.AST, Scope]] = []
    while pending:
        node, scope = pending.pop()
        scopes[node] = scope
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            scope.read.add(node.id)
        for name, definition in _bindings(node):
            scope.definitions[name].append(definition)
            scopes[definition] = scope
        for name, *attributes in filter(None, map(dotted, _mutated(node))):
            if name == "self" and scope.owner and attributes and not isinstance(node, ast.Expr):
                scope.owner.definitions[attributes[0]].append(node)
            else:
                mutations.append((name, node, scope))
        if isinstance(node, Function | ast.ClassDef):
            scope = Scope(file, node, scope)
        elif isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test):
            scope = Scope(file, node, scope)  # an import does not run it
        pending += ((child, scope) for child in reversed(list(ast.iter_child_nodes(node))))
    for name, node, scope in mutations:
        own = scope.definitions.get(name, [])
        is_variable = own and not isinstance(own[0], ast.Import | ast.ImportFrom | Function)
        (own if is_variable else scope.effects).append(node)
    return module


def dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`. Empty for any other expression."""
    if isinstance(node, ast.Attribute) and (start := dotted(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def called(call: ast.Call) -> str:
    """The last name of the function that is called."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def assigned(node: ast.AST) -> list[ast.expr]:
    """The targets of an assignment."""
    if isinstance(node, ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
        return [node.target] if node.value else []
    return node.targets if isinstance(node, ast.Assign) else []


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(node, Function | ast.ClassDef):
        yield node.name, node
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            single = copy.copy(node)
            single.names = [alias]
            yield (alias.asname or alias.name).partition(".")[0], single
    elif isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
        yield from ((name, node.iter) for name in _stored(node.target))
    elif isinstance(node, ast.withitem) and node.optional_vars:
        yield from ((name, node.context_expr) for name in _stored(node.optional_vars))
    else:
        yield from ((name, node) for target in assigned(node) for name in _stored(target))


def _stored(target: ast.AST) -> Iterator[str]:
    names = (node for node in ast.walk(target) if isinstance(node, ast.Name))
    return (name.id for name in names if isinstance(name.ctx, ast.Store))


def _mutated(node: ast.AST) -> Iterator[ast.AST]:
    """What a statement such as `cases.append(x)` or `options["a"] = x` may change."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        targets = [node.value.func]
    else:
        targets = [target for target in assigned(node) if not isinstance(target, ast.Name)]
    for target in targets:
        while isinstance(target, ast.Subscript):
            target = target.value
        yield target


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
