"""Working trees outside the user's checkout.

A tree that `git worktree` makes shares the whole history, so `git log -p` in it would show the
held-out tasks. Each of these has a repository of its own, which the loop writes and never reads:
what a command changed is found with the user's repository and an index that is kept out of reach.
"""

from __future__ import annotations

import os
import shutil
import stat
import sys
from pathlib import Path

from pytest_convergence.commits.git import GitError, git, names_in, plain_environment
from pytest_convergence.loop.versions.repository import Repository

# What running Python or a coding agent leaves behind is no part of a change.
LITTER = ("__pycache__/", "*.pyc", ".pytest_cache/", ".coverage", ".DS_Store", ".aider*")


class Tree:
    def __init__(self, repository: Repository, home: Path, index: Path) -> None:
        self.repository = repository
        self.home = home  # holds the tree, and the files that a command is given beside it
        self.top = home / "tree"
        self.cwd = self.top / repository.prefix
        self._index = index
        self._packed: str | None = None

    def check_out(self, commit: str, *, with_history: bool = False) -> None:
        """Make the tree exactly this commit. Only files that differ are written."""
        own = self.top / ".git"
        try:
            self._reset(commit, anew=self.top.is_symlink() or not self.top.is_dir())
        except GitError:  # a command left something that git cannot write over
            self._reset(commit, anew=True)
        self.cwd.mkdir(parents=True, exist_ok=True)

        git("init", "-q", "--template=", f"--object-format={self.repository.hash}", cwd=self.top)
        if with_history:
            (own / "objects/info/alternates").write_bytes(os.fsencode(self.repository.objects))
            # Without this, git would look for the parents that a shallow clone lacks.
            if (shallow := self.repository.objects.with_name("shallow")).is_file():
                shutil.copyfile(shallow, own / "shallow")
        else:
            self._copy_objects(commit, own / "objects" / "pack")
        git("update-ref", "HEAD", commit, cwd=self.top)
        shutil.copy2(self._index, own / "index")

    def touched(self) -> list[str]:
        """Files that are new, changed or gone. Those that git ignores do not count."""
        options = ("-z", "--modified", "--others", "--exclude-standard")
        listing = self._git("ls-files", *options, *(f"--exclude={each}" for each in LITTER))
        return sorted(set(names_in(listing)))

    def snapshot(self, paths: list[str]) -> str:
        """Store these files as they now are, and return the whole tree's id."""
        listing = os.fsencode("".join(f"{path}\0" for path in paths))
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        self._git("update-index", *options, stdin=listing)
        return self._git("write-tree").decode().strip()

    def environment(self) -> dict[str, str]:
        """Python looks in this tree first, even where the project is installed as editable."""
        checkout = self.repository.top.resolve()
        env = plain_environment()
        inherited = [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
        known = [Path(entry).resolve() for entry in sys.path if os.path.isabs(entry)]  # noqa: PTH117
        ours = [self.top / p.relative_to(checkout) for p in known if p.is_relative_to(checkout)]
        ours += [self.cwd / "src", self.cwd]
        first = dict.fromkeys(str(path) for path in ours if path.is_dir())
        env.pop("OLDPWD", None)
        return env | {"PWD": str(self.cwd), "PYTHONPATH": os.pathsep.join([*first, *inherited])}

    def _copy_objects(self, commit: str, packs: Path) -> None:
        """The first commit is packed once, and later ones add only what they have besides."""
        store = self._index.with_suffix(".packs")
        wanted = f"{commit}\n" + (f"^{self._packed}^{{tree}}\n" if self._packed else "")
        options = ("--revs", "--no-sparse", "-q", "--window=0", "--stdout")
        pack = self._git("pack-objects", *options, stdin=wanted.encode())
        git("index-pack", "--stdin", cwd=self.top, stdin=pack)
        source, target = (store, packs) if self._packed else (packs, store)
        shutil.copytree(source, target, dirs_exist_ok=True)
        self._packed = self._packed or commit

    def _reset(self, commit: str, *, anew: bool) -> None:
        remove(self.top if anew else self.top / ".git")
        self.top.mkdir(parents=True, exist_ok=True)
        self._git("read-tree", "--reset", "-u", commit)
        self._git("clean", "-ffdxq")

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        env = {
            "GIT_DIR": str(self.repository.git_dir),
            "GIT_WORK_TREE": str(self.top),
            "GIT_INDEX_FILE": str(self._index),
        }
        return self.repository.git(*arguments, cwd=self.top, stdin=stdin, env=env)


def remove(path: Path) -> None:
    """Delete whatever is there, read-only folders included, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, inner, _ in os.walk(path):
            for name in (".", *inner):
                if not Path(folder, name).is_symlink():
                    Path(folder, name).chmod(stat.S_IRWXU)
        shutil.rmtree(path)
