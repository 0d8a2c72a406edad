"""Which changed files the evals grade with: those that they give the system's answer to."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Iterable, Iterator

from pytest_convergence.commits.source.evals import EvalCode
from pytest_convergence.commits.source.program import is_fixture, parameters
from pytest_convergence.commits.source.revision import Revision
from pytest_convergence.commits.source.scopes import Function, assigned, called, dotted

# Where no output is recorded, `grade(reply(q))` has the form of `reply(search(q))`. Names decide.
_JUDGE = re.compile(r"(?<!up)(?<!de)grad(e|ing)|judg|rubric", re.IGNORECASE)
_GRADER = re.compile(
    rf"{_JUDGE.pattern}|scor(e|ing)|metric|check(?!point|out)|verif|correct|accept|assert|match"
    r"|similar|normali[sz]|evaluat|threshold|toleran|pass_?mark|expected",
    re.IGNORECASE,
)
_EXPECTED = re.compile(r"(?<!\w )\b(expected|gold|ground_truth)(_\w+)?\b(?! \w)")
_SYSTEM = re.compile(r"agent|bot|llm|model|assistant|pipeline|chain|solve|predict|classif", re.I)
_ASKS_A_MODEL = re.compile(
    r"a?(create|completion|invoke|chat|generate(_content)?)|converse|run_sync"
)
_NEVER_ANSWERS = {*dir(builtins), "task", "trial", "pytest", "json", "Path", "random"}
_OUTPUTS, _NOT_GRADES = ("output", "predicted"), ("input", "tool_calls", "messages", "model")
_ORDERS = ast.Gt | ast.GtE | ast.Lt | ast.LtE
_READS = ("open", "read_text")

# How sure it is that an expression holds the system's answer.
_NO, _RESULT_OF_A_CALL, _RECORDED = range(3)


class Grading:
    """The expressions in the evals that grade, and the code behind those and behind the rest."""

    def __init__(self, evals: EvalCode) -> None:
        self._evals, self._program = evals, evals.program
        bodies = [
            _Body(evals, node)
            for node in evals.used_directly
            if isinstance(node, Function) and (evals.holds(node) or "trial" in parameters(node))
        ]
        self.terms = {term for body in bodies for term in body.grading_terms()}
        self.later_steps = {term for body in bodies for term in body.later_steps()}

    def without(self, terms: set[ast.AST]) -> set[ast.AST]:
        """All that the evals reach other than through these expressions."""
        starts = self._evals.starts
        # Fixtures and parameters count only where they are used.
        run = (node for node in starts if not is_fixture(node) or is_fixture(node, "autouse=True"))
        marks = (mark for node in starts for mark in getattr(node, "decorator_list", ()))
        return self._program.reach(run, skip={*terms, *marks})


def changed_graders(revision: Revision, among: Collection[str]) -> tuple[list[str], list[str]]:
    """Of these files, those with an edit that only grading uses, and others that may grade."""
    if not among:
        return [], []
    grading = Grading(revision.evals)

    def edited(terms: set[ast.AST], *, alone: bool) -> set[str]:
        edits = revision.edits(revision.now.reach(terms), among)
        if edits and alone:
            edits -= revision.edits(grading.without(terms), among, loosely=True)
        return {file for file, _ in edits}

    possible = edited(grading.terms, alone=False) | edited(grading.later_steps, alone=True)
    return sorted(edited(grading.terms, alone=True)), sorted(possible)


class _Body:
    """An eval, or one of its helpers."""

    def __init__(self, evals: EvalCode, function: Function) -> None:
        self._evals, self._program, self._function = evals, evals.program, function
        self._nodes = {node for statement in function.body for node in ast.walk(statement)}
        calls = (n for n in self._nodes if isinstance(n, ast.Call) and called(n) == "record")
        recorded = [(each.arg, each.value) for call in calls for each in call.keywords]
        self._outputs = [
            _unwrapped(value) for name, value in recorded if name in _OUTPUTS and self._calls(value)
        ]
        self._output_texts = set(map(ast.unparse, self._outputs))
        self._verdicts = [value for name, value in recorded if name not in _OUTPUTS + _NOT_GRADES]
        for node in self._nodes:
            fails = isinstance(node, ast.If) and re.search(
                r"Raise\(|'fail'", ast.dump(node.body[0])
            )
            if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and fails):
                self._verdicts.append(node.test)
        blocks = (n for n in self._nodes if isinstance(n, ast.With) and _is_judging(n))
        self._in_judging = {node for block in blocks for node in ast.walk(block)}
        self._plain_verdicts = {call for each in self._verdicts for call in self._as_it_is(each)}
        self._judged = self._sources(self._verdicts)

    def grading_terms(self) -> Iterator[ast.AST]:
        """The functions that grade an answer, and the values that it is held against."""
        for node in self._nodes - self._sources(self._outputs):
            if isinstance(node, ast.Call) and self._grades(node):
                yield from self._beside_the_answer([node.func, *node.args, *node.keywords], node)
                if dotted(node.func) and self._level(node.func) != _RECORDED:
                    yield node.func
                # A task may bring its own check, as a parameter.
                if ast.unparse(node.func) in parameters(self._function):
                    yield from self._function.decorator_list
            elif isinstance(node, ast.Compare) and node in self._judged:
                sides = [node.left, *node.comparators]
                calls = [call for side in sides for call in self._calls(side)]
                if self._level(node) == _RECORDED or any(map(self._grades, calls)):
                    yield from self._beside_the_answer(sides, node)
                    yield from (call.func for call in calls if self._is_named(call.func, _GRADER))
                elif calls:
                    constants = (side for side in sides if not self._calls(side))
                    yield from (side for side in constants if self._is_key(side, node))

    def later_steps(self) -> Iterator[ast.AST]:
        """The functions that are given a result, and bear on the verdict but not on the output."""
        for node in self._judged - self._sources(self._outputs) if self._outputs else ():
            if isinstance(node, ast.Call) and any(map(self._calls, [*node.args, *node.keywords])):
                yield node.func

    def _grades(self, call: ast.Call) -> bool:
        arguments = [*call.args, *call.keywords]
        level = max(map(self._level, arguments), default=_NO)
        if level == _NO or _is_plain(call):
            return False
        earlier = [each for argument in arguments for each in self._calls(argument)]
        if call in self._in_judging or self._is_named(call.func, _JUDGE):
            return True
        is_verdict, keys = call in self._plain_verdicts, ",".join(map(ast.unparse, arguments))
        is_named = self._is_named(call.func, _GRADER) or bool(_EXPECTED.search(keys))
        if level == _RECORDED:
            is_next_turn = self._files_of(call) & set().union(*map(self._files_of, earlier))
            counts = call in self._judged or _place(call) > max(map(_place, self._outputs))
            return is_named or is_verdict or (counts and not is_next_turn)
        has_the_form = (
            is_verdict
            and not (self._outputs or self._is_named(call.func, _SYSTEM))
            and any(each in self._nodes and each.args and self._files_of(each) for each in earlier)
        )
        # Where only the later call asks a model, the earlier one merely prepared its input.
        return (is_named or has_the_form) and (
            not self._asks_a_model([call.func]) or self._asks_a_model(earlier)
        )

    def _is_key(self, side: ast.AST, comparison: ast.Compare) -> bool:
        """A threshold, or a file of right answers."""
        reached = self._program.reach([side])
        is_read = any(isinstance(n, ast.Call) and called(n) in _READS for n in reached)
        is_answer_key = is_read and not isinstance(comparison.ops[0], _ORDERS)
        asks_the_system = any(map(self._files_of, self._calls(comparison)))
        return (is_answer_key and asks_the_system) or self._is_named(side, _GRADER)

    def _beside_the_answer(self, operands: Iterable[ast.AST], whole: ast.AST) -> set[ast.AST]:
        """The largest parts of these expressions that do not hold the answer."""
        level = self._level(whole)

        def mixes(node: ast.AST) -> bool:
            is_answer = isinstance(node, ast.Call) or self._is_output(node)
            return node in self._nodes and not is_answer and self._level(node) >= level

        parts = self._program.reach(operands, mixes)
        return {p for p in parts if isinstance(p, ast.expr) and self._level(p) < level}

    def _level(self, node: ast.AST) -> int:
        if any(map(self._is_output, self._sources([node]))):
            return _RECORDED
        return _RESULT_OF_A_CALL if self._calls(node) else _NO

    def _is_output(self, node: ast.AST) -> bool:
        is_value = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
        return bool(self._outputs) and is_value and ast.unparse(node) in self._output_texts

    def _sources(self, nodes: Iterable[ast.AST]) -> set[ast.AST]:
        """All that their values are computed from, here or in a fixture that takes the task."""

        def is_local(node: ast.AST) -> bool:
            owner = node if isinstance(node, Function) else self._program.scopes[node].node
            takes_task = isinstance(owner, Function) and "task" in parameters(owner)
            return node in self._nodes or (takes_task and is_fixture(owner))

        return set(filter(is_local, self._program.reach(nodes, is_local)))

    def _calls(self, node: ast.AST) -> list[ast.Call]:
        """The calls behind a value that may have asked the system."""
        calls = (each for each in self._sources([node]) if isinstance(each, ast.Call))
        return [call for call in calls if (call.args or call.keywords) and not _is_plain(call)]

    def _files_of(self, call: ast.Call) -> set[str]:
        """The files outside the evals that it calls into directly."""
        reached = self._program.reach([call.func], self._evals.holds)
        return {self._program.file(node) for node in reached if not self._evals.holds(node)}

    def _asks_a_model(self, nodes: Iterable[ast.AST]) -> bool:
        calls = (node for node in self._program.reach(nodes) if isinstance(node, ast.Call))
        return any(_ASKS_A_MODEL.fullmatch(called(call)) for call in calls)

    def _as_it_is(self, node: ast.AST) -> Iterator[ast.AST]:
        """The calls whose value is itself the verdict or the score."""

        def passes_on(each: ast.AST) -> bool:
            if isinstance(each, ast.Compare):
                return isinstance(each.ops[0], _ORDERS)
            if isinstance(each, ast.Call):
                return called(each) in ("bool", "float", "int")
            kinds = ast.Name | ast.BoolOp | ast.UnaryOp | ast.Await
            return each in self._nodes and (isinstance(each, kinds) or bool(assigned(each)))

        return (n for n in self._program.reach([node], passes_on) if isinstance(n, ast.Call))

    def _is_named(self, node: ast.AST, pattern: re.Pattern[str]) -> bool:
        """By its own name, the module that it comes from, or what its fixture returns."""
        texts = [ast.unparse(node)]
        for each in self._program.definitions(node):
            texts.append(getattr(each, "module", None) or "")
            last = each.body[-1] if isinstance(each, Function) and is_fixture(each) else None
            texts.append(ast.unparse(last) if last else "")
        return any(pattern.search(text.partition("(")[0]) for text in texts)


def _is_plain(call: ast.Call) -> bool:
    first = re.split(r"\W", ast.unparse(call.func))[0]
    return first in _NEVER_ANSWERS and not isinstance(call.func, ast.Call)


def _is_judging(block: ast.With) -> bool:
    return any(ast.unparse(item.context_expr).endswith(".judging()") for item in block.items)


def _place(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _unwrapped(value: ast.expr) -> ast.expr:
    """The answer in `str(answer)` or `json.dumps(answer)`."""
    return (
        value.args[0] if isinstance(value, ast.Call) and value.args and _is_plain(value) else value
    )
