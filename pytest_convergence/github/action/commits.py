"""Find the event's base commit, and fetch what `--against` needs of it."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from pytest_convergence.commits.base import commit_of, is_shallow, merge_base, parents_of_head
from pytest_convergence.commits.git import GitError, ask, git, names_in
from pytest_convergence.errors import InputError
from pytest_convergence.github.event import Event
from pytest_convergence.model.settings_files import SETTINGS_FILE
from pytest_convergence.text import quoted

_DEPTHS = (50, 2**31 - 1)  # the last is git's word for all
# Also `add_marker("convergence")` and the like. A false match only makes the job stricter.
_ANY_MARKER = r"mark(er)?[^a-z]{1,3}convergence"


def base_commit(top: Path, event: Event, given: str) -> str | None:
    """The commit that the checkout is compared with. None where the event has no base."""
    if given:
        wanted = given
    elif event.merge_group:
        wanted = event.merge_group.base_sha
    elif pull := event.pull_request:
        # GitHub's test merge may rest on a newer base than the event names.
        parents = parents_of_head(top)
        wanted = parents[0] if parents[1:] == [pull.head.sha] else pull.base.sha
    else:
        return None
    commit = commit_of(top, wanted) or _fetched(top, wanted, depth=1)
    for depth in _DEPTHS:
        with suppress(InputError):
            return merge_base(top, commit)
        _fetched(top, commit, ask("rev-parse", "HEAD", cwd=top) or "HEAD", depth=depth)
    return merge_base(top, commit)


def fetch_contents(top: Path, commit: str) -> None:
    """The commit's submodules and large files, by the credentials that the checkout was left with.

    Whatever is still missing, `--against` names.
    """
    for entry in names_in(git("ls-tree", "-rz", commit, cwd=top)):
        facts, _, name = entry.partition("\t")
        _, kind, inner = facts.split()
        if kind == "commit" and (top / name / ".git").exists():
            with suppress(InputError):
                if not ask("cat-file", "-t", inner, cwd=top / name):
                    _fetched(top / name, inner, depth=1)
                fetch_contents(top / name, inner)
    if ask("diff", "--name-only", commit, "HEAD", "--", ":(attr:filter=lfs)", cwd=top):
        ask("lfs", "fetch", "origin", commit, cwd=top)


def had_evals(top: Path, commit: str) -> bool:
    """Whether the commit has tests, and any sign of this plugin."""
    names = names_in(git("ls-tree", "-rz", "--name-only", commit, cwd=top))
    has_tests = any(re.search(r"(^|/)test_[^/]*\.py$|_test\.py$", name) for name in names)
    marks = ask("grep", "-I", "-i", "-l", "-E", _ANY_MARKER, commit, "--", "*.py", cwd=top)
    return bool(marks) or (has_tests and any(Path(name).name == SETTINGS_FILE for name in names))


def _fetched(top: Path, *wanted: str, depth: int) -> str:
    options = ["--no-tags", "--no-recurse-submodules"]
    options += [f"--depth={depth}"] if is_shallow(top) else []
    try:
        git("fetch", *options, "--", "origin", *wanted, cwd=top)
    except GitError as error:
        raise InputError(
            f"`git fetch` failed: {quoted(error, 300)}. The action needs actions/checkout first, "
            "with its credentials kept or with `fetch-depth: 0`."
        ) from None
    return git("rev-parse", "FETCH_HEAD^{commit}", cwd=top).decode().strip()
