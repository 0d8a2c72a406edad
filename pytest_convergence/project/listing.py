"""Which files a project has, named from its root."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_convergence.commits.git import git, names_in

_TOOLS_FOLDERS = frozenset(
    {".git", ".hg", ".tox", ".nox", ".idea", ".vscode", ".cache", ".hypothesis", ".benchmarks"}
    | {"__pycache__", "node_modules", "site-packages", "htmlcov", "build", "dist"}
)
_MOST_FOLDERS = 1_000


def known_to_git(folder: Path, root: Path) -> tuple[dict[str, str], list[str], list[str]]:
    """Git's digest of each tracked file (empty where it may differ), the untracked, the ignored."""
    listing = ["ls-files", "-z", "--others", "--exclude-standard"]
    prefix = "" if folder == root else relative(folder, root) + "/"
    tracked: dict[str, str] = {}
    untracked: list[str] = []
    ignored: list[str] = []
    nested: list[str] = []
    for entry in names_in(
        git(*listing, "-v", "--stage", "--cached", "--modified", ":/", cwd=folder)
    ):
        if entry.startswith("?"):
            (nested if entry.endswith("/") else untracked).append(prefix + entry[2:])
            continue
        facts, _, name = entry.partition("\t")
        state, mode, digest, _ = facts.split()
        # Git's digest is of the content only for a plain file that it watches and found unchanged.
        trusted = state == "H" and mode.startswith("100")
        tracked[prefix + name] = digest if trusted or mode == "160000" else ""
        if mode == "160000" and (folder / name / ".git").exists():
            nested.append(prefix + name)
        elif mode == "120000" and (folder / name).is_dir():
            untracked += walked(folder / name, root)
    for name in names_in(git(*listing, "--ignored", "--directory", cwd=folder)):
        ignored += walked(folder / name, root) if name.endswith("/") else [prefix + name]
    for name in nested:
        inner = known_to_git(root / name, root)
        tracked, untracked, ignored = tracked | inner[0], untracked + inner[1], ignored + inner[2]
    return tracked, untracked, ignored


def walked(top: Path, root: Path) -> Iterator[str]:
    if top != root and _belongs_to_a_tool(top):
        return
    for folder, subfolders, files in islice(os.walk(top, followlinks=True), _MOST_FOLDERS):
        subfolders[:] = sorted(n for n in subfolders if not _belongs_to_a_tool(Path(folder, n)))
        prefix = "" if Path(folder) == root else relative(Path(folder), root) + "/"
        yield from (prefix + name for name in sorted(files))


def _belongs_to_a_tool(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "PKG-INFO", "runs/.lock")
    return folder.name in _TOOLS_FOLDERS or any((folder / mark).exists() for mark in marks)


def modules_from_elsewhere(root: Path) -> list[str]:
    """What was imported from another checkout, as under an editable install."""
    folders = (sys.prefix, sys.base_prefix, root, Path(__file__).parent.parent)
    known = tuple(os.path.join(folder, "") for folder in folders)  # noqa: PTH118
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    return [
        relative(Path(file), root)
        for file in files
        if isinstance(file, str)
        and file.startswith(root.anchor)
        and not file.startswith(known)
        and "-packages" not in file
    ]


def open_for_writing(root: Path) -> set[str]:
    """Such as the file that this process's output was sent to, directly or through `tee`."""
    import psutil

    files = psutil.Process().open_files()
    with suppress(psutil.Error):
        for sibling in psutil.Process(os.getppid()).children():
            with suppress(psutil.Error):
                files += sibling.open_files() if sibling.name() == "tee" else []
    return {relative(Path(each.path), root.resolve()) for each in files if _only_writes(each)}


def _only_writes(file: Any) -> bool:
    """Only Linux tells the mode. Elsewhere, pytest holds the standard streams among the first."""
    return file.mode in ("w", "a") if hasattr(file, "mode") else 0 < file.fd < 10


def relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()
