"""A Python environment of the commit's own, for where its dependencies differ."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import Distribution, distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pytest_convergence.commits.cache import remove
from pytest_convergence.errors import InputError

_PRINT_TAG = "import sys; print(sys.implementation.cache_tag)"


class InstallError(InputError):
    """Its text is what the command printed."""


class Environment:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._scripts = folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = str(self._scripts / "python")

    @property
    def search_path(self) -> list[str]:
        found = (*self._folder.glob("lib/*/site-packages"), *self._folder.glob("Lib/site-packages"))
        return list(map(str, found))

    def activated(self, variables: Mapping[str, str]) -> dict[str, str]:
        """With these, pip, uv and Poetry all install here, and never into the user's own."""
        kept = {name: variables[name] for name in variables.keys() - {"UV_SYSTEM_PYTHON"}}
        return kept | {
            "PATH": os.pathsep.join([str(self._scripts), variables.get("PATH", os.defpath)]),
            "VIRTUAL_ENV": str(self._folder),
            "UV_PROJECT_ENVIRONMENT": str(self._folder),
            "PIP_PYTHON": self.python,
        }

    def build(self, install: str, cwd: Path, variables: Mapping[str, str]) -> None:
        remove(self._folder)
        _run([sys.executable, "-m", "venv", str(self._folder)], self._folder.parent, variables)
        bash = shutil.which("bash") if os.name != "nt" else None
        command = [bash, "-eo", "pipefail", "-c", install] if bash else install
        _run(command, cwd, self.activated(variables))
        # uv may have made it anew for another Python, which cannot borrow this one's packages.
        tag = _run([self.python, "-c", _PRINT_TAG], cwd, variables).split()[-1]
        if tag != sys.implementation.cache_tag:
            needs = [
                need for need in requires("pytest-convergence") or () if "extra ==" not in need
            ]
            _run([self.python, "-m", "ensurepip"], cwd, variables)
            _run([self.python, "-m", "pip", "install", *needs], cwd, self.activated(variables))


def _run(command: str | list[str], cwd: Path, variables: Mapping[str, str]) -> str:
    done = subprocess.run(
        command,
        shell=isinstance(command, str),
        cwd=cwd,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        raise InstallError(f"{output}(exit code {done.returncode})")
    return output


def pytest_packages() -> dict[str, list[str]]:
    """pytest, its plugins and what they need, which `install` may well leave out.

    For each package, its folder of metadata and the modules beside it.
    """
    installed: dict[str, Distribution] = {}
    for each in distributions():
        installed.setdefault(canonicalize_name(each.name or ""), each)
    wanted = [name for name in installed if name.startswith("pytest")]
    tools, seen = {}, set(wanted)
    for package in (installed[name] for name in wanted if name in installed):
        for need in map(Requirement, package.requires or ()):
            name = canonicalize_name(need.name)
            if name not in seen and (not need.marker or need.marker.evaluate({"extra": ""})):
                seen.add(name)
                wanted.append(name)
        entries = {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}
        for metadata in (entry for entry in entries if entry.endswith(".dist-info")):
            modules = sorted({entry.partition(".")[0] for entry in entries - {metadata}})
            tools[str(package.locate_file(metadata))] = modules
    return tools
