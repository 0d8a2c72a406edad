"""For a project without git, the loop keeps a repository of its own in the results folder."""

from __future__ import annotations

import os
from pathlib import Path

from pytest_convergence.commits.git import git, names_in
from pytest_convergence.errors import InputError
from pytest_convergence.loop.versions.repository import Repository
from pytest_convergence.loop.versions.trees import LITTER

MAX_FILES = 50_000
MAX_BYTES = 500_000_000
# What a project with git would have ignored. Keys must not reach a worker's tree.
_LEFT_OUT = (*LITTER, ".env", ".env.*", "node_modules/", ".*_cache/", ".tox/", ".hg/", ".svn/")
# With no date or author of its own, a snapshot of the same files is the same commit.
_ANONYMOUS = {
    f"GIT_{who}_{field}": value
    for who in ("AUTHOR", "COMMITTER")
    for field, value in (
        ("NAME", "snapshot"),
        ("EMAIL", "loop@convergence.invalid"),
        ("DATE", "@0 +0000"),
    )
}


def snapshot(root: Path, git_dir: Path, out: Path) -> Repository:
    """A repository whose HEAD holds the project's files as they now are."""
    env = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(root), **_ANONYMOUS}

    def run(*arguments: str, stdin: bytes = b"") -> bytes:
        return git(*arguments, cwd=root, stdin=stdin, env=env)

    run("init", "-q", "--template=")
    run("read-tree", "--empty")
    folders = [out, *(marker.parent for marker in root.glob("*/pyvenv.cfg"))]
    patterns = [*_LEFT_OUT, *(f"/{os.path.relpath(folder, root)}/" for folder in folders)]
    options = ("-z", "--others", "--exclude-standard", *(f"--exclude={p}" for p in patterns))
    names = [name for name in names_in(run("ls-files", *options)) if not name.endswith("/")]
    if len(names) > MAX_FILES or sum((root / name).lstat().st_size for name in names) > MAX_BYTES:
        raise InputError(
            f"The loop copies the project, and {root} holds over {MAX_FILES:,} files or "
            f"{MAX_BYTES:,} bytes. List the data in a .gitignore file, and pass its path through "
            "the environment."
        )
    run(
        "update-index",
        "--add",
        "-z",
        "--stdin",
        stdin=os.fsencode("".join(f"{n}\0" for n in names)),
    )
    tree = run("write-tree").decode().strip()
    commit = run("commit-tree", "--no-gpg-sign", tree, stdin=b"The project\n").decode().strip()
    run("update-ref", "--create-reflog", "HEAD", commit)
    return Repository(root, git_dir)
