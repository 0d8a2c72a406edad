"""A commit's files in a folder of ours. The user's repository is only read, and nothing fetched."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterable
from importlib.util import cache_from_source
from pathlib import Path

import msgspec

from pytest_convergence.commits.cache import WHOLE, remove
from pytest_convergence.commits.changes import Changes, Repository
from pytest_convergence.commits.git import git, names_in
from pytest_convergence.errors import InputError
from pytest_convergence.text import quoted

# Git LFS would download what it lacks, so its files are filled in afterwards.
_CONFIG = {
    **{f"filter.lfs.{step}": "" for step in ("process", "smudge", "clean")},
    "filter.lfs.required": "false",
    "core.splitIndex": "false",
    "submodule.recurse": "false",
}
_POINTER = re.compile(rb"version https://git-lfs\S+\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\n")


class _State(msgspec.Struct, frozen=True):
    """Saved once the checkout is whole, so that one which a kill cut short is made anew."""

    identity: list[str]
    built: list[str] = []  # by `install`


class Checkout:
    def __init__(self, folder: Path, changes: Changes) -> None:
        self._folder, self._changes = folder, changes
        self.path = folder / "tree" / changes.top.name

    def restore(self, recipe: str = "", build: Callable[[], None] | None = None) -> None:
        """Reset it to the commit. `build` runs unless an earlier run built the same `recipe`."""
        changes, marker = self._changes, self._folder / WHOLE
        identity = [recipe, self.path.name, *(each.prefix for each in changes.repositories)]
        state = _read_state(marker)
        marker.unlink(missing_ok=True)
        if state and (state.identity != identity or not (self.path / ".git" / "index").exists()):
            state = None
        if state is None:
            remove(self.path.parent)
        for repository in changes.repositories:
            self._check_out(repository, state.built if state else [])
        self._drop_bytecode(changes.changed)
        self._mend_symlinks()
        if state is None and build:
            # An installer may need `.npmrc`, but must not write through a link to the user's files.
            dotfiles = (name for name in changes.ignored if _is_dotfile(changes.top / name))
            self.take(name for name in dotfiles if name not in changes.in_commit)
            before = self._untracked()
            build()
            state = _State(identity, sorted(self._untracked() - before))
        marker.write_bytes(msgspec.json.encode(state or _State(identity)))

    def take(self, names: Iterable[str]) -> None:
        """Make these files as the working tree has them."""
        for name in sorted(names, key=lambda name: os.path.lexists(self._changes.top / name)):
            source, target = self._changes.top / name, self.path / name
            if not self.holds(target):
                continue
            remove(target)
            if source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
            self._drop_bytecode([name])

    def _drop_bytecode(self, names: Iterable[str]) -> None:
        """Python would reuse it for another version with the same size and modification second."""
        for source in (self.path / name for name in names if name.endswith(".py")):
            if self.holds(source):
                folder = Path(cache_from_source(source)).parent
                for compiled in folder.glob(f"{glob.escape(source.stem)}.*.pyc"):
                    compiled.unlink(missing_ok=True)

    def holds(self, path: Path) -> bool:
        """False for a path behind a symlink, where writing would change the user's own files."""
        return path.parent.resolve().is_relative_to(self.path)

    def _check_out(self, repository: Repository, built: list[str]) -> None:
        path, source = self.path / repository.prefix, repository.git_folder
        if (path / ".git").exists():
            prefix = repository.prefix
            kept = (name.removeprefix(prefix) for name in built if name.startswith(prefix))
            spared = ["-e__pycache__", *("-e/" + re.sub(r"([*?\[\\])", r"\\\1", n) for n in kept)]
        else:
            path.mkdir(parents=True, exist_ok=True)
            digests = ["--object-format=sha256"] if len(repository.commit) > 40 else []
            git("init", "--quiet", "--template=", *digests, cwd=path)
            spared = []
        # It is a repository of its own, for code that asks git where it is and at which commit.
        common = (source / _first_line(source / "commondir")).resolve()
        (path / ".git/objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
        (path / ".git/HEAD").write_text(f"{repository.commit}\n")
        (path / ".git/shallow").unlink(missing_ok=True)
        if (common / "shallow").exists():
            shutil.copyfile(common / "shallow", path / ".git/shallow")
        if spared:
            git("clean", "-ffdxq", *spared, cwd=path)
        # The user's repository does the work, so that its filters and line endings apply.
        places = {"DIR": source, "WORK_TREE": path, "INDEX_FILE": path / ".git/index"}
        env = {f"GIT_{name}": str(place) for name, place in places.items()}
        git("read-tree", "--reset", "-u", repository.commit, cwd=path, env=env, config=_CONFIG)
        for name in names_in(git("ls-files", "-z", ":(attr:filter=lfs)", cwd=path)):
            self._fill_in(repository.prefix + name, common / "lfs" / "objects", repository.commit)

    def _fill_in(self, name: str, objects: Path, commit: str) -> None:
        """Give a file of Git LFS its content, unless the working tree has only a pointer too."""
        target, theirs = self.path / name, self._changes.top / name
        if not (digest := _pointed_to(target)) or _pointed_to(theirs):
            return
        changed = name in self._changes.changed
        source = objects / digest[:2] / digest[2:4] / digest if changed else theirs
        if not source.is_file():
            raise InputError(
                f"Git LFS lacks {quoted(name)} as the control needs it. Run "
                f"`git lfs fetch origin {commit}`."
            )
        shutil.copyfile(source, target)

    def _mend_symlinks(self) -> None:
        """A symlink that leads out of the repository must lead to the same place from here."""
        top = self._changes.top
        for name in self._changes.symlinks:
            if (link := self.path / name).is_symlink():
                target = Path(os.path.normpath((top / name).parent / link.readlink()))
                if not target.is_relative_to(top):
                    link.unlink()
                    link.symlink_to(target)

    def _untracked(self) -> set[str]:
        return {
            each.prefix + name.removesuffix("/")
            for each in self._changes.repositories
            for name in names_in(git("ls-files", "-zo", "--directory", cwd=self.path / each.prefix))
        }


def _read_state(marker: Path) -> _State | None:
    try:
        return msgspec.json.decode(marker.read_bytes(), type=_State)
    except (OSError, msgspec.DecodeError):
        return None


def _is_dotfile(path: Path) -> bool:
    return path.name.startswith(".") and path.is_file()


def _first_line(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).partition("\n")[0] if path.exists() else ""


def _pointed_to(path: Path) -> str | None:
    is_small = path.is_file() and path.stat().st_size < 1024
    found = _POINTER.match(path.read_bytes()) if is_small else None
    return found[1].decode() if found else None
