"""Which of the project's code the evals import for grading, rather than to test it.

The analysis is that of `--against`. A grader that a worker can edit costs more than a refused
round, so the loop also heeds a few weaker signs.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_convergence.commits.source.evals import Eval, EvalCode
from pytest_convergence.commits.source.grading import Grading
from pytest_convergence.commits.source.program import Program, functions
from pytest_convergence.commits.source.scopes import Function, assigned, called
from pytest_convergence.loop.guards.answer_keys import ANSWER_FIELD

_GRADING_NAME = re.compile(r"grad(e|ing)|judg|scor(e|ing)|rubric|metric|checker|verifier", re.I)
_NOT_VERDICTS = ("output", "predicted", "input", "messages", "tool_calls", "cost_usd", "tokens")


class Graders(NamedTuple):
    files: set[str]  # modules that only grade
    names: dict[str, set[str]]  # what grades in modules that also hold the system


def find_graders(
    program: Program,
    evals: Iterable[Eval],
    system: Collection[str] = (),
    editable: Collection[str] = (),
) -> Graders:
    """By the user's word, `system` files hold no grader, and `editable` ones are under test."""
    code = _TestModules(program, evals)
    if not code.evals:
        return Graders(set(), {})
    grading = Grading(code)
    # A function that is given only its own results is the system, in a conversation.
    turns = {call.func for call in code.calls if code.given(call) == {ast.unparse(call.func)}}
    terms = (grading.terms - turns) | {*code.weaker_signs()}
    calls = {call: code.home(call.func) for call in code.calls if call.func not in terms}
    named = {home for home in calls.values() if _GRADING_NAME.search(PurePosixPath(home).stem)}
    terms |= {call.func for call, home in calls.items() if home in named and code.given(call)}
    # Given no result, such a module may call the system that it imports. Alone, it is the system.
    others = {*calls.values()} - named
    if not others and code.with_imports(named) == named:
        named = set()
    named -= code.with_imports({*others, *system, *editable})

    rest = grading.without(terms)
    tested = code.with_imports(code.files(rest) | {*system, *editable})
    direct = {n for n in program.reach(terms, code.holds) if isinstance(n, Function | ast.ClassDef)}
    grades = direct | (program.reach(terms) - rest)
    names = {}
    for file in (code.files(grades) & tested).difference(system):
        module = program.module(file)
        # An editable file that holds nothing else was named so that its graders may change.
        if file not in editable or file in code.files(rest) or not grades >= {*functions(module)}:
            names[file] = {name for name, nodes in module.definitions.items() if grades & {*nodes}}
    return Graders(named | (code.with_imports(code.files(grades)) - tested), names)


class _TestModules(EvalCode):
    """The test modules and conftests. Their folders may hold the system too."""

    def __init__(self, program: Program, evals: Iterable[Eval]) -> None:
        super().__init__(program, evals)
        self._tests = {each.file for each in self.evals}
        self._nodes = [node for node in self.used_directly if self.holds(node)]
        self.calls = {n for n in self._nodes if isinstance(n, ast.Call) and self.home(n.func)}

    def holds(self, node: ast.AST) -> bool:
        file = self.program.file(node)
        return file in self._tests or file.endswith("conftest.py")

    def files(self, nodes: Iterable[ast.AST]) -> set[str]:
        return {self.program.file(node) for node in nodes if not self.holds(node)}

    def with_imports(self, files: set[str]) -> set[str]:
        modules = (self.program.module(file).node for file in files & self.program.files)
        return self.files(self.program.reach(modules))

    def home(self, name: ast.AST) -> str:
        """The project's file that a name was imported from. An instance stands for its class."""
        for node in self.program.definitions(name)[-1:]:
            made = getattr(node, "value", None)
            if not self.holds(node):
                return self.program.file(node)
            if isinstance(made, ast.Call) and called(made)[:1].isupper():
                return self.home(made.func)
        return ""

    def given(self, call: ast.Call) -> set[str]:
        """The imported functions whose results flow into a call's arguments."""
        sources = self.program.reach([*call.args, *call.keywords], self.holds)
        return {ast.unparse(each.func) for each in self.calls & sources}

    def weaker_signs(self) -> Iterator[ast.AST]:
        verdicts: list[ast.AST] = []
        for node in self._nodes:
            if isinstance(node, ast.keyword) and node.arg == "prefer":
                yield node.value
            elif isinstance(node, ast.With | ast.AsyncWith):
                if any(
                    ast.unparse(each.context_expr).endswith(".judging()") for each in node.items
                ):
                    yield from (call.func for call in self.calls.intersection(ast.walk(node)))
            elif isinstance(node, ast.Call) and called(node) == "record":
                verdicts += (k.value for k in node.keywords if k.arg and k.arg not in _NOT_VERDICTS)
            elif isinstance(node, ast.Assert):
                verdicts.append(node.test)
                yield from self._answer_keys(node.test)
        # What is given another function's result, and decides a verdict or sees the answer.
        deciding = self.program.reach(verdicts, lambda node: self.holds(node) and _passes_on(node))
        given = {ast.unparse(c.func) for c in self.calls if self.given(c) - {ast.unparse(c.func)}}
        signs = {ast.unparse(c.func) for c in self.calls if c in deciding or _names_an_answer(c)}
        yield from (call.func for call in self.calls if ast.unparse(call.func) in given & signs)

    def _answer_keys(self, test: ast.expr) -> Iterator[ast.AST]:
        """What a result is compared with, if it comes from a module that the evals never call."""
        if isinstance(test, ast.Compare) and self.calls & self.program.reach([test], self.holds):
            homes = {"", *(self.home(call.func) for call in self.calls)}
            sides = (test.left, *test.comparators)
            names = (side.value if isinstance(side, ast.Subscript) else side for side in sides)
            yield from (name for name in names if self.home(name) not in homes)


def _passes_on(node: ast.AST) -> bool:
    """Whether its value is that of a part, or is that part held against a pass mark."""
    if isinstance(node, ast.Compare):
        return isinstance(node.ops[0], ast.Gt | ast.GtE | ast.Is)
    kinds = ast.Name | ast.Attribute | ast.Subscript | ast.Await | ast.UnaryOp | ast.BoolOp
    return isinstance(node, kinds) or bool(assigned(node))


def _names_an_answer(call: ast.Call) -> bool:
    """As in `task["expected"]`."""
    keys = (n.slice for arg in call.args for n in ast.walk(arg) if isinstance(n, ast.Subscript))
    return any(isinstance(k, ast.Constant) and ANSWER_FIELD.fullmatch(str(k.value)) for k in keys)
