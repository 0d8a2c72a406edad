"""Working trees outside the user's checkout, and the snapshot of a project without git.

A tree that `git worktree` makes shares the whole history, so `git log -p` in it would show the
held-out tasks. Each of these has a repository of its own, which the loop writes and never reads:
what a command changed is found with the user's repository and an index that is kept out of reach.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from pytest_convergence.commits.cache import remove
from pytest_convergence.commits.git import GitError, git, names_in, plain_environment
from pytest_convergence.errors import InputError
from pytest_convergence.loop.versions.repository import Repository, signature

MAX_SNAPSHOT_FILES = 50_000
MAX_SNAPSHOT_BYTES = 500_000_000
# What running Python or a coding agent leaves behind is no part of a change.
_LITTER = ("__pycache__/", "*.pyc", ".pytest_cache/", ".coverage", ".DS_Store", ".aider*")
# What a project with git would have ignored. Keys must not reach a worker's tree.
_IGNORED = (".env", ".env.*", "node_modules/", ".*_cache/", ".tox/", ".hg/", ".svn/")
_SHA256_CONFIG = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


class Tree:
    def __init__(self, repository: Repository, top: Path, index: Path) -> None:
        self._repository, self._index = repository, index
        self.top, self.cwd = top, top / repository.prefix
        self._first_packed: str | None = None

    def check_out(self, commit: str, *, with_history: bool) -> None:
        """Make the tree exactly this commit. Only files that differ are written."""
        try:
            self._reset(commit, anew=self.top.is_symlink() or not self.top.is_dir())
        except GitError:  # a command left something that git cannot write over
            self._reset(commit, anew=True)
        self.cwd.mkdir(parents=True, exist_ok=True)

        own, common = self.top / ".git", self._repository.common
        for folder in ("objects/info", "objects/pack", "refs/heads"):
            (own / folder).mkdir(parents=True)
        (own / "HEAD").write_text("ref: refs/heads/main\n")
        (own / "refs/heads/main").write_text(f"{commit}\n")
        (own / "config").write_text(_SHA256_CONFIG if self._repository.hash == "sha256" else "")
        (own / "objects/info/alternates").write_bytes(os.fsencode(common / "objects"))
        shutil.copy2(self._index, own / "index")
        if not with_history:
            self._copy_objects(commit, own / "objects/pack")
            (own / "objects/info/alternates").unlink()
        elif (common / "shallow").is_file():  # or git would look for the parents that it lacks
            shutil.copyfile(common / "shallow", own / "shallow")

    def touched(self, ignored: Collection[str] = ()) -> list[str]:
        """Files that are new, changed or gone. Those that git ignores do not count."""
        excluded = (f"--exclude={each}" for each in (*_LITTER, *ignored))
        options = ("-z", "--modified", "--others", "--exclude-standard", *excluded)
        return sorted(set(names_in(self._git("ls-files", *options))))

    def size(self, paths: Collection[str]) -> int:
        files = (self.top / path for path in paths)
        return sum(file.lstat().st_size for file in files if os.path.lexists(file))

    def store(self, paths: Collection[str]) -> str:
        """Store these files as they now are, and return the whole tree's id."""
        listing = os.fsencode("".join(f"{path}\0" for path in paths))
        self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=listing)
        return self._git("write-tree").decode().strip()

    def environment(self) -> dict[str, str]:
        """Python looks in this tree first, even where the project is installed as editable."""
        checkout = self._repository.top.resolve()
        env = plain_environment()
        inherited = [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
        known = [Path(os.path.realpath(entry)) for entry in sys.path if entry.startswith("/")]
        ours = [self.top / p.relative_to(checkout) for p in known if p.is_relative_to(checkout)]
        ours += [self.cwd / "src", self.cwd]
        first = dict.fromkeys(str(path) for path in ours if path.is_dir())
        env.pop("OLDPWD", None)
        return env | {"PWD": str(self.cwd), "PYTHONPATH": os.pathsep.join([*first, *inherited])}

    def _copy_objects(self, commit: str, target: Path) -> None:
        """Each commit is packed once, with only the objects that the first one lacks."""
        first = self._first_packed = self._first_packed or commit
        packs = self._index.with_name("packs")
        if not (packs / commit).exists():
            (packs / commit).mkdir(parents=True)
            wanted = f"{commit}\n" if commit == first else f"{commit}\n^{first}^{{tree}}\n"
            options = ("--revs", "--no-sparse", "-q", "--window=0", str(packs / commit / "pack"))
            git("pack-objects", *options, cwd=self.top, stdin=wanted.encode())
        for each in {first, commit}:
            shutil.copytree(packs / each, target, dirs_exist_ok=True)

    def _reset(self, commit: str, *, anew: bool) -> None:
        remove(self.top if anew else self.top / ".git")
        self.top.mkdir(parents=True, exist_ok=True)
        self._git("read-tree", "--reset", "-u", commit)
        if not anew:
            self._git("clean", "-ffdxq")

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        env = {
            "GIT_DIR": str(self._repository.git_dir),
            "GIT_WORK_TREE": str(self.top),
            "GIT_INDEX_FILE": str(self._index),
        }
        return self._repository.git(*arguments, cwd=self.top, stdin=stdin, env=env)


def snapshot(root: Path, out: Path) -> Repository:
    """A repository in the results folder `out`, whose HEAD holds the project as it now is."""
    git_dir = out / "loop" / "project.git"
    places = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(root)}
    git("init", "-q", "--template=", cwd=root, env=places)
    remove(git_dir / "index")
    repository = Repository(root, "", git_dir)
    tree = Tree(repository, root, git_dir / "index")
    folders = [out, *(marker.parent for marker in root.glob("*/pyvenv.cfg"))]
    ignored = [*_IGNORED, *(f"/{os.path.relpath(folder, root)}/" for folder in folders)]
    names = [name for name in tree.touched(ignored) if not name.endswith("/")]
    if len(names) > MAX_SNAPSHOT_FILES or tree.size(names) > MAX_SNAPSHOT_BYTES:
        raise InputError(
            f"The loop copies the project, and {root} holds over {MAX_SNAPSHOT_FILES:,} files or "
            f"{MAX_SNAPSHOT_BYTES:,} bytes. List the data in a .gitignore file, and pass its path "
            "through the environment."
        )
    # With no date of its own, a snapshot of the same files is the same commit.
    undated = signature(NAME="snapshot", DATE="@0 +0000")
    repository.head = repository.commit(tree.store(names), "The project\n", env=undated)
    repository.ask("update-ref", "--create-reflog", "HEAD", repository.head)
    return repository
