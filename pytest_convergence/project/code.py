"""A snapshot of the code under test, so that trials of different code are never mixed."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_convergence.commits.git import GitError, git
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.model.settings_files import read_toml
from pytest_convergence.project.listing import (
    known_to_git,
    modules_from_elsewhere,
    open_for_writing,
    relative,
    walked,
)

# A digest starts with its file's standing: nothing for source, else one of these.
_UNTRACKED = "~"  # a prompt, or the evals' own output
_IGNORED = "~~"  # by git; or a module from outside the project

_OUTPUT = "output"  # in place of the digest of a test report, or of where this run prints

_OUTPUT_SUFFIXES = frozenset(
    {".log", ".out", ".err", ".pyc", ".pid", ".tmp", ".swp", ".prof", ".coverage", ".DS_Store"}
    | {".db", ".sqlite", ".sqlite3", ".db-wal", ".db-shm", ".db-journal"}
)
# Of the files that git ignores, and of new ones, only these kinds are taken for inputs.
_INPUT_SUFFIXES = frozenset(
    {".py", ".yaml", ".yml", ".toml", ".json", ".jsonl", ".csv", ".tsv", ".md", ".txt", ".env"}
    | {".j2", ".jinja", ".jinja2", ".mustache", ".hbs", ".tmpl", ".tpl", ".prompt", ".prompty"}
)
_APPENDED_SUFFIXES = frozenset({".jsonl", ".csv", ".tsv"})
_MOST_UNTRACKED = 5_000
_MOST_IGNORED = 500
_LARGEST_HASHED = 20_000_000
_DIGITS = 12


class Snapshot(NamedTuple):
    digests: dict[str, str]  # by path from the root
    clean: bool  # a commit holds all of the source


def snapshot(root: Path, outputs: Collection[Path]) -> Snapshot:
    """The project's files, without the folders in `outputs`."""
    prefixes = tuple(relative(path, root) + "/" for path in outputs)

    def watched(names: Iterator[str] | list[str], most: int) -> list[str]:
        kept = (
            name
            for name in names
            if _suffix(name) not in _OUTPUT_SUFFIXES and not f"{name}/".startswith(prefixes)
        )
        # Inputs first, so that a folder of outputs cannot crowd them out.
        return sorted(kept, key=lambda n: (_suffix(n) != ".py", _suffix(n) not in _INPUT_SUFFIXES))[
            :most
        ]

    try:
        tracked, untracked, ignored = known_to_git(root, root)
    except GitError:
        tracked, untracked, ignored = {}, [], []
    if all(name.startswith("../") for name in tracked):  # no repository holds this folder
        untracked, ignored = list(walked(root, root)), []
    found = {
        name: digest[:_DIGITS] or _digest(root / name)
        for name, digest in tracked.items()
        if not f"{name}/".startswith(prefixes)
    }
    inputs = (name for name in ignored if _suffix(name) in _INPUT_SUFFIXES)
    for name in [*watched(inputs, _MOST_IGNORED), *modules_from_elsewhere(root)[:_MOST_IGNORED]]:
        found.setdefault(name, _IGNORED + _digest(root / name))
    written = open_for_writing(root) if untracked else ()
    for name in watched(untracked, _MOST_UNTRACKED):
        standing = "" if _suffix(name) == ".py" else _UNTRACKED
        digest = _digest(root / name, sized=_suffix(name) in _APPENDED_SUFFIXES)
        found[name] = standing + (_OUTPUT if name in written else digest)
    # The settings are compared by their meaning, so that the seeds may change.
    found.pop(SETTINGS_FILE, None)
    if "pyproject.toml" in found:
        found["pyproject.toml"] = _UNTRACKED + _digest_without_settings(root / "pyproject.toml")
    clean = bool(tracked) and not any(_suffix(name) == ".py" for name in untracked)
    with suppress(GitError):
        clean = clean and not git("status", "--porcelain", "--untracked-files=no", cwd=root)
    return Snapshot({n.encode(errors="replace").decode(): d for n, d in found.items()}, clean)


def changed_files(
    before: Mapping[str, str], now: Mapping[str, str], root: Path, ran: tuple[float, float]
) -> list[str]:
    """What differs from a run that went on between the times `ran`, but for its own output."""

    def changed(name: str) -> bool:
        old, new = before.get(name), now.get(name)
        if old is not None and old.startswith(_IGNORED) and new is None:
            new = _digest(root / name) or old  # another machine may not have it
        if _OUTPUT in (blob_of(old or ""), blob_of(new or "")):
            return False
        if old is None or new is None:
            return _came_or_went(name, old, new, root, ran[1])
        if blob_of(old) == blob_of(new):
            return False
        written = ran[0] <= _modified(root / name) <= ran[1]
        return not (written and (old.startswith(_IGNORED) or _grew(root / name, old)))

    return sorted(filter(changed, before.keys() | now.keys()))


def differing_files(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """What differs between two machines' snapshots, each of which may have outputs of its own."""

    def differs(name: str) -> bool:
        digests = [each[name] for each in (first, second) if name in each]
        if not all(map(may_be_output, digests)):
            return len(digests) < 2 or blob_of(digests[0]) != blob_of(digests[1])
        prompt = _suffix(name) not in _APPENDED_SUFFIXES and not digests[0].startswith(_IGNORED)
        return prompt and blob_of(digests[0]) != blob_of(digests[-1])

    return sorted(filter(differs, first.keys() | second.keys()))


def may_be_output(digest: str) -> bool:
    """Whether this is of a file that git does not track, which the evals may have written."""
    return digest.startswith(_UNTRACKED)


def _came_or_went(name: str, old: str | None, new: str | None, root: Path, ended: float) -> bool:
    digest = old or new or ""
    if not may_be_output(digest):
        return True
    if digest.startswith(_IGNORED) or _suffix(name) not in _INPUT_SUFFIXES:
        return False
    return new is None or _modified(root / name) > ended


def _grew(file: Path, digest: str) -> bool:
    """Whether lines were only added to this table, as to a log."""
    size = digest.partition(":")[2]
    if not size.isdigit() or int(size) > _LARGEST_HASHED:
        return size.isdigit()
    with file.open("rb") as opened:
        return _as_blob(opened.read(int(size))) == blob_of(digest)


def blob_of(digest: str) -> str:
    """The part that stands for the content."""
    return digest.lstrip(_UNTRACKED).partition(":")[0]


def _digest(path: Path, *, sized: bool = False) -> str:
    with suppress(OSError):
        size = path.stat().st_size
        if not path.is_file():
            return ""
        content = path.read_bytes() if size <= _LARGEST_HASHED else None
        if content is not None and (
            b"<testsuites" in content[:200] or b"<coverage" in content[:200]
        ):
            return _OUTPUT
        digest = f"{size} bytes" if content is None else _as_blob(content)
        return f"{digest}:{size}" if sized else digest
    return ""


def _digest_without_settings(pyproject: Path) -> str:
    with suppress(InputError):
        document = read_toml(pyproject)
        document.setdefault("tool", {}).pop("convergence", None)
        return _as_blob(repr(document).encode())
    return ""


def _as_blob(content: bytes) -> str:
    """As git names it, so that committing a change does not look like another change."""
    blob = b"blob %d\0" % len(content) + content
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest()[:_DIGITS]


def _modified(file: Path) -> float:
    with suppress(OSError):
        return file.stat().st_mtime
    return float("inf")


def _suffix(name: str) -> str:
    file = PurePosixPath(name).name
    _, dot, ending = file.rpartition(".")
    return ".env" if file.startswith(".env.") else dot and dot + ending
