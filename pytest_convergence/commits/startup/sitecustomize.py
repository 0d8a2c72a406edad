"""The guard, inside a guarded process. That may be any Python, so this needs nothing installed."""

from __future__ import annotations

import json
import os
import sys
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

VARIABLE, RULES = "CONVERGENCE_GUARD", "rules.json"
_CHANGES_THE_FOLDER = ("os.mkdir", "os.remove", "os.rename", "os.rmdir")
_CHANGES = {*_CHANGES_THE_FOLDER, "shutil.rmtree", "sqlite3.connect"}  # Python's audit events
_real = lru_cache(maxsize=4096)(os.path.realpath)


class PathMap:
    """Turns a working tree's files and folders into the checkout's."""

    def __init__(self, rules: dict[str, Any]) -> None:
        self._checkout, self.plugin = rules["checkout"], rules["plugin"]
        self._copies = set(rules["copies"])
        self._trees = {top: set(names) for top, names in rules["trees"].items()}
        self._folders = {top: _folders_of(names) for top, names in self._trees.items()}

    def moved(self, path: str) -> str:
        name = self._name(path, self._trees)
        name = self._name(path, self._folders) if name is None else name
        return path if name is None else str(Path(self._checkout, name))

    def is_forbidden(self, path: str) -> bool:
        is_copy = self._copies and _real(path) in self._copies and not self._is_plugin(path)
        return bool(is_copy) or self._name(path, self._trees) is not None

    def _name(self, path: str, among: dict[str, set[str]]) -> str | None:
        if not os.path.isabs(path) or self._is_plugin(path):  # noqa: PTH117 - this is a hot path
            return None
        real = _real(path) + os.sep
        for top, names in among.items():
            if real.startswith(top + os.sep):
                name: str = real[len(top) + 1 : -1].replace(os.sep, "/")
                if name in names:
                    return name
        return None

    def _is_plugin(self, path: str) -> bool:
        return bool(_real(path).startswith(self.plugin + os.sep))


def _folders_of(names: set[str]) -> set[str]:
    folders: set[str] = set()
    while names:
        names = {name.rpartition("/")[0] for name in names} - folders
        folders |= names
    return folders


class _Redirect:
    """An import that the other finders would serve from a working tree gets the checkout's file."""

    def __init__(self, paths: PathMap) -> None:
        self._paths = paths

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "pytest_convergence":  # both ends of a channel must be one version
            return spec_from_file_location(name, Path(self._paths.plugin, "__init__.py"))
        finders = (f for f in sys.meta_path[sys.meta_path.index(self) + 1 :])
        specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and (moved := self._paths.moved(spec.origin)) != spec.origin:
            if not Path(moved).exists():
                raise ModuleNotFoundError(f"No module named {name!r} in this commit", name=name)
            return spec_from_file_location(name, moved)
        if spec and spec.origin is None and spec.submodule_search_locations:  # a namespace
            folders = list(spec.submodule_search_locations)
            if (moved_folders := list(map(self._paths.moved, folders))) != folders:
                spec.submodule_search_locations = moved_folders
        return spec


class _Lender:
    """Serves pytest and its plugins from the parent's environment, where this one lacks them."""

    def __init__(self, packages: dict[str, list[str]]) -> None:
        self._packages = packages
        self._homes = {m: str(Path(p).parent) for p, modules in packages.items() for m in modules}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._homes[name]]) if name in self._homes else None

    def find_distributions(self, context: Any = None) -> list[Any]:
        from importlib.metadata import Distribution

        wanted = (getattr(context, "name", None) or "").lower().replace("-", "_")
        found = [Path(path) for path in self._packages]
        return [Distribution.at(p) for p in found if wanted in ("", p.name.lower().split("-")[0])]


def unshare(path: Path, checkout: Path, top: Path) -> None:
    """Replace each link into the working tree on the way to `path`, so that it can be changed.

    A file becomes a copy, and a folder becomes a folder of links.
    """
    import shutil

    for link in [*reversed(path.parents), path]:
        source = top / os.path.relpath(link, checkout)
        if link.is_symlink() and link.readlink() == source and source.exists():
            own = link.with_name(f".{os.urandom(8).hex()}")
            if source.is_dir():
                own.mkdir()
                for child in source.iterdir():
                    (own / child.name).symlink_to(child)
                link.unlink()
            else:
                shutil.copy2(source, own)
            own.replace(link)


def _copy_on_write(event: str, arguments: Any, folder: Path, rules: dict[str, Any]) -> None:
    """What the control writes must not reach the user's files, or the other side."""
    checkout = Path(rules["checkout"])
    for name in arguments[: 2 if event == "os.rename" else 1]:
        if not isinstance(name, (str, bytes, os.PathLike)) or os.name == "nt":
            continue
        path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100
        path = path.parent if event in _CHANGES_THE_FOLDER else path
        if checkout in path.parents and checkout not in path.resolve().parents:
            import fcntl

            with (folder / RULES).open() as lock:  # other workers may write there too
                fcntl.flock(lock, fcntl.LOCK_EX)
                for top in rules["trees"]:
                    unshare(path, checkout, Path(top))


def _guard(folder: Path) -> None:
    rules = json.loads((folder / RULES).read_bytes())
    paths = PathMap(rules)
    sys.path[:] = map(paths.moved, sys.path)
    sys.meta_path.insert(0, _Redirect(paths))
    is_alike = rules["lent_for"] == sys.implementation.cache_tag
    lent = rules["lent"].items()
    sys.meta_path.append(_Lender({p: m for p, m in lent if is_alike or "convergence-" in p}))

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            _copy_on_write(event, arguments, folder, rules)
        if event == "open":
            name = arguments[0]
        elif event == "exec":  # a module that loads from __pycache__ never has its source opened
            name = getattr(arguments[0], "co_filename", None)
        elif event == "import":  # a compiled module
            name = arguments[1]
        else:
            return
        if isinstance(name, (str, bytes, os.PathLike)):
            path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
            if paths.is_forbidden(path):
                (folder / "touched").write_bytes(os.fsencode(_real(path)))
                raise PermissionError(f"{path} is the working tree's, and this is another commit")

    sys.addaudithook(refuse)


def _run_shadowed_module() -> None:
    """The system or the project may have a module of this name too."""
    here = _real(str(Path(__file__).parent))
    spec = PathFinder.find_spec("sitecustomize", [p for p in sys.path if _real(p) != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    if Path(os.environ.get(VARIABLE, os.devnull), RULES).is_file():
        _guard(Path(os.environ[VARIABLE]))
    _run_shadowed_module()
