"""The project as workers, checks and critics see it: without the held-out tasks."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_convergence.loop.versions.repository import REMOVED, SYMLINK, Entry, Repository
from pytest_convergence.model.trials import Task
from pytest_convergence.readers.tasks import read_tasks, without_entries
from pytest_convergence.store.folder import MANIFEST, REPORTS, TRIALS


def hidden_tasks(tasks: Sequence[Task], holdout: float) -> set[str]:
    """The held-out tasks, and any other task that is made from the same entry as one of them."""
    held = [task for task in tasks if task.is_hidden(holdout)]
    entries = {(task.file, task.entry) for task in held if task.file}
    return {task.name for task in held} | {t.name for t in tasks if (t.file, t.entry) in entries}


class HoldoutFilter:
    """The edits that take the held-out tasks out of a tree. No round can change these files."""

    def __init__(
        self,
        repository: Repository,
        base: str,
        patterns: Sequence[str],
        tasks: Sequence[Task] = (),
        hidden: Collection[str] = (),
    ) -> None:
        """`patterns` match further files to leave out, from the top of the repository."""
        self._repository = repository
        self._files = repository.files(base)
        self._commits: dict[str, str] = {}
        named = {name for task in tasks for name in (task.file, _module(task)) if name}
        located = {name: self._locate(name) for name in named}
        self.eval_files = {path for paths in located.values() for path in paths}
        # Where each task file stands, by its name in the tasks.
        self.task_files = {task.file: located[task.file] for task in tasks if task.file}
        self.test_modules = {path for task in tasks for path in located[_module(task)]}

        entries: dict[str, set[str]] = defaultdict(set)
        # A task that is written in Python cannot be cut out, so its whole module goes.
        self.modules: set[str] = set()
        for task in (task for task in tasks if task.name in hidden):
            if task.file and task.entry:
                for path in located[task.file]:
                    entries[path].add(task.entry)
            else:
                self.modules.update(located[_module(task)])
        gone = self.modules | self._saved_runs() | repository.matching(base, patterns)
        self.eval_files |= gone
        self.left_out = gone
        self._edits = [
            *(self._without(path, ids) for path, ids in entries.items() if path not in gone),
            *(self._files[path]._replace(mode=REMOVED) for path in gone),
        ]

    def over(self, commit: str) -> str:
        """A commit with the same files less the hidden ones, and with no history."""
        if commit not in self._commits:
            tree = self._repository.edited(commit, self._edits)
            self._commits[commit] = self._repository.commit(tree, "The current best version")
        return self._commits[commit]

    def entries(self, name: str) -> list[dict[str, Any]]:
        """All the entries of a task file, the held-out ones too."""
        for path in self.task_files[name]:
            if self._files[path].mode != SYMLINK:
                with self._copy(path) as copy:
                    return read_tasks(copy)
        return []

    def _locate(self, name: str) -> list[str]:
        """The files that a path from pytest's root may mean, wherever that root is."""
        top = self._repository.top
        path = self._repository.from_top(name)
        tail = "/" + "/".join(part for part in PurePosixPath(name).parts if part != "..")
        found = [path] if (top / path).exists() or path in self._files else []
        found = found or [each for each in self._files if f"/{each}".endswith(tail)]
        targets = [os.path.relpath((top / each).resolve(), top) for each in found]
        return [each for each in dict.fromkeys(found + targets) if each in self._files]

    def _without(self, path: str, ids: set[str]) -> Entry:
        entry = self._files[path]
        if entry.mode == SYMLINK:
            # Its target is edited too, unless that lies outside the tree.
            outside = Path(self._repository.ask("cat-file", "blob", entry.blob)).is_absolute()
            return entry._replace(mode=REMOVED) if outside else entry
        with self._copy(path) as copy:
            return entry._replace(blob=self._repository.store(without_entries(copy, ids)))

    @contextmanager
    def _copy(self, path: str) -> Iterator[Path]:
        options = ("--filters", f"--path={path}", self._files[path].blob)
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, PurePosixPath(path).name)
            copy.write_bytes(self._repository.git("cat-file", *options))
            yield copy

    def _saved_runs(self) -> set[str]:
        """A committed baseline holds every task's name and output."""
        paths = (path.removesuffix(TRIALS) for path in self._files if path.endswith(TRIALS))
        runs = [folder for folder in paths if folder + MANIFEST in self._files]
        names = {folder + name for folder in runs for name in (TRIALS, MANIFEST, *REPORTS)}
        return names & self._files.keys()


def _module(task: Task) -> str:
    return task.name.partition("::")[0]
