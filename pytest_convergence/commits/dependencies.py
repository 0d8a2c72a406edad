"""Whether a commit can run in the working tree's Python environment."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec

from pytest_convergence.commits.changes import Changes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_DEPENDENCY_FILE = re.compile(
    r"""(^|/)(
        [^/]*(requirements|constraints)[^/]*\.(txt|in|lock) | requirements/.*\.(txt|in)
        | (uv|poetry|pdm|pixi|Pipfile|yarn|bun|Cargo)\.lock | pylock[^/]*\.toml | Pipfile
        | pyproject\.toml | setup\.(py|cfg) | (environment|conda-lock)\.ya?ml | \.python-version
        | package-lock\.json | pnpm-lock\.yaml
    )$""",
    re.VERBOSE,
)
# A prompt may well be called requirements_agent.txt, or constraints.txt.
_NOT_FOR_THE_RUN = re.compile(r"(^|/)(docs?|prompts?|templates?)/")
_DEPENDENCY_TABLES = (
    *(f"project.{key}" for key in ("dependencies", "optional-dependencies", "requires-python")),
    *(f"tool.poetry.{key}" for key in ("dependencies", "dev-dependencies", "group", "source")),
    *("dependency-groups", "tool.uv", "tool.pdm.dev-dependencies", "tool.pixi"),
)
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".proto")
BUILT = (".so", ".pyd", ".dylib", ".dll", "_pb2.py", "_pb2_grpc.py")


class _Origin(msgspec.Struct):
    """An installed package's direct_url.json."""

    url: str = ""
    dir_info: dict[str, Any] | None = None


def changed_dependencies(changes: Changes, root: Path, search_path: Iterable[str]) -> list[str]:
    """The files that say what is installed, of this project and of those that it imports."""
    imported = [Path(entry).resolve() for entry in search_path]

    def bears_on_project(name: str) -> bool:
        folder = (changes.top / name).parent
        home = folder.parent if folder.name == "requirements" else folder
        return home.is_relative_to(root) or any(p.is_relative_to(home) for p in (root, *imported))

    return sorted(
        name
        for name in changes.changed
        if _DEPENDENCY_FILE.search(name) and not _NOT_FOR_THE_RUN.search(name)
        if bears_on_project(name) and _differs(changes, name)
    )


def stale_copies(changes: Changes, search_path: Iterable[str]) -> Iterator[Path]:
    """Files outside git's care that hold the working tree's changed code: built or installed."""
    if any(name.endswith(_COMPILED) for name in changes.changed):
        yield from (changes.top / name for name in changes.ignored if name.endswith(BUILT))
    for package in distributions(path=list(search_path)):
        origin = msgspec.json.decode(package.read_text("direct_url.json") or "{}", type=_Origin)
        if origin.dir_info is None or origin.dir_info.get("editable"):
            continue
        source = Path(url2pathname(urlsplit(origin.url).path)).resolve()
        if source.is_relative_to(changes.top) and any(
            (changes.top / name).is_relative_to(source) for name in changes.changed
        ):
            files = (file for file in package.files or () if ".dist-info" not in file.parts[0])
            yield from (Path(str(file.locate())).resolve() for file in files)


def _differs(changes: Changes, name: str) -> bool:
    """Some of these files also hold settings, comments or the project's own version."""
    file = changes.top / name
    read = {"pyproject.toml": _tables, "setup.cfg": _options, "uv.lock": _locked}.get(file.name)
    if not (read := _requirements if file.suffix in (".txt", ".in") else read):
        return True
    try:
        return read(changes.old_content(name)) != read(file.read_bytes() if file.is_file() else b"")
    except ValueError:
        return True


def _locked(content: bytes) -> list[Any]:
    document = tomllib.loads(content.decode())
    for package in document.get("package", ()):
        if {"editable", "virtual"} & package.get("source", {}).keys():
            package.pop("version", None)
    return [document]


def _tables(content: bytes) -> list[Any]:
    document, found = tomllib.loads(content.decode("utf-8-sig")), []
    for path in _DEPENDENCY_TABLES:
        value: Any = document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        found.append(value or None)
    return found


def _requirements(content: bytes) -> list[Any]:
    lines = re.sub(rb"(?m)(^|[ \t])#.*", b"", content).splitlines()
    return sorted(filter(None, map(bytes.strip, lines)))


def _options(content: bytes) -> list[Any]:
    sections = re.split(rb"^\[", content, flags=re.MULTILINE)
    return [section.split() for section in sections if section.startswith(b"options")]
