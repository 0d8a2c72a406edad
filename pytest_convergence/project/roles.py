"""Whose a file is: the evals', which grade, or the system's, which is graded."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Literal

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import SETTINGS_FILE, Settings
from pytest_convergence.text import listed, quoted

# "test": a test file or a task file. "shared": a conftest, or one of `eval_files`.
Role = Literal["test", "shared", "system", "unclear"]

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_EVAL_FOLDER = re.compile(r"evals?|evaluations?|tests?", re.IGNORECASE)
_NEVER_GRADES = (SETTINGS_FILE, "pytest.ini", ".gitignore", ".gitkeep", "README.md", "README.rst")
_PATTERN = re.compile(r"[*?[]")


class FileRoles:
    """Files are named from pytest's root, with forward slashes."""

    def __init__(
        self, root: Path, settings: Settings, test_files: Iterable[str], task_files: Iterable[str]
    ) -> None:
        self._root, self._settings = root, settings
        test_files = set(test_files)
        self._tests = test_files | set(task_files)
        self._parents = {
            str(folder) for name in test_files for folder in PurePosixPath(name).parents
        }
        self._folders = {_own_folder(root, name) for name in test_files} - {None}

    def of(self, name: str) -> Role:
        """The longer of two entries wins, and only its very name gives a test to the system."""
        for_system = _longest_entry(name, self._settings.system_files)
        for_evals = _longest_entry(name, self._settings.eval_files)
        if name in (SETTINGS_FILE, for_system):
            return "system"
        if name in self._tests:
            return "test"
        if len(for_evals) > len(for_system):
            return "shared"
        path = PurePosixPath(name)
        beside = any(str(folder) in self._folders for folder in path.parents if folder.name != "..")
        beside = beside and (not name.startswith("../") or "." not in self._folders)
        if path.name == "conftest.py" and (beside or str(path.parent) in self._parents):
            return "shared"
        if beside and (_TEST_FILE.fullmatch(path.name) or self._only_marks_a_package(path)):
            return "test"
        inert = path.name in _NEVER_GRADES or path.suffix == ".pyc"
        return "system" if for_system or not beside or inert else "unclear"

    def _only_marks_a_package(self, path: PurePosixPath) -> bool:
        file = self._root / path
        in_evals = path.name == "__init__.py" and any(map(_EVAL_FOLDER.fullmatch, path.parts))
        return in_evals and file.is_file() and not file.read_bytes().strip()

    def refuse_unclear(self, changed: Collection[str], since: str) -> None:
        """A kinder grader would pass for a better system, and a shared prompt for no change."""
        if unclear := [name for name in changed if self.of(name) == "unclear"]:
            raise InputError(
                f"{listed(unclear, 10)} changed since {since}, in the evals' own folder, and may "
                "belong to a grader or to the system under test. List what grades under "
                f"`eval_files` in {SETTINGS_FILE}, and the rest under `system_files`. If the evals "
                "write such a file, have git ignore it."
            )

    def refuse_misspelt(self, changed: Collection[str]) -> None:
        """The grader that such an entry was meant for would count as the system."""
        for entry in self._settings.eval_files:
            is_there = _PATTERN.search(entry) or (self._root / entry.replace("\\", "/")).exists()
            if not is_there and not any(is_listed(name, [entry]) for name in changed):
                raise InputError(
                    f"`eval_files` lists {quoted(entry)}, which does not exist. Give its path from "
                    f"pytest's root, {self._root}, or remove it."
                )


def _own_folder(root: Path, test_file: str) -> str | None:
    """The outermost folder that is plainly for evals. The project's root is the system's."""
    root_is_for_evals = _EVAL_FOLDER.fullmatch(root.name) and not (root / ".git").exists()
    if root_is_for_evals and not test_file.startswith("../"):
        return "."
    folders = [each for each in PurePosixPath(test_file).parents if each.name not in ("", "..")]
    named = [each for each in folders if _EVAL_FOLDER.fullmatch(each.name)]
    return str(named[-1] if named else folders[0]) if folders else None


def is_listed(name: str, patterns: Iterable[str]) -> bool:
    """A pattern names files, or folders with all that is in them."""
    return bool(_longest_entry(name, patterns))


def _longest_entry(name: str, patterns: Iterable[str]) -> str:
    plain = (posixpath.normpath(pattern.replace("\\", "/")) for pattern in patterns)
    forms = (form for each in plain for form in (each, each.replace("**/", "")))
    matching = (
        f for f in forms if name == f or fnmatchcase(name, f) or fnmatchcase(name, f"{f}/*")
    )
    return max(matching, key=len, default="")
