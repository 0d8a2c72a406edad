"""The project before and after a change, with the evals that run it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from pytest_convergence.commits.source.evals import Eval, EvalCode
from pytest_convergence.commits.source.program import Program
from pytest_convergence.commits.source.scopes import Scope, literals, parse


class Revision:
    """Files are named from `top`. `read_old` gives a changed one as it was, or else nothing."""

    def __init__(
        self,
        top: Path,
        files: Collection[str],
        changed: Collection[str],
        read_old: Callable[[str], bytes],
        evals: Iterable[Eval],
    ) -> None:
        def read(name: str) -> bytes:
            with suppress(OSError):
                return (top / name).read_bytes()
            return b""

        self.top, self.files = top, {*files, *changed}
        self.now = Program((f for f in self.files if f not in changed or (top / f).exists()), read)
        self.before = Program(self.files, lambda f: read_old(f) if f in changed else read(f))
        self._old_shapes = cache(self._shapes_before)
        self.evals = EvalCode(self.now, evals)

    def edits(
        self, reached: set[ast.AST], among: Collection[str], *, loosely: bool = False
    ) -> set[tuple[str, object]]:
        """Of these changed files, each edited statement that is reached, and each that is named."""
        found: set[tuple[str, object]] = {
            (file, node)
            for node in reached
            if isinstance(node, ast.stmt) and (file := self.now.file(node)) in among
            if ast.dump(node) not in self._old_shapes(file)
        }
        words = literals(reached)
        return found | {(f, name) for f in among for name in self._names(words, f, loosely)}

    def edited_keys(self, file: str) -> list[tuple[str, ...]]:
        """For each edited line of settings, the keys that it stands under, innermost first."""
        old, new = (set(_keyed_lines(each.read(file))) for each in (self.before, self.now))
        return [keys for keys, _ in old ^ new]

    def _shapes_before(self, file: str) -> set[str]:
        nodes: dict[ast.AST, Scope] = {}
        parse(file, self.before.read(file), nodes)
        return {ast.dump(node) for node in nodes if isinstance(node, ast.stmt)}

    def _names(self, words: set[str], file: str, loosely: bool) -> Iterator[PurePosixPath]:
        """The file if the words name it, or its folder if they name no other file in that.

        Read `loosely`, they name all the folders that they can.
        """
        path = PurePosixPath(file)
        folders = [each for each in path.parents if each.name in words and path.suffix != ".py"]
        inside = (f for f in self.files if f.startswith(f"{folders[0]}/")) if folders else ()
        named = {
            each
            for each in map(PurePosixPath, inside)
            if {each.stem, *each.relative_to(folders[0]).parts} & words
        }
        if path.name in words or path in named:
            yield from (path, *path.parents) if loosely else (path,)
        elif loosely:
            yield from folders
        elif not named and folders:
            suffixes = [word for word in words if word.startswith("*.")]
            if not suffixes or any(map(path.match, suffixes)):
                yield folders[0]


def _keyed_lines(content: bytes) -> Iterator[tuple[tuple[str, ...], str]]:
    """Indentation shows the nesting alike in YAML, JSON and Python."""
    keys: dict[int, str] = {}
    for line in filter(str.strip, content.decode(errors="replace").splitlines()):
        depth = len(line) - len(line.lstrip())
        keys = {outer: key for outer, key in keys.items() if outer < depth}
        if key := re.match(r"""\s*["']?(\w+)["']?\s*[:=]""", line):
            keys[depth] = key[1]
        yield tuple(reversed(keys.values())), line
