"""Folders for commits, outside any repository. One run holds each, and the next reuses it."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

KEPT_PER_PROJECT = 2
KEPT_DAYS = 14
WHOLE = "whole"  # a marker file, which is missing while the checkout is being changed
_USER = "used-by"  # a file that holds the project's path. Its modification time is the last run's.


def cache_folder() -> Path:
    return platformdirs.user_cache_path("pytest-convergence", appauthor=False)


class Lease:
    """Holds a commit's folder until `release`, by a file lock, which a kill releases too."""

    def __init__(self, top: Path, commit: str) -> None:
        home = cache_folder() / "commits"
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Locks are taken in turn, so that none is taken on a folder that is being removed.
        with FileLock(home / ".lock"):
            folders = (home.resolve() / f"{commit[:16]}-{number}" for number in count())
            self.folder, self._lock = next((f, lock) for f in folders if (lock := _locked(f)))
            (self.folder / _USER).write_bytes(os.fsencode(top))
            _remove_unwanted(home)

    def release(self) -> None:
        self._lock.release()


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, even a read-only one."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for parent, folders, files in os.walk(path):
            # Only on Windows does a file's mode matter. Elsewhere it may be another's hard link.
            for name in folders + (files if os.name == "nt" else []):
                if not Path(parent, name).is_symlink():
                    Path(parent, name).chmod(0o700)
        shutil.rmtree(path)


def _locked(folder: Path) -> FileLock | None:
    folder.mkdir(exist_ok=True)
    lock = FileLock(folder / ".lock")
    with suppress(Timeout):
        lock.acquire(timeout=0)
        return lock
    return None


def _remove_unwanted(home: Path) -> None:
    projects: list[Path | None] = []
    uses = {folder: _last_use(folder) for folder in home.iterdir() if folder.is_dir()}
    for folder, (when, project) in sorted(uses.items(), key=lambda item: -item[1][0]):
        projects.append(project)
        is_recent = time.time() - when < KEPT_DAYS * 86_400
        is_wanted = project and project.exists() and projects.count(project) <= KEPT_PER_PROJECT
        if not (is_wanted and is_recent) and (lock := _locked(folder)):
            lock.release()
            with suppress(OSError):
                (folder / WHOLE).unlink(missing_ok=True)
                remove(folder)


def _last_use(folder: Path) -> tuple[float, Path | None]:
    with suppress(OSError):
        return (folder / _USER).stat().st_mtime, Path(os.fsdecode((folder / _USER).read_bytes()))
    return 0, None
