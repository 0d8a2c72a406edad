"""The project as workers, checks and critics see it: without the held-out tasks."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_convergence.commits.source.evals import Eval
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
        patterns: Iterable[str],
        tasks: Sequence[Task],
        hidden: Collection[str],
    ) -> None:
        """`patterns` match further files to leave out."""
        self._repository, self.files = repository, repository.files(base)
        self.visible = cache(self._visible)
        locate = cache(self._locate)
        self.evals: set[Eval] = set()
        # A task that is written in Python cannot be cut out, so its whole module goes.
        self.hidden_modules: set[str] = set()
        hidden_ids: dict[str, set[str]] = defaultdict(set)  # by task file
        sources = set()  # where a name may mean several files, its entries are read from one
        for task in tasks:
            modules = locate(task.name.partition("::")[0])
            self.evals.update(Eval.of(module, task.name) for module in modules)
            if task.name in hidden and not (task.file and task.entry):
                self.hidden_modules.update(modules)
            paths = locate(task.file) if task.file else []
            sources.update([path for path in paths if self.files[path].mode != SYMLINK][:1])
            for path in paths:
                hidden_ids[path].update([task.entry] if task.entry and task.name in hidden else [])
        self.test_modules, self.task_files = {each.file for each in self.evals}, set(hidden_ids)
        self.left_out = self.hidden_modules | self._saved_runs()
        self.left_out.update(repository.files(base, patterns))

        self.entries: list[tuple[dict[str, Any], bool]] = []  # each with whether it is held out
        self._edits: dict[str, Entry] = {}
        for path, ids in hidden_ids.items():
            self._cut(path, ids, is_source=path in sources)
        self._edits |= {path: self.files[path]._replace(mode=REMOVED) for path in self.left_out}

    def restored(self, tree: str) -> str:
        """A tree that a worker has edited, with the hidden files put back."""
        return self._repository.edited(tree, {path: self.files[path] for path in self._edits})

    def _visible(self, commit: str) -> str:
        """A commit with the same files less the hidden ones, and with no history."""
        tree = self._repository.edited(self._repository.tree_of(commit), self._edits)
        return self._repository.commit(tree, "The current best version")

    def _locate(self, name: str) -> list[str]:
        """The files that a path from pytest's root may mean, wherever that root is."""
        top = self._repository.top
        path = self._repository.from_top(name)
        tail = "/" + "/".join(part for part in PurePosixPath(name).parts if part != "..")
        found = [path] if (top / path).exists() or path in self.files else []
        found = found or [each for each in self.files if f"/{each}".endswith(tail)]
        targets = [os.path.relpath((top / each).resolve(), top) for each in found]
        return [each for each in dict.fromkeys(found + targets) if each in self.files]

    def _cut(self, path: str, ids: set[str], *, is_source: bool) -> None:
        """Note the entries of a task file, and the edit that takes out those with these ids."""
        repository, entry = self._repository, self.files[path]
        if entry.mode == SYMLINK:
            # Its target is edited too, unless that lies outside the tree.
            if ids and repository.ask("cat-file", "blob", entry.blob).startswith("/"):
                self._edits[path] = entry._replace(mode=REMOVED)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, PurePosixPath(path).name)
            copy.write_bytes(repository.git("cat-file", "--filters", f"--path={path}", entry.blob))
            if is_source:
                self.entries += [(each, each["id"] in ids) for each in read_tasks(copy)]
            if ids:
                rest = without_entries(copy, ids)
                blob = repository.ask("hash-object", "-w", "--stdin", stdin=rest)
                self._edits[path] = entry._replace(blob=blob)

    def _saved_runs(self) -> set[str]:
        """A committed baseline holds every task's name and output."""
        paths = (path.removesuffix(TRIALS) for path in self.files if path.endswith(TRIALS))
        runs = [folder for folder in paths if folder + MANIFEST in self.files]
        names = {folder + name for folder in runs for name in (TRIALS, MANIFEST, *REPORTS)}
        return names & self.files.keys()
