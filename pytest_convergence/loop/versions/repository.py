"""The user's repository. The loop adds objects and refs to it, and nothing else."""

from __future__ import annotations

import hashlib
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pytest_convergence.commits.git import GitError, git, names_in

# The user's own index may be sparse or split. Ours are plain.
_PLAIN_INDEX = dict.fromkeys(
    ("core.sparseCheckout", "core.splitIndex", "core.untrackedCache", "submodule.recurse"), "false"
)
REMOVED, SYMLINK, SUBMODULE = "000000", "120000", "160000"  # modes


class Entry(NamedTuple):
    """A file in a tree, or its removal."""

    mode: str
    blob: str


def signature(**fields: str) -> dict[str, str]:
    """Git's variables for a commit's author and committer."""
    return {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in fields.items()}


def stamps(*places: Path) -> dict[Path, tuple[int, int, int]]:
    """What any write to these files, or to files in these folders, would change."""
    found = {}
    for place in places:
        for path in place.rglob("*") if place.is_dir() else [place]:
            with suppress(OSError):
                facts = path.stat()
                found[path] = (facts.st_ino, facts.st_size, facts.st_mtime_ns)
    return found


class Repository:
    """Paths are from its top, and patterns are git's globs."""

    def __init__(self, root: Path, head: str, git_dir: Path | None = None) -> None:
        """`git_dir` is for a snapshot, whose repository is kept apart from its files."""
        self._env = signature(NAME="convergence loop", EMAIL="loop@convergence.invalid")
        self._env |= {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(root)} if git_dir else {}
        self.top, self.head, self.is_snapshot = root, head, git_dir is not None
        asked = "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--show-object-format"
        top, own, common, self.hash = os.fsdecode(self.git("rev-parse", *asked)).splitlines()
        self.top, self.git_dir, self.common = Path(top), Path(own), (root / common).resolve()
        self.prefix = root.resolve().relative_to(self.top.resolve()).as_posix()
        self._cached = lru_cache(32)(self.git)  # for questions about commits, which never change
        self._trees: dict[str, str] = {}
        self._tips: dict[str, tuple[object, str]] = {}

    def git(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] = {},
        cwd: Path | None = None,
    ) -> bytes:
        env = {**self._env, **env}
        return git(*arguments, cwd=cwd or self.top, stdin=stdin, env=env, config=_PLAIN_INDEX)

    def ask(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        return self.git(*arguments, stdin=stdin, env=env).decode(errors="replace").rstrip("\n")

    def from_top(self, path: str) -> str:
        """A path that was given from the loop file's folder."""
        return posixpath.normpath(posixpath.join(self.prefix, path))

    def from_root(self, path: str) -> str:
        """The reverse of `from_top`."""
        return posixpath.relpath(path, self.prefix)

    def files(self, commit: str, patterns: Iterable[str] = (".",)) -> dict[str, Entry]:
        empty_tree = hashlib.new(self.hash, b"tree 0\0").hexdigest()
        return self.changes(empty_tree, commit, patterns)

    def changes(
        self, old: str, new: str, patterns: Iterable[str] = (".",), *, but: Iterable[str] = ()
    ) -> dict[str, Entry]:
        """The files that differ and match a pattern, as they are in `new`."""
        if not (specs := _pathspecs(patterns, "glob")):
            return {}
        specs += _pathspecs(but, "glob,exclude")
        options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
        fields = names_in(self._cached("diff-tree", *options, old, new, "--", *specs))
        return {
            path: Entry(*facts.split()[1:4:2])
            for facts, path in zip(fields[::2], fields[1::2], strict=True)
        }

    def patch(self, old: str, new: str, *options: str) -> bytes:
        return self._cached("diff-tree", "-p", "--no-renames", *options, old, new)

    def tree_of(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = self.ask("rev-parse", f"{commit}^{{tree}}")
        return self._trees[commit]

    def read(self, commit: str, path: str) -> bytes:
        """Empty if the commit has no such file."""
        with suppress(GitError):
            return self._cached("cat-file", "blob", f"{commit}:{path}")
        return b""

    def edited(self, tree: str, entries: Mapping[str, Entry]) -> str:
        """The tree with these files replaced, added or removed."""
        if not entries:
            return tree
        lines = "".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in entries.items())
        with self._index_of(tree) as env:
            self.ask("update-index", "-z", "--index-info", stdin=os.fsencode(lines), env=env)
            return self.ask("write-tree", env=env)

    def replay(self, since: str, commit: str, onto: str) -> str | None:
        """Make the change from `since` to `commit` on another commit. None on a conflict."""
        with self._index_of(onto) as env, suppress(GitError):
            patch = self.patch(since, commit, "--binary")
            self.ask("apply", "--cached", "--3way", "--whitespace=nowarn", stdin=patch, env=env)
            message = self.ask("cat-file", "commit", commit).partition("\n\n")[2] + "\n"
            return self.commit(self.ask("write-tree", env=env), message, onto)
        return None

    def commit(
        self, tree: str, message: str, parent: str | None = None, env: Mapping[str, str] = {}
    ) -> str:
        options = ("--no-gpg-sign", *(("-p", parent) if parent else ()))
        commit = self.ask("commit-tree", *options, tree, stdin=message.encode(), env=env)
        self._trees[commit] = tree
        return commit

    def has(self, commit: str) -> bool:
        return not self.ask("cat-file", "--batch-check", stdin=commit.encode()).endswith("missing")

    def branch_tip(self, branch: str) -> str:
        """Empty if there is no such branch. Git is asked only once its refs have been written."""
        ref = f"refs/heads/{branch}"
        stamp = stamps(*(self.common / name for name in (ref, "packed-refs", "reftable")))
        if branch not in self._tips or self._tips[branch][0] != stamp:
            found = self.ask("for-each-ref", "--format=%(refname) %(objectname)", ref).split()
            self._tips[branch] = stamp, found[1] if found[:1] == [ref] else ""
        return self._tips[branch][1]

    def free_branch(self, name: str) -> str:
        if self.branch_tip(name.partition("/")[0]):  # git cannot have both `a` and `a/b`
            name = name.replace("/", "-")
        names = (name if n == 1 else f"{name}-{n}" for n in count(1))
        return next(each for each in names if not self.branch_tip(each))

    def publish(self, branch: str, commit: str) -> str:
        """Move the branch forward. If someone is on it or has added to it, start another."""
        tip = self.branch_tip(branch)
        if tip == commit:
            return branch
        if not tip or not self._is_ours(branch, commit):
            branch, tip = self.free_branch(branch), ""
        self.ask("update-ref", "-m", "convergence loop", f"refs/heads/{branch}", commit, tip)
        return branch

    def withdraw(self, branch: str, commit: str) -> None:
        if (tip := self.branch_tip(branch)) and self._is_ours(branch, commit):
            self.ask("update-ref", "-d", f"refs/heads/{branch}", tip)

    def _is_ours(self, branch: str, commit: str) -> bool:
        """Whether the branch has nothing beyond this commit, and is checked out nowhere."""
        ref, fields = f"refs/heads/{branch}", "--format=%(refname)%(worktreepath)"
        return self.ask("for-each-ref", f"--merged={commit}", fields, ref) == ref

    @contextmanager
    def _index_of(self, tree: str) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
            self.ask("read-tree", tree, env=env)
            yield env


def _pathspecs(patterns: Iterable[str], magic: str) -> list[str]:
    """Git refuses a pattern that leads out of the repository, where nothing can match anyway."""
    inside = (each for each in patterns if each.partition("/")[0] not in ("", ".."))
    return sorted(f":({magic}){'**' if each == '.' else each}" for each in inside)
