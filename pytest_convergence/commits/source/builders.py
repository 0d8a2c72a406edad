"""Which of the files that git ignores are built by changed code, such as a search index."""

from __future__ import annotations

import ast
import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_convergence.commits.source.revision import Revision
from pytest_convergence.commits.source.scopes import Function, called, literals

_WRITES = re.compile(
    r"write_(text|bytes|index|table)|dump|save\w*|to_(csv|json|parquet|pickle|feather|sql)|persist"
    r"|copy(2|file|tree)|from_(documents|texts)|add_(documents|texts)|upsert|executescript"
    r"|(get_or_)?create_(table|collection|in)"
)
_MAY_WRITE = re.compile(rf"\b({_WRITES.pattern}|execute)\(|['\"][wx][bt+]*['\"]")
_GIVES_A_PATH = re.compile(
    r"\w*Path|str|join(path)?|with_\w+|resolve|absolute|abspath|dirname|expanduser|format|get(env)?"
    r"|parse_args|add_argument|connect|cursor|\w*Client|Chroma"
)
_IS_NO_READ = re.compile(r"mkdir|makedirs|unlink|rmtree|print|\w*Path|str|join(path)?")
_TEST_FILE = re.compile(r"(^|/)test_[^/]*$|_test\.py$")
_TEMPORARY = re.compile(r"tmp_?(path|dir)|tempfile")
_BUILD_SCRIPT = re.compile(r"(^|/)(Makefile|[Jj]ustfile|dvc\.yaml)$|\.(sh|sql|ipynb)$")
_SETTINGS = (".yaml", ".yml", ".toml", ".json", ".ini")


class Built(NamedTuple):
    pattern: str  # a glob
    cause: str  # a changed file
    by_the_evals: bool  # they run the code that builds it, so the control can build its own


def built_by_changed_code(
    revision: Revision, ignored: Collection[str], changed: Collection[str]
) -> list[Built]:
    """Only what the evals read counts. `ignored` are files and folders."""
    found = _Builders(revision, ignored, changed).found() if ignored and changed else ()
    ordered = sorted(found, key=lambda built: (built.by_the_evals, built))
    return list({built.pattern: built for built in ordered}.values())


class _Builders:
    def __init__(
        self, revision: Revision, ignored: Collection[str], changed: Collection[str]
    ) -> None:
        self._revision, self._program = revision, revision.now
        self._ignored, self._changed = ignored, changed

    def found(self) -> Iterator[Built]:
        revision, program = self._revision, self._program
        for call, words in self._writes():
            patterns = self._paths(words) if words else self._newer_than(program.file(call))
            if not patterns:
                continue
            made_from = program.reach([self._making(call)])
            for cause in self._causes(made_from):
                if call in self._run:
                    yield from (Built(p, cause, True) for p in _overlapping(patterns, self._read))
                elif not self._runs_the_system(call, made_from):
                    yield from (Built(p, cause, False) for p in _overlapping(patterns, self._named))
        for script in filter(_BUILD_SCRIPT.search, self._changed):
            old, new = (set(p.read(script).splitlines()) for p in (revision.before, program))
            is_all_one_job = script.endswith((".sh", ".sql"))
            text = os.fsdecode(b" ".join(old | new if is_all_one_job else old ^ new))
            if patterns := self._paths(set(re.findall(r"[\w.-]+", text))):
                yield from (Built(p, script, False) for p in _overlapping(patterns, self._named))

    def _causes(self, made_from: set[ast.AST]) -> Iterator[str]:
        """Settings hold the prompt beside the chunk size, so there the edited key must be used."""
        revision = self._revision
        edits = revision.edits(made_from, self._changed)
        for file in {file for file, _ in edits}:
            parts = [getattr(part, "value", part) for each, part in edits if each == file]
            are_settings = file.endswith(_SETTINGS) or (
                any(isinstance(part, ast.ClassDef | ast.Dict) for part in parts)
                and not any(isinstance(part, Function) for part in parts)
            )
            if not are_settings or self._is_key_edited(file, _keys(made_from)):
                yield file

    def _is_key_edited(self, file: str, keys: set[object]) -> bool:
        """An edit under no key that the evals look up could be to any of them."""
        known = keys | self._keys_run
        edits = ([k for k in each if k in known] for each in self._revision.edited_keys(file))
        return any(not each or each[0] in keys for each in edits)

    def _writes(self) -> Iterator[tuple[ast.Call, set[str]]]:
        """Each call that writes a file, or calls a function that does, with the path's words."""
        program = self._program
        evals = {each.file for each in self._revision.evals.evals}
        files = (f for f in program.files if f in evals or not _TEST_FILE.search(f))
        sources = {file: os.fsdecode(program.read(file)) for file in files}

        def matching(form: str, words: Iterable[str]) -> set[str]:
            pattern = re.compile(form.format("|".join(map(re.escape, words)) or "(?!)"))
            return {file for file, source in sources.items() if pattern.search(source)}

        def with_importers(files: set[str]) -> set[str]:
            modules = (PurePosixPath(file.removesuffix("/__init__.py")).stem for file in files)
            return files | matching(r"from \S*\b({0}) |import .*\b({0})\b", modules)

        def calls_in(files: Iterable[str]) -> Iterator[ast.Call]:
            nodes = (node for file in files for node in ast.walk(program.module(file).node))
            return (node for node in nodes if isinstance(node, ast.Call))

        # Parsing is slow. A path is written to where it is named, or in a module that imports that.
        names = (PurePosixPath(name).name for name in self._ignored)
        near = with_importers(matching("['\"/]({})['\"/]", names))
        writing = (f for f in {*near, *self._changed} if _MAY_WRITE.search(sources.get(f, "")))
        writers: dict[ast.AST, set[str]] = defaultdict(set)
        for call in filter(_writes, calls_in(writing)):
            words = self._path_words(call)
            writers[program.scopes[call].node] |= words
            yield call, words
        near |= with_importers({program.file(f) for f in writers if self._paths(writers[f])})
        functions = {function.name for function in writers if isinstance(function, Function)}
        for call in calls_in(near & matching(r"\b({})\(", functions)):
            found = program.definitions(call.func) if called(call) in functions else []
            for function in writers.keys() & found:
                if words := writers[function] | self._path_words(call):
                    yield call, words

    def _path_words(self, call: ast.Call) -> set[str]:
        def leads_to_a_path(node: ast.AST) -> bool:
            if isinstance(node, ast.Call) and node is not call:
                return bool(_GIVES_A_PATH.fullmatch(called(node)))
            return not isinstance(node, Function | ast.Module)

        start = call.func if called(call) in ("write_text", "write_bytes") else call
        reached = self._program.reach([start], leads_to_a_path)
        if any(_TEMPORARY.match(getattr(node, "id", "")) for node in reached):
            return set()
        return literals(filter(leads_to_a_path, reached)) - {"w", "wb", "utf-8"}

    def _paths(self, words: set[str]) -> list[str]:
        """Globs for the ignored files that the words name, as exactly as they do."""
        patterns = [word for word in words if word.strip("*")]

        def narrowed(name: str) -> list[str]:
            folder = self._revision.top / name
            children = [path.name for path in folder.iterdir()] if folder.is_dir() else []
            if exact := words.intersection(children):
                return [found for child in exact for found in narrowed(f"{name}/{child}")]
            files = [word for word in patterns if children and re.fullmatch(r"[\w*-]+\.\w+", word)]
            fitting = [w for w in files if any(fnmatchcase(child, w) for child in children)]
            return [f"{glob.escape(name)}/{w}" for w in fitting] if files else [glob.escape(name)]

        paths = map(PurePosixPath, self._ignored)
        return [
            found
            for path in paths
            if path.name in words
            or (path.parent.name in words and any(fnmatchcase(path.name, w) for w in patterns))
            for found in narrowed(str(path))
        ]

    def _newer_than(self, script: str) -> list[str]:
        """What an edited script that is told its path when it is run may have written since."""
        top = self._revision.top
        if script not in self._changed or not self._revision.before.read(script):
            return []
        if script in self._files_run:
            return []
        since = (top / script).stat().st_mtime
        return [
            glob.escape(name)
            for name in self._ignored
            if not PurePosixPath(name).name.startswith(".")
            if any(p.lstat().st_mtime > since for p in (top / name, *(top / name).glob("*")))
        ]

    def _making(self, call: ast.Call) -> ast.AST:
        """The code that decides what is written. An edited prompt beside it is none of that."""
        scope = self._program.scopes[call]
        if scope.file not in self._files_run:
            return self._program.module(scope.file).node
        if not _writes(call):
            return call
        if (
            isinstance(scope.node, Function)
            and scope.node not in self._revision.evals.used_directly
        ):
            return scope.node
        statements = getattr(scope.node, "body", ())
        return next((each for each in statements if call in ast.walk(each)), call)

    @cached_property
    def _run(self) -> set[ast.AST]:
        """All the code that the evals may run, that which runs on import included."""
        effects = (each for file in self._files_run for each in self._program.module(file).effects)
        return self._program.reach([*self._revision.evals.starts, *effects])

    @cached_property
    def _keys_run(self) -> set[object]:
        return _keys(self._run)

    @cached_property
    def _files_run(self) -> set[str]:
        return set(map(self._program.file, self._program.reach(self._revision.evals.starts)))

    def _runs_the_system(self, call: ast.Call, made_from: set[ast.AST]) -> bool:
        """A script that saves the system's answers builds no input of it."""
        entries = made_from & self._revision.evals.used_directly
        return any(
            isinstance(entry, Function | ast.ClassDef) and call not in ast.walk(entry)
            for entry in entries
        )

    @cached_property
    def _named(self) -> list[str]:
        return self._paths(literals(self._run))

    @cached_property
    def _read(self) -> list[str]:
        calls = (node for node in self._run if isinstance(node, ast.Call))
        reads = (c for c in calls if not _writes(c) and not _IS_NO_READ.fullmatch(called(c)))
        distinct = {frozenset(words) for words in map(self._path_words, reads) if words}
        return [path for words in distinct for path in self._paths(set(words))]


def _writes(call: ast.Call) -> bool:
    texts = [str(n.value) for n in ast.walk(call) if isinstance(n, ast.Constant)]
    if called(call) == "open":
        return any(re.fullmatch(r"[wx][bt+]*", text) for text in texts)
    creates = called(call) == "execute" and re.match(r"(?i)\s*create ", "".join(texts[:1]))
    return bool(creates or _WRITES.fullmatch(called(call)))


def _keys(nodes: Iterable[ast.AST]) -> set[object]:
    """The attributes and keys that this code looks up."""
    lookups = (n for n in nodes if isinstance(n, ast.Attribute | ast.Subscript | ast.Call))
    parts = (part for node in lookups for part in (node, *ast.iter_child_nodes(node)))
    return {p.value if isinstance(p, ast.Constant) else getattr(p, "attr", "") for p in parts}


def _overlapping(patterns: Iterable[str], others: Collection[str]) -> Iterator[str]:
    def holds(outer: str, inner: str) -> bool:
        return fnmatchcase(f"{inner}/", f"{outer}/*") or outer == inner

    return (p for p in patterns if any(holds(p, other) or holds(other, p) for other in others))
