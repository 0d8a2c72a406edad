"""The names of tasks as they may be shown: short ones, and none for the held-out tasks."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from pytest_convergence.text import quoted

HIDDEN_LABEL = "a held-out task"
_ESCAPED = re.compile(r"(?:[^\\]|\\[\\xuU])*")
_QUOTED = re.compile("`[^`]*`")


class TaskNames:
    def __init__(self, tasks: Sequence[str], hidden: Collection[str]) -> None:
        self.hidden = hidden
        self._visible = set(tasks).difference(hidden) if hidden else set()
        self._short = _shortener(tasks)

    def is_hidden(self, name: str) -> bool:
        """A task that did not run may have been held out, wherever others are."""
        return bool(self.hidden) and name not in self._visible

    def label(self, name: str) -> str:
        return HIDDEN_LABEL if self.is_hidden(name) else self._short(name)

    def labels(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.label, names))

    def in_full(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(HIDDEN_LABEL if self.is_hidden(name) else name for name in names)

    def in_sentence(self, text: str) -> str:
        """One of our own sentences, which quote what they name."""
        return _QUOTED.sub(lambda name: HIDDEN_LABEL if name[0] in self._quoted else name[0], text)

    @cached_property
    def _quoted(self) -> set[str]:
        return {quoted(each) for name in self.hidden for each in (name, self._short(name))}


def _shortener(tasks: Sequence[str]) -> Callable[[str], str]:
    """Drop what all node ids share: the file, and the function too if there is only one."""
    if not all("::" in task for task in tasks):
        return str
    functions = {task.partition("[")[0] for task in tasks}
    if len(functions) == 1 and all(task.endswith("]") and "[" in task for task in tasks):
        return lambda task: _unescaped(task.partition("[")[2][:-1]) or task
    if len({function.partition("::")[2] for function in functions}) == len(functions):
        return lambda task: _unescaped(task.partition("::")[2])
    return _unescaped


def _unescaped(name: str) -> str:
    """pytest spells what is not ASCII in an id as escapes, which nobody can read."""
    if "\\" in name and name.isascii() and _ESCAPED.fullmatch(name):
        with suppress(UnicodeDecodeError):
            readable = name.encode().decode("unicode_escape")
            return readable if readable.isprintable() else name
    return name
