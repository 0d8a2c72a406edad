"""The user's repository. The loop adds objects and refs to it, and nothing else."""

from __future__ import annotations

import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pytest_convergence.commits.git import GitError, git, names_in

# The user's own index may be sparse or split. Ours are plain.
_PLAIN_INDEX = dict.fromkeys(
    ("core.sparseCheckout", "core.splitIndex", "core.untrackedCache", "submodule.recurse"), "false"
)
_IDENTITY = {
    f"GIT_{who}_{field}": value
    for who in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "convergence loop"), ("EMAIL", "loop@convergence.invalid"))
}

REMOVED, SYMLINK, SUBMODULE = "000000", "120000", "160000"  # modes


class Entry(NamedTuple):
    """A file in a tree, or its removal."""

    path: str
    mode: str
    blob: str


class Repository:
    def __init__(self, root: Path, git_dir: Path | None = None) -> None:
        """`git_dir` is for a repository that is kept apart from its files."""
        self._env = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(root)} if git_dir else {}
        self.top, self.is_snapshot = root, git_dir is not None
        asked = ("--show-toplevel", "--absolute-git-dir", "--show-object-format", "HEAD")
        found = os.fsdecode(self.git("rev-parse", "--git-path", "objects", *asked))
        objects, top, own, self.hash, self.head = found.splitlines()
        self.top, self.git_dir = Path(top), Path(own)
        self.objects = (root / objects).resolve()
        self.prefix = root.resolve().relative_to(self.top.resolve()).as_posix()

    def git(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] = {},
        cwd: Path | None = None,
    ) -> bytes:
        env = {**_IDENTITY, **self._env, **env}
        return git(*arguments, cwd=cwd or self.top, stdin=stdin, env=env, config=_PLAIN_INDEX)

    def ask(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        return self.git(*arguments, stdin=stdin, env=env).decode(errors="replace").rstrip("\n")

    def from_top(self, path: str) -> str:
        """A path that was given from the loop file's folder."""
        return posixpath.normpath(posixpath.join(self.prefix, path))

    def from_root(self, path: str) -> str:
        """The reverse of `from_top`."""
        return posixpath.relpath(path, self.prefix)

    def files(self, commit: str) -> dict[str, Entry]:
        lines = names_in(self.git("ls-tree", "-r", "-z", commit))
        parts = (line.partition("\t") for line in lines)
        return {path: Entry(path, *facts.split()[::2]) for facts, _, path in parts}

    def matching(self, tree: str, patterns: Iterable[str]) -> set[str]:
        empty = self.ask("hash-object", "-t", "tree", "--stdin")
        return {entry.path for entry in self.changes(empty, tree, patterns)}

    def changes(self, old: str, new: str, patterns: Iterable[str] = (".",)) -> list[Entry]:
        """The files that differ and match a pattern. Patterns are globs from the top."""
        inside = (each for each in patterns if each.partition("/")[0] not in ("", ".."))
        specs = ["." if each == "." else f":(glob){each}" for each in inside]
        if not specs:
            return []
        options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
        fields = names_in(self.git("diff-tree", *options, old, new, "--", *specs))
        return [
            Entry(path, *facts.split()[1:4:2])
            for facts, path in zip(fields[::2], fields[1::2], strict=True)
        ]

    def patch(self, commit: str, *options: str, since: str | None = None) -> str:
        return self.ask("diff-tree", "-p", "--no-renames", *options, since or f"{commit}^", commit)

    def exact_patch(self, old: str, new: str) -> bytes:
        return self.git("diff-tree", "-p", "--no-renames", "--binary", old, new)

    def tree_of(self, commit: str) -> str:
        return self.ask("rev-parse", f"{commit}^{{tree}}")

    def text(self, commit: str, path: str) -> str:
        """Empty if the commit has no such file."""
        with suppress(GitError):
            return self.ask("cat-file", "blob", f"{commit}:{path}")
        return ""

    def store(self, content: bytes) -> str:
        return self.ask("hash-object", "-w", "--stdin", stdin=content)

    def edited(self, tree: str, entries: Iterable[Entry]) -> str:
        """The tree with these files replaced, added or removed."""
        lines = "".join(f"{entry.mode} {entry.blob}\t{entry.path}\0" for entry in entries)
        with self._index_of(tree) as env:
            self.ask("update-index", "-z", "--index-info", stdin=os.fsencode(lines), env=env)
            return self.ask("write-tree", env=env)

    def cherry_pick(self, commit: str, onto: str) -> str | None:
        """The commit's own change, made on another commit. None where the two conflict."""
        with self._index_of(onto) as env, suppress(GitError):
            patch = self.exact_patch(f"{commit}^", commit)
            self.ask("apply", "--cached", "--3way", "--whitespace=nowarn", stdin=patch, env=env)
            message = self.ask("cat-file", "commit", commit).partition("\n\n")[2] + "\n"
            return self.commit(self.ask("write-tree", env=env), message, onto)
        return None

    def commit(self, tree: str, message: str, parent: str | None = None) -> str:
        parents = ("-p", parent) if parent else ()
        return self.ask("commit-tree", "--no-gpg-sign", *parents, tree, stdin=message.encode())

    def has(self, commit: str) -> bool:
        return not self.ask("cat-file", "--batch-check", stdin=commit.encode()).endswith("missing")

    def has_uncommitted(self) -> bool:
        return bool(self.ask("status", "--porcelain"))

    def contains(self, commit: str, ancestor: str) -> bool:
        return not self.ask("rev-list", "-1", ancestor, f"^{commit}")

    def branch_tip(self, branch: str) -> str:
        """Empty if there is no such branch."""
        ref = f"refs/heads/{branch}"
        found = self.ask("for-each-ref", "--format=%(refname) %(objectname)", ref).split()
        return found[1] if found[:1] == [ref] else ""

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
        if not self._is_ours(branch, tip, commit):
            branch, tip = self.free_branch(branch), ""
        self.ask("update-ref", "-m", "convergence loop", f"refs/heads/{branch}", commit, tip)
        return branch

    def withdraw(self, branch: str, commit: str) -> None:
        """Delete a branch that has nothing beyond this commit, unless someone is on it."""
        if self._is_ours(branch, tip := self.branch_tip(branch), commit):
            self.ask("update-ref", "-d", f"refs/heads/{branch}", tip)

    def _is_ours(self, branch: str, tip: str, commit: str) -> bool:
        checkouts = self.ask("worktree", "list", "--porcelain").split("\n")
        in_use = f"branch refs/heads/{branch}" in checkouts
        return bool(tip) and not in_use and self.contains(commit, tip)

    @contextmanager
    def _index_of(self, tree: str) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
            self.ask("read-tree", tree, env=env)
            yield env
