"""How the working tree differs from a commit. Files are named from the repository's top."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_convergence.commits.git import GitError, ask, blob, git, names_in
from pytest_convergence.errors import InputError
from pytest_convergence.text import quoted

_SUBMODULE, _SYMLINK = "160000", "120000"
_CACHES = re.compile(r"(^|/)(__pycache__/|\.(pytest|mypy|ruff)_cache/|\.DS_Store$)")
# Tools write these, so an untracked one is no change, even if .gitignore does not list it.
_AS_IF_IGNORED = re.compile(
    r".*?\.egg-info(?=/)|(.*/)?\.(env|coverage)$|.*\.(log|out|err|pid|swp)$"
)


class Repository(NamedTuple):
    """The repository or one of its submodules, as the commit has it."""

    prefix: str  # empty, or a folder with its slash
    git_folder: Path
    commit: str


@dataclass
class Changes:
    top: Path
    commit: str
    changed: set[str] = field(default_factory=set)
    uncommitted: set[str] = field(default_factory=set)
    in_commit: set[str] = field(default_factory=set)
    own: set[str] = field(default_factory=set)  # the working tree's: tracked, or new Python
    ignored: set[str] = field(default_factory=set)  # files and folders
    symlinks: set[str] = field(default_factory=set)  # in the commit
    repositories: list[Repository] = field(default_factory=list)

    def old_content(self, name: str) -> bytes:
        """The file as the commit has it, or nothing."""
        inner = [each for each in self.repositories if name.startswith(each.prefix)][-1]
        return blob(f"{inner.commit}:{name.removeprefix(inner.prefix)}", inner.git_folder)


def changes_since(top: Path, commit: str, outputs: Collection[Path] = ()) -> Changes:
    """`outputs` are files and folders that a run writes, which are no part of either side."""
    changes = Changes(top, commit)
    _compare(changes, "", commit)
    inside = (path.resolve() for path in outputs if top in path.resolve().parents)
    prefixes = tuple(f"{path.relative_to(top).as_posix()}/" for path in inside)
    for names in (changes.changed, changes.ignored):
        names -= {n for n in names if f"{n}/".startswith(prefixes) and not n.endswith(".py")}
    changes.uncommitted &= changes.changed
    return changes


def _compare(changes: Changes, prefix: str, commit: str) -> None:
    folder = changes.top / prefix
    git_folder = _git_folder(folder)
    changes.repositories.append(Repository(prefix, git_folder, commit))
    entries = _entries(folder, commit, prefix)
    with tempfile.TemporaryDirectory() as scratch:
        # git diff writes to the index that it reads.
        index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        if (git_folder / "index").exists():
            shutil.copy2(git_folder / "index", scratch)
        options = ["-z", "--name-only", "--no-renames", "--ignore-submodules=dirty", commit, "--"]
        config = {"core.splitIndex": "false", "diff.autoRefreshIndex": "true"}
        differing = names_in(git("diff", *options, cwd=folder, env=index, config=config))
    changes.changed.update(prefix + name for name in differing)
    changes.own.update(prefix + name for name in names_in(git("ls-files", "-z", cwd=folder)))
    _note_status(changes, prefix)
    for mode, digest, name in entries:
        changes.in_commit.add(name)
        if mode == _SYMLINK:
            changes.symlinks.add(name)
        elif mode == _SUBMODULE and (changes.top / name / ".git").exists():
            _compare(changes, f"{name}/", digest)
            changes.changed.discard(name)
        elif mode == _SUBMODULE and name in changes.changed:  # removed, though git keeps it
            kept = git_folder / "modules" / name.removeprefix(prefix)
            if ask("cat-file", "-t", digest, cwd=kept):
                changes.repositories.append(Repository(f"{name}/", kept, digest))


def _git_folder(folder: Path) -> Path:
    return Path(os.fsdecode(git("rev-parse", "--absolute-git-dir", cwd=folder)).removesuffix("\n"))


def _entries(folder: Path, commit: str, prefix: str) -> list[tuple[str, str, str]]:
    """The mode, digest and name of each file of the commit."""
    try:
        lines = names_in(git("ls-tree", "-rz", "--full-tree", commit, cwd=folder))
    except GitError:
        if not prefix:
            raise
        raise InputError(
            f"The submodule {quoted(prefix[:-1])} lacks the commit that the control needs. Run "
            f"`git fetch origin {commit}` in it."
        ) from None
    parts = (line.partition("\t") for line in lines)
    return [(facts[:6], facts.split()[2], prefix + name) for facts, _, name in parts]


def _note_status(changes: Changes, prefix: str) -> None:
    @cache
    def is_environment(folder: PurePosixPath) -> bool:
        signs = (changes.top / folder / sign for sign in ("pyvenv.cfg", "conda-meta"))
        return bool(folder.name) and (any(map(Path.exists, signs)) or is_environment(folder.parent))

    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching"]
    listing = git("status", *options, "--ignore-submodules=dirty", cwd=changes.top / prefix)
    for line in names_in(listing):
        state, path = line[:2], prefix + line[3:]
        name, folder = path.removesuffix("/"), PurePosixPath(f"{path}x").parent
        if state not in ("??", "!!"):
            changes.uncommitted.add(name)
        elif _CACHES.search(path) or is_environment(folder):
            continue  # given a link to an environment, uv would install the commit into it
        elif found := _AS_IF_IGNORED.match(path):
            changes.ignored.add(found[0])
        elif state == "!!":
            changes.ignored.add(name)
        else:
            changes.changed.add(name)
            changes.uncommitted.add(name)
            if name.endswith(".py"):
                changes.own.add(name)
