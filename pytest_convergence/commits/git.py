"""The one place that runs git."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_convergence.errors import InputError

# In a git hook these are set, and would lead git to another repository than the one it stands in.
_LOCATING = frozenset(
    f"GIT_{name}"
    for name in ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "PREFIX")
)
_PLAIN = {"core.quotePath": "false", "core.fsmonitor": "false", "core.hooksPath": os.devnull}


class GitError(InputError):
    """Git refused something, or is not installed."""


def plain_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATING}


def git(
    *arguments: str,
    cwd: Path,
    stdin: bytes = b"",
    env: Mapping[str, str] = {},
    config: Mapping[str, str] = {},
) -> bytes:
    """What git prints. It runs none of the user's hooks, and does not refresh their index."""
    options = [part for item in {**_PLAIN, **config}.items() for part in ("-c", "=".join(item))]
    environment = {**plain_environment(), "GIT_OPTIONAL_LOCKS": "0", **env}
    try:
        done = subprocess.run(
            ["git", *options, *arguments],
            cwd=cwd,
            env=environment,
            input=stdin,
            capture_output=True,
        )
    except OSError as error:
        raise GitError(f"git cannot be run in {cwd}: {error.strerror}. Install it.") from None
    if done.returncode:
        raise GitError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def ask(*arguments: str, cwd: Path) -> str | None:
    """Git's answer as text, or None where it has none."""
    with suppress(GitError):
        return os.fsdecode(git(*arguments, cwd=cwd)).removesuffix("\n")
    return None


def blob(name: str, cwd: Path) -> bytes:
    """The content that git keeps under this name, or nothing."""
    with suppress(GitError):
        return git("cat-file", "blob", name, cwd=cwd)
    return b""


def names_in(listing: bytes) -> list[str]:
    """The entries of a listing that was made with `-z`."""
    return os.fsdecode(listing).split("\0")[:-1]


def current_commit(root: Path) -> str | None:
    return ask("rev-parse", "--verify", "HEAD", cwd=root)
