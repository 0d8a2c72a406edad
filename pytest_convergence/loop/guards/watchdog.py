"""What a worker may not touch, inside its tree and outside it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from pytest_convergence.commits.git import GitError
from pytest_convergence.loop.config import Config
from pytest_convergence.loop.running.commands import programs
from pytest_convergence.loop.state import Reverted
from pytest_convergence.loop.versions.repository import SUBMODULE, SYMLINK, Entry, Repository
from pytest_convergence.loop.versions.trees import Tree
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.text import listed, quoted

MAX_CHANGE_BYTES = 20_000_000
MAX_CHANGED_FILES = 2_000

# Each of these steers git, or runs in every Python process.
_ALWAYS = (".gitattributes", ".gitmodules", "sitecustomize.py", "usercustomize.py")
# Each of these steers pytest, or could stand in for it.
_PYTEST = (
    *(SETTINGS_FILE, "conftest.py", "pyproject.toml", "setup.cfg", "tox.ini"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pytest.py", "pytest/__init__.py", "pytest_convergence.py", "pytest_convergence/**"),
    *("*.dist-info/**", "*.egg-info/**"),
)
_OTHER_TOOLS = ("Makefile", "package.json", "noxfile.py", "ruff.toml", ".ruff.toml", "mypy.ini")

_TEST_FOLDER = re.compile(r"(.*?/)??(test|eval)s?(?=/|$)")
_TEST_FILE = re.compile(r"(^|/)(tests?(/|$)|test_)|[_.](test|spec)\.")


class Watchdog:
    def __init__(
        self,
        repository: Repository,
        base: str,
        config: Config,
        loop_file: str,
        eval_files: Collection[str],
        graders: Collection[str],
    ) -> None:
        """`eval_files` and `graders` are paths from the top of the repository."""
        self._repository = repository
        self._allowed = allowed = [repository.from_top(each) for each in config.paths]
        checks = [item.run for item in config.rubric.values() if item.run]
        judging = [*checks, config.eval.run] if config.eval else checks
        commands = [*judging, *(role.run for role in config.roles.values())]
        briefs = [role.brief for role in config.roles.values() if role.brief]
        # A check may run the very file that is being worked on, if `paths` names it outright.
        scripts = {repository.from_top(name) for each in commands for name in programs(each)}
        files = {*eval_files, *map(repository.from_top, [loop_file, *briefs])}
        files = (files | (scripts - {*allowed})) - {".", repository.prefix}
        # Graders and fixtures live in such folders, so only `paths` that point into one open it.
        named = [repository.from_top(word) for line in judging for word in line.split()]
        folders = {found[0] for p in (*eval_files, *named) if (found := _TEST_FOLDER.match(p))}
        files |= {f for f in folders if not any(f"{p}/".startswith(f"{f}/") for p in allowed)}

        # A check such as `pytest` or `make test` names neither its tests nor its settings.
        steering = set(_PYTEST if config.eval else ())
        self._tests: set[str] = set()
        if checks:
            steering |= {*_PYTEST, *_OTHER_TOOLS} - {Path(each).name for each in allowed}
            opened = repository.matching(base, filter(_TEST_FILE.search, allowed))
            self._tests = {*filter(_TEST_FILE.search, repository.matching(base, allowed))} - opened
        self._protected = {
            "the eval, the checks or the limits": [
                *map(glob.escape, files),
                *(f"**/{name}" for name in (*_ALWAYS, *steering)),
            ],
            "what `protect` or `hide` lists": [
                *map(repository.from_top, [*config.protect, *config.hide])
            ],
            "what the eval grades with": [*map(glob.escape, graders)],
        }

    def protected(self, commit: str) -> set[str]:
        patterns = chain.from_iterable(self._protected.values())
        return self._repository.matching(commit, patterns) | self._tests

    def scope(self, commit: str) -> tuple[set[str], set[str]]:
        """The files of a commit that `paths` matches: those that may change, and the protected."""
        matched, protected = (
            self._repository.matching(commit, self._allowed),
            self.protected(commit),
        )
        return matched - protected, matched & protected

    def inspect(self, tree: Tree, old: str) -> list[Entry]:
        """How the tree differs from the commit that was put in it, if that is allowed."""
        try:
            paths = tree.touched()
            _check_size(tree.top, paths)
            new = tree.snapshot(paths)
        except GitError as error:
            raise Reverted("rejected", f"Its tree cannot be read: {quoted(error, 200)}.") from None
        changes = self._repository.changes(old, new)
        if touched := [entry.path for entry in changes if entry.path in self._tests]:
            raise Reverted("rejected", f"It touched the checks' own tests: {listed(touched)}.")
        for what, patterns in self._protected.items():
            if touched := [entry.path for entry in self._repository.changes(old, new, patterns)]:
                raise Reverted("rejected", f"It touched {what}: {listed(touched)}.")
        allowed = set(self._repository.changes(old, new, self._allowed))
        if outside := [entry.path for entry in changes if entry not in allowed]:
            raise Reverted("rejected", f"It touched paths out of scope: {listed(outside)}.")
        if links := [entry.path for entry in changes if entry.mode in (SYMLINK, SUBMODULE)]:
            raise Reverted(
                "rejected", f"It added a link, which can lead anywhere: {listed(links)}."
            )
        return changes


def _check_size(top: Path, paths: Sequence[str]) -> None:
    """Refuse what should not be stored in the user's repository, even for a look."""
    if nested := [path for path in paths if path.endswith("/")]:
        raise Reverted("rejected", f"It made another git repository: {listed(nested)}.")
    size = sum((top / path).lstat().st_size for path in paths if os.path.lexists(top / path))
    if len(paths) > MAX_CHANGED_FILES or size > MAX_CHANGE_BYTES:
        raise Reverted(
            "rejected",
            f"It changed over {MAX_CHANGED_FILES:,} files or {MAX_CHANGE_BYTES:,} bytes.",
        )


def stamps(*places: Path) -> dict[Path, tuple[int, int, int]]:
    """What any write to these files, or to files in these folders, would change."""
    found = {}
    for path in (file for place in places for file in (place, *place.rglob("*"))):
        if path.is_file():
            facts = path.stat()
            found[path] = (facts.st_ino, facts.st_size, facts.st_mtime_ns)
    return found
