"""Tell the evals, which both sides of a comparison share, from the system under test.

A file that is wrongly taken for an eval would reach the control and hide a regression. So only what
is plainly an eval counts, beside what the `eval-files` input adds.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from msgspec import Struct

from pytest_convergence.github.action.git import files_at, lines_matching
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.text import listed

_MARKER = r"(^|[^a-z_])mark\.convergence"
# Also `add_marker("convergence")` and the like. A false match here only makes the job stricter.
_ANY_MARKER = r"mark(er)?[^a-z]{1,3}convergence"
_TASKS = r"(^|[^a-z_])tasks *="
_TEST_NAMES = ("test_*.py", "*_test.py", "conftest.py")
_TASK_FILE = re.compile(r"""([^"']+\.(?:ya?ml|jsonl?|[ct]sv))["']""", re.IGNORECASE)


class Changes(Struct, frozen=True, kw_only=True):
    """How the checkout's files differ from the base commit's."""

    base_has_evals: bool
    edited: list[str]  # evals
    added: list[str]
    removed: list[str]
    beside: list[str]  # changed files in the evals' folders that are not evals
    settings: list[str]
    system: bool  # whether anything but evals changed

    def notes(self) -> Iterator[str]:
        if evals := sorted([*self.edited, *self.added, *self.removed]):
            yield f"This change edits the evals ({listed(evals)}). " + (
                "The new evals judge both it and the base's code."
                if self.system
                else "Nothing else changed, so both arms run the same code."
            )
        if self.settings:
            yield f"This change edits {listed(self.settings)}, and is judged by the new settings."
        if self.beside:
            yield (
                f"Changed beside the evals, and counted as the system under test: "
                f"{listed(self.beside)}. Name any that is part of the evals in `eval-files`."
            )


def eval_files(top: Path, commit: str, paths: list[str], extra: list[str]) -> list[str]:
    """Test files below `paths`, the files that they take tasks from, and whatever `extra` names."""
    files = files_at(top, commit)
    below = [PurePosixPath(name) for name in files if _within(name, paths)]
    tests = {str(file) for file in below if any(map(file.match, _TEST_NAMES))}
    tests |= {name for name, _ in lines_matching(top, commit, _MARKER, paths)}
    folders: dict[str, set[str]] = {}  # by the name of a task file: where to look for it
    for name, line in lines_matching(top, commit, _TASKS, paths):
        for file in _TASK_FILE.findall(line) if name in tests else ():
            home = PurePosixPath(name).parent
            named = posixpath.normpath(home / file)
            # A path that is put together, as in `DATA / "tasks.csv"`, is sought below the test.
            places = folders.setdefault(posixpath.basename(file), set())
            places.add(named if named in files else str(home))
    tasks = {name for name in files if _within(name, folders.get(posixpath.basename(name), ()))}
    # The settings hold each side's own params.
    given = {name for name in files if _within(name, extra) and not _is_settings(name)}
    return sorted(tests | tasks | given)


def unmatched(top: Path, patterns: list[str]) -> list[str]:
    """The patterns that name no file of the checkout's commit."""
    files = files_at(top, "HEAD")
    return [each for each in patterns if not any(_within(name, [each]) for name in files)]


def changes(top: Path, base: str, paths: list[str], extra: list[str]) -> Changes:
    before, now = files_at(top, base), files_at(top, "HEAD")
    old, new = (set(eval_files(top, commit, paths, extra)) for commit in (base, "HEAD"))
    changed = [name for name in sorted(before | now) if before.get(name) != now.get(name)]
    removed = old - now.keys()
    others = [name for name in changed if name not in new and name not in removed]
    marked = {name for name, _ in lines_matching(top, base, _ANY_MARKER, ["."])}
    in_use = bool(marked) or any(map(_is_settings, before))
    beside = [name for name in others if _within(name, paths) and not _is_settings(name)]
    return Changes(
        # They may take their marker from a helper elsewhere, or have been moved by this change.
        base_has_evals=in_use and bool(old or marked - now.keys()),
        edited=[name for name in changed if name in new and name in before],
        added=[name for name in changed if name in new and name not in before],
        removed=sorted(removed),
        beside=[] if "." in paths else beside,
        settings=[name for name in others if _is_settings(name) and name in before],
        system=bool(others),
    )


def _is_settings(name: str) -> bool:
    return PurePosixPath(name).name == SETTINGS_FILE


def _within(name: str, patterns: Iterable[str]) -> bool:
    return any(
        pattern in (".", name) or name.startswith(f"{pattern}/") or fnmatchcase(name, pattern)
        for pattern in patterns
    )
