"""A snapshot of the code under test, so that trials of different code are never mixed."""

from __future__ import annotations

import hashlib
import os
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_convergence.model.settings import SETTINGS_FILE

# Every tracked file counts. Of the others, only these kinds do: the rest are mostly outputs.
_SOURCE_SUFFIXES = frozenset(
    {".py", ".yaml", ".yml", ".toml", ".json", ".md", ".txt", ".j2", ".jinja", ".jinja2", ".prompt"}
)
# These hold the settings, which are compared by meaning, so that the seeds may change.
_SETTINGS_FILES = (SETTINGS_FILE, "pyproject.toml")
_MOST_FOLDERS = 1_000
_MOST_UNTRACKED = 5_000
_LARGEST_HASHED = 20_000_000
_DIGITS = 12
_LOOSE = "~"


def snapshot(root: Path, ignored: Collection[Path]) -> dict[str, str]:
    """A digest of each file of the project, by its path from `root`."""
    try:
        tracked, untracked = _known_to_git(root)
    except (OSError, subprocess.CalledProcessError):
        tracked, untracked = {}, []
    # A folder that git ignores, or that is in no repository, is walked.
    names = untracked if any(not name.startswith("../") for name in tracked) else _walked(root)
    prefixes = tuple(Path(os.path.relpath(path, root)).as_posix() + "/" for path in ignored)

    def counts(name: str) -> bool:
        return name not in _SETTINGS_FILES and not f"{name}/".startswith(prefixes)

    sources = (name for name in names if Path(name).suffix in _SOURCE_SUFFIXES and counts(name))
    found = {
        name: digest or _digest(root / name) for name, digest in tracked.items() if counts(name)
    }
    # Code first, so that a folder of outputs cannot crowd it out.
    for name in sorted(sources, key=lambda name: not name.endswith(".py"))[:_MOST_UNTRACKED]:
        found[name] = ("" if name.endswith(".py") else _LOOSE) + _digest(root / name)
    return {name.encode(errors="replace").decode(): digest for name, digest in found.items()}


def changed_files(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Files that differ, are gone, or are new. A new file that may be an output does not count."""
    return sorted(
        name
        for name in before.keys() | now.keys()
        if before.get(name, "").lstrip(_LOOSE) != now.get(name, "").lstrip(_LOOSE)
        and (name in before or not may_be_output(now[name]))
    )


def may_be_output(digest: str) -> bool:
    """Whether this is of an untracked text file, which can be a prompt or an eval's own log."""
    return digest.startswith(_LOOSE)


def _known_to_git(root: Path) -> tuple[dict[str, str], list[str]]:
    """Git's own digest of each tracked file (empty where it is modified), and the other files."""
    options = ["-z", "-t", "--stage", "--cached", "--modified", "--others", "--exclude-standard"]
    command = ["git", "ls-files", *options, ":/"]
    listing = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
    tracked, untracked = {}, []
    for entry in os.fsdecode(listing).split("\0")[:-1]:
        if entry.startswith("?"):
            untracked.append(entry[2:])
        else:
            facts, _, name = entry.partition("\t")
            tracked[name] = "" if entry.startswith("C") else facts.split()[2][:_DIGITS]
    return tracked, untracked


def _walked(root: Path) -> Iterator[str]:
    for folder, subfolders, files in islice(os.walk(root), _MOST_FOLDERS):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith((".", "__pycache__", "node_modules"))
            and not Path(folder, name, "pyvenv.cfg").exists()
            and not Path(folder, name, "runs", ".lock").exists()
        )
        yield from (Path(folder, name).relative_to(root).as_posix() for name in sorted(files))


def _digest(path: Path) -> str:
    """As git names a blob, so that committing a change does not look like another change."""
    with suppress(OSError):
        size = path.stat().st_size
        if path.is_file() and size <= _LARGEST_HASHED:
            blob = b"blob %d\0" % size + path.read_bytes()
            return hashlib.sha1(blob, usedforsecurity=False).hexdigest()[:_DIGITS]
        return f"{size} bytes"
    return ""
