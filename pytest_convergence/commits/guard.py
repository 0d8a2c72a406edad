"""Make Python processes run a checkout's code, and keep them out of a working tree."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import pytest_convergence
from pytest_convergence.commits.startup.sitecustomize import RULES, VARIABLE, PathMap

_STAYS = re.compile(r"CONVERGENCE_|(HOME|USERPROFILE)$")
_SEARCH_PATHS = ("PATH", "PYTHONPATH")


class Guard:
    """Catches accidents, such as an editable install or an absolute path. It is no sandbox.

    `trees` gives the files of each working tree, and `copies` other files that hold its code.
    `lent` are packages of this environment for the process to use where its own lacks them.
    """

    def __init__(
        self,
        folder: Path,
        checkout: Path,
        trees: Mapping[Path, Collection[str]],
        *,
        copies: Iterable[Path] = (),
        lent: Mapping[str, list[str]] = {},
    ) -> None:
        self._folder = folder
        files = {str(top): list(names) for top, names in trees.items()}
        if outer := os.environ.get(VARIABLE):  # a guarded process passes its own rules on
            files = json.loads(Path(outer, RULES).read_bytes())["trees"] | files
        rules = {
            "checkout": str(checkout),
            "trees": files,
            "copies": list(map(str, copies)),
            "plugin": str(Path(pytest_convergence.__file__).resolve().parent),
            "lent": lent,
            "lent_for": sys.implementation.cache_tag,
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / RULES).write_text(json.dumps(rules))
        self.moved = PathMap(rules).moved
        self.forget()

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The environment for a guarded process, which its own children inherit."""
        paths = {name: variables.get(name, "").split(os.pathsep) for name in _SEARCH_PATHS}
        paths["PYTHONPATH"].insert(0, str(Path(__file__).with_name("startup")))
        joined = {
            name: os.pathsep.join(dict.fromkeys(map(self.moved, filter(None, entries))))
            for name, entries in paths.items()
        }
        moved = {k: v if _STAYS.match(k) else self.moved(v) for k, v in variables.items()}
        return {**moved, **joined, VARIABLE: str(self._folder)}

    def touched(self) -> str | None:
        """A file that a guarded process reached for. It may have swallowed the error."""
        file = self._folder / "touched"
        return os.fsdecode(file.read_bytes()) if file.exists() else None

    def forget(self) -> None:
        (self._folder / "touched").unlink(missing_ok=True)
