"""The commands that install a user's project, with what its tests need, in a fresh environment."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_convergence.model.settings_files import read_toml

_FOR_TESTS = re.compile(r"dev(elop(ment)?)?|test(s|ing)?|evals?", re.IGNORECASE)


def install_command(root: Path, top: Path) -> str:
    document = _pyproject(root)
    poetry = document.get("tool", {}).get("poetry")
    extras = _for_tests(document.get("project", {}).get("optional-dependencies", ()))
    groups = _for_tests(document.get("dependency-groups", ()))
    # A member of a uv workspace has its lock file further up.
    if _nearest(root, top, "uv.lock") and (document or (root / "uv.lock").is_file()):
        options = _each("--extra", extras) + _each("--group", groups)
        return f"pip install uv && uv sync --inexact{options}"
    if poetry is not None or (root / "poetry.lock").is_file():
        poetry = poetry or {}
        extras += _for_tests(poetry.get("extras", ()))
        optional = (
            name for name, group in poetry.get("group", {}).items() if group.get("optional")
        )
        options = _each("--extras", extras) + _each("--with", _for_tests(optional))
        # Poetry stays apart from the project, whose lock file would change Poetry's own packages.
        return f"pip install pipx && pipx run poetry install{options}"
    commands = [f"pip install{_each('-r', files)}"] if (files := _requirements(root)) else []
    built = "build-system" in document or "setuptools" in document.get("tool", {})
    if "project" in document and not (
        built or (root / "src").is_dir() or (root / "setup.py").exists()
    ):
        # An application. pip installs dependencies only with a package, and this would not build.
        commands.append(
            f"pip install uv && uv pip install -r pyproject.toml{_each('--extra', extras)}"
        )
    elif is_package(root):
        wanted = f".[{','.join(extras)}]" if extras else "."
        commands.append(f"pip install -e {shlex.quote(wanted)}")
    if groups:
        commands.append(f"pip install 'pip>=25.1' && pip install{_each('--group', groups)}")
    return " && ".join(commands)


def python_version(root: Path, top: Path) -> str:
    pinned = _nearest(root, top, ".python-version")
    found = pinned and re.search(r"\b3\.[1-9]\d\b", pinned.read_text("utf-8", errors="replace"))
    return found[0] if found else f"{sys.version_info.major}.{sys.version_info.minor}"


def is_package(root: Path) -> bool:
    return (
        bool({"project", "build-system"} & _pyproject(root).keys()) or (root / "setup.py").is_file()
    )


def _pyproject(root: Path) -> dict[str, Any]:
    file = root / "pyproject.toml"
    return read_toml(file) if file.is_file() else {}


def _requirements(root: Path) -> list[str]:
    files = sorted([*root.glob("*requirements*.txt"), *root.glob("requirements/*.txt")])
    kinds = {file: re.sub(r"[-_.]?requirements[-_.]?", "", file.stem) for file in files}
    return [
        file.relative_to(root).as_posix()
        for file, kind in kinds.items()
        if kind in ("", "base") or _FOR_TESTS.fullmatch(kind)
    ]


def _nearest(root: Path, top: Path, name: str) -> Path | None:
    folders = (folder for folder in (root, *root.parents) if folder.is_relative_to(top))
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _for_tests(names: Iterable[str]) -> list[str]:
    return [name for name in names if _FOR_TESTS.fullmatch(name)]


def _each(option: str, values: Iterable[str]) -> str:
    return "".join(f" {option} {shlex.quote(value)}" for value in values)
