"""Which commit a ref stands for: the one at which the working tree left it."""

from __future__ import annotations

import os
from pathlib import Path

from pytest_convergence.commits.git import GitError, ask, current_commit, git
from pytest_convergence.errors import InputError
from pytest_convergence.text import quoted, suggestion

_DEEPEN = "run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`"


def repository_top(folder: Path) -> Path:
    try:
        top = git("rev-parse", "--show-toplevel", cwd=folder, env={"LC_ALL": "C"})
    except GitError as error:
        if "not a git repository" not in str(error):
            raise
        raise InputError(
            f"--against compares commits, and {folder} is in no git repository. Run `git init` "
            "and commit, or compare two arms with --arms."
        ) from None
    return Path(os.fsdecode(top).removesuffix("\n")).resolve()


def merge_base(top: Path, ref: str) -> str:
    if not current_commit(top):
        raise InputError("This repository has no commit to compare with yet. Make one first.")
    if not (commit := commit_of(top, ref)):
        raise InputError(f"--against: there is no commit {quoted(ref)} here. {_cure(top, ref)}")
    # After a rebase on origin/main, a stale local main would count others' commits as this change.
    tips = [commit, commit_of(top, f"{ref}@{{upstream}}") or commit]
    # So would a merge that is not committed yet.
    heads = filter(None, ["HEAD", commit_of(top, "MERGE_HEAD")])
    if bases := [base for head in heads if (base := ask("merge-base", head, *tips, cwd=top))]:
        return git("merge-base", "--independent", *bases, cwd=top).decode().split()[0]
    # A shallow clone hides a commit's parents from merge-base, but the commit still names them.
    if commit in parents_of_head(top):
        return commit
    if is_shallow(top):
        raise InputError(
            f"This clone is too shallow to tell where HEAD left {quoted(ref)}: {_DEEPEN}."
        )
    raise InputError(f"{quoted(ref)} and HEAD have no commit in common. Name another ref.")


def parents_of_head(top: Path) -> list[str]:
    header = git("cat-file", "commit", "HEAD", cwd=top).partition(b"\n\n")[0]
    return [line[7:].decode() for line in header.splitlines() if line.startswith(b"parent ")]


def commit_of(top: Path, ref: str) -> str | None:
    return ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}", cwd=top)


def is_shallow(top: Path) -> bool:
    return ask("rev-parse", "--is-shallow-repository", cwd=top) == "true"


def _cure(top: Path, ref: str) -> str:
    if commit_of(top, f"origin/{ref}"):
        return f"Did you mean {quoted(f'origin/{ref}')}?"
    if is_shallow(top):
        return f"The clone is shallow: fetch that ref, and {_DEEPEN}."
    names = ask("for-each-ref", "--format=%(refname:short)", cwd=top) or ""
    return f"{suggestion(ref, [*names.splitlines(), 'HEAD'])} Or fetch it first."
