"""The files that git ignores, such as `.env` and data: the control gets the working tree's."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_convergence.commits.cache import remove
from pytest_convergence.commits.changes import Changes
from pytest_convergence.commits.checkout import Checkout
from pytest_convergence.commits.dependencies import BUILT
from pytest_convergence.commits.git import git, names_in
from pytest_convergence.commits.startup.sitecustomize import unshare

_CACHE = re.compile(r"(^|[/._-])caches?($|[/._-])", re.IGNORECASE)
_MOST_COPIED_FILES, _MOST_COPIED_BYTES = 500, 20_000_000


class IgnoredFiles:
    """Small ones are copied, so that neither side sees what the other writes.

    Large ones are linked, and the guard copies such a file when the control is about to write it.
    Those that the user `shares` are one file for both sides.
    """

    def __init__(self, changes: Changes, checkout: Checkout, shares: Callable[[str], bool]) -> None:
        self._top, self._checkout = changes.top, checkout
        self._shared = set(filter(shares, changes.ignored))
        # Through a cache, the control would answer with what the working tree's code made.
        self.caches = set(filter(_CACHE.search, changes.ignored - self._shared))
        self.inputs = changes.ignored - self._shared - self.caches
        self.given: set[str] = set()  # not those that `install` built

    def give(self) -> None:
        files, size = _MOST_COPIED_FILES, _MOST_COPIED_BYTES
        for name in sorted(self.inputs | self._shared, key=lambda n: ((self._top / n).is_dir(), n)):
            source, target = self._top / name, self._checkout.path / name
            if os.path.lexists(target) or not source.exists() or not self._make_room(target.parent):
                continue
            self.given.add(name)
            is_copied = name in self.inputs and not _must_be_linked(source)
            paths = [source, *islice(source.rglob("*"), files)] if is_copied else []
            with suppress(OSError):  # one that cannot be copied, such as a socket, is linked
                total = sum(path.stat().st_size for path in paths)
                if paths and len(paths) <= files and total <= size:
                    files, size = files - len(paths), size - total
                    (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
                    continue
            remove(target)
            try:
                # The guard copies only what an absolute link leads to.
                place = source if name in self.inputs else os.path.relpath(source, target.parent)
                target.symlink_to(place, target_is_directory=source.is_dir())
            except (OSError, ValueError):  # Windows, without the right to make links
                self._checkout.take([name])
        self._leave_empty(self.caches)
        # Git keeps no empty folder, though the code may count on one, as for its logs.
        listing = git("ls-files", "-zo", "--directory", "--exclude-standard", cwd=self._top)
        folders = (name for name in names_in(listing) if name.endswith("/"))
        self._leave_empty(name for name in folders if not any((self._top / name).glob("*")))

    def withhold(self, patterns: Iterable[str]) -> None:
        """Take back what these globs match, for the control to build its own."""
        sources = (path for pattern in patterns for path in self._top.glob(pattern))
        names = [path.relative_to(self._top).as_posix() for path in sources]
        given = tuple(f"{name}/" for name in self.given)
        for name in names:
            if f"{name}/".startswith(given):
                target = self._checkout.path / name
                unshare(target.parent, self._checkout.path, self._top)
                if self._checkout.holds(target):
                    remove(target)
        self._leave_empty(name for name in names if not (self._top / name).is_dir())

    def is_built(self, pattern: str) -> bool:
        """Whether the control has anything where this glob points."""
        found = self._checkout.path.glob(pattern)
        return any(any(p.iterdir()) if p.is_dir() else p.stat().st_size for p in found)

    def take_back(self) -> None:
        """Copies may hold secrets, and the checkout outlives the run."""
        for name in self.given:
            with suppress(OSError):
                remove(self._checkout.path / name)

    def _leave_empty(self, names: Iterable[str]) -> None:
        for name in names:
            path = self._checkout.path / name
            self._make_room(path if (self._top / name).is_dir() else path.parent)

    def _make_room(self, folder: Path) -> bool:
        with suppress(OSError):  # the commit has a file in its way
            if self._checkout.holds(folder / "any"):
                folder.mkdir(parents=True, exist_ok=True)
                return True
        return False


def _must_be_linked(path: Path) -> bool:
    """A kill would leave a copy of `.env` behind. The guard knows built code by its real path."""
    return path.name.startswith(".env") or path.name.endswith(BUILT)
