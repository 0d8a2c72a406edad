"""What the files of a user's project say about how it is tested and set up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_convergence.cli.starter.installing import is_package
from pytest_convergence.commits.git import ask
from pytest_convergence.model.settings_files import ROOT_FILES
from pytest_convergence.project.listing import walked

_MARKER = re.compile(rb"\bmark\.convergence\b")


def has_settings_in_pyproject(root: Path) -> bool:
    return b"tool.convergence" in _content(root / "pyproject.toml")


def own_evals(root: Path) -> list[str]:
    """The folders of the evals that the project has, or the files where that is its root."""
    files = [
        Path(name)
        for name in walked(root, root)
        if name.endswith(".py")
        and Path(name).name != "test_starter.py"
        and re.match(r"test_|.*_test\.py|conftest", Path(name).name)
        and _MARKER.search(_content(root / name))
        and not _is_vendored(root, Path(name))
    ]
    places = {file.parent if file.parent.name else file for file in files}
    return sorted(each.as_posix() for each in places if places.isdisjoint(each.parents))


def checkout_options(top: Path) -> dict[str, object]:
    """What actions/checkout needs to be told, for a job to get the files that a clone has."""
    options: dict[str, object] = {}
    if (top / ".gitmodules").is_file():
        options["submodules"] = "recursive"
    if ask("grep", "--untracked", "-l", "filter=lfs", "--", ":(glob)**/.gitattributes", cwd=top):
        options["lfs"] = True
    return options


def pytest_command(root: Path, evals: str) -> str:
    # pytest would take a configured folder further up for its root, and miss the settings.
    rooted = [p for p in (root, *root.parents) if any((p / n).is_file() for n in ROOT_FILES)]
    return f"pytest {evals}" + (" --rootdir=." if rooted and rooted[0] != root else "")


def side_effects(root: Path) -> Iterator[str]:
    """How the folder evals/ would break the project's own tests and build, with the cure."""
    configured = b"".join(_content(root / name) for name in ROOT_FILES)
    if any(root.glob("test*")) and b"testpaths" not in configured:
        yield (
            "A bare `pytest` now runs the evals too, and without --arms a miss fails. To keep\n"
            "them out of your ordinary tests, set pytest's `testpaths`, or pass --ignore=evals."
        )
    content = _content(root / "pyproject.toml")
    by_setuptools = b"setuptools.build_meta" in content or b"build-backend" not in content
    knows_its_packages = re.search(rb"\bpackages\b|py-modules|package-dir", content) or any(
        (root / name).exists() for name in ("src", "setup.py", "setup.cfg", "uv.lock")
    )
    if is_package(root) and by_setuptools and not knows_its_packages:
        yield (
            "With evals/ here, setuptools can no longer guess this project's packages. Name them\n"
            'in pyproject.toml, under [tool.setuptools.packages.find]: include = ["NAME*"]'
        )


def _is_vendored(root: Path, file: Path) -> bool:
    """A copy of this package, kept in the repository for the workflow, has evals of its own."""
    return any((root / folder / "pytest_convergence").is_dir() for folder in file.parents[:-1])


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
