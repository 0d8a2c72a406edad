"""Where settings are read from. A file that was meant as settings is used or refused."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.yaml_files import read_yaml

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SETTINGS_FILE = "convergence.yaml"
_TABLE = "[tool.convergence] in pyproject.toml"
_NEAR_NAME = re.compile(r"\.?(pytest[-_])?convergence\.(ya?ml|toml|ini|cfg)", re.IGNORECASE)
_NEAR_SECTION = re.compile(
    r"^\s*\[(tool[.:])?(pytest[-_.:])?convergence[].]", re.IGNORECASE | re.MULTILINE
)
# One of these makes a folder pytest's root.
ROOT_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")


def project_values(root: Path) -> tuple[str, Any]:
    """Where the project's settings stand, and what they say."""
    places = list(_places(root))
    for place in places:
        if place not in (SETTINGS_FILE, _TABLE):
            raise InputError(
                f"{place} is not read. Settings stand in {SETTINGS_FILE} or under {_TABLE}."
            )
    if len(places) > 1:
        raise InputError(f"Settings stand both in {SETTINGS_FILE} and under {_TABLE}. Keep one.")
    if SETTINGS_FILE in places:
        return SETTINGS_FILE, read_yaml(root / SETTINGS_FILE) or {}
    pyproject = root / "pyproject.toml"
    document = read_toml(pyproject) if pyproject.is_file() else {}
    return _TABLE, document.get("tool", {}).get("convergence", {})


def refuse_unread_settings(root: Path, evals: Path, started_in: Path) -> None:
    """Settings between the evals and the project's top, when pytest's root is elsewhere."""
    has_own = any(_places(root))
    above = [evals, *evals.parents]
    in_git = next((folder for folder in above if (folder / ".git").exists()), None)
    top = in_git or next(
        (f for f in above if root.is_relative_to(f) and started_in.is_relative_to(f)), evals
    )
    for folder in above[: above.index(top) + 1]:
        # A project within a larger one has settings of its own.
        if folder == root or (has_own and folder in root.parents):
            continue
        for place in _places(folder):
            raise InputError(
                f"{place} in {folder} is not read, since pytest's root is {root}. Move the "
                f"settings there, or run with --rootdir {folder}. If they are another project's, "
                f"put an empty {SETTINGS_FILE} in the root."
            )


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read as TOML: {error}") from None


def _places(folder: Path) -> Iterator[str]:
    """Whatever in this folder looks like our settings."""
    with suppress(OSError):
        for file in sorted(folder.iterdir()):
            if _NEAR_NAME.fullmatch(file.name):
                yield file.name
            elif file.name in ROOT_FILES:
                text = file.read_text("utf-8-sig", errors="replace")
                sections = {found[0].strip()[:-1] + "]" for found in _NEAR_SECTION.finditer(text)}
                yield from (f"{section} in {file.name}" for section in sorted(sections))
