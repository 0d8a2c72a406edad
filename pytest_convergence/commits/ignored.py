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
_MOST_LINKS = 2_000  # for the entries of one folder


class IgnoredFiles:
    """Small ones are copied, so that neither side sees what the other writes.

    Large ones are linked, and the guard copies such a file when the control is about to write it.
    Those that the user `shares` are one file for both sides.
    """

    def __init__(self, changes: Changes, checkout: Checkout, shares: Callable[[str], bool]) -> None:
        self.top, self.checkout = changes.top, checkout
        self._shared = set(filter(shares, changes.ignored))
        # Through a cache, the control would answer with what the working tree's code made.
        self.caches = set(filter(_CACHE.search, changes.ignored - self._shared))
        self.inputs = changes.ignored - self._shared - self.caches
        self.given: set[str] = set()  # not those that `install` built
        self._files_left, self._bytes_left = _MOST_COPIED_FILES, _MOST_COPIED_BYTES

    def give(self) -> None:
        """Put them in the checkout, single files first, since those are the likeliest to fit."""
        for name in sorted(self.inputs | self._shared, key=lambda n: ((self.top / n).is_dir(), n)):
            source, target = self.top / name, self.checkout.path / name
            if source.exists() and not os.path.lexists(target) and self._make_room(target.parent):
                self.given.add(name)
                if name in self._shared or not self._copy(source, target):
                    self._link(name)
        self._leave_empty(self.caches)
        # Git keeps no empty folder, though the code may count on one, as for its logs.
        listing = git("ls-files", "-zo", "--directory", "--exclude-standard", cwd=self.top)
        folders = (name for name in names_in(listing) if name.endswith("/"))
        self._leave_empty(name for name in folders if not any((self.top / name).glob("*")))

    def _copy(self, source: Path, target: Path) -> bool:
        """Returns False for what must be linked instead."""
        paths = [source, *islice(source.rglob("*"), self._files_left)]
        # A kill would leave a copy of `.env` behind. The guard knows built code, and the tracked
        # files that a link may lead to, by their real paths.
        if any(
            p.name.startswith(".env") or p.name.endswith(BUILT) or p.is_symlink() for p in paths
        ):
            return False
        try:
            size = sum(path.stat().st_size for path in paths)
            if len(paths) > self._files_left or size > self._bytes_left:
                return False
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
        except OSError:  # it holds a socket, say
            remove(target)
            return False
        self._files_left -= len(paths)
        self._bytes_left -= size
        return True

    def _link(self, name: str) -> None:
        source, link = self.top / name, self.checkout.path / name
        try:
            # The guard copies on write only through an absolute link.
            place = os.path.relpath(source, link.parent) if name in self._shared else source
            link.symlink_to(place, target_is_directory=source.is_dir())
        except (OSError, ValueError):  # Windows, without the right to make links
            self.checkout.take([name])
        # With a link for each entry, the control does not see what the other side adds.
        if source.is_dir() and not any(islice(source.glob("*"), _MOST_LINKS, None)):
            unshare(link, self.checkout.path, self.top)

    def withhold(self, patterns: Iterable[str]) -> None:
        """Take back what these globs match, for the control to build its own."""
        sources = (path for pattern in patterns for path in self.top.glob(pattern))
        names = [path.relative_to(self.top).as_posix() for path in sources]
        given = tuple(f"{name}/" for name in self.given)
        for name in names:
            if f"{name}/".startswith(given):
                target = self.checkout.path / name
                unshare(target.parent, self.checkout.path, self.top)
                if self.checkout.holds(target):
                    remove(target)
        self._leave_empty(name for name in names if not (self.top / name).is_dir())

    def is_built(self, pattern: str) -> bool:
        """Whether the control has anything where this glob points."""
        found = self.checkout.path.glob(pattern)
        return any(any(p.iterdir()) if p.is_dir() else p.stat().st_size for p in found)

    def take_back(self) -> None:
        """Copies may hold secrets, and the checkout outlives the run."""
        for name in self.given:
            with suppress(OSError):
                remove(self.checkout.path / name)

    def _leave_empty(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.checkout.path / name
            self._make_room(path if (self.top / name).is_dir() else path.parent)

    def _make_room(self, folder: Path) -> bool:
        with suppress(OSError):  # the commit has a file in its way
            if self.checkout.holds(folder / "any"):
                folder.mkdir(parents=True, exist_ok=True)
                return True
        return False
