"""Start a loop, or take up the one that its folder holds."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import asdict, replace

from pytest_convergence.commits.git import GitError, current_commit, git
from pytest_convergence.errors import InputError
from pytest_convergence.history import history_path, log
from pytest_convergence.loop.config import Config
from pytest_convergence.loop.running.workspace import Workspace, sweep
from pytest_convergence.loop.state import Champion, State, upgraded
from pytest_convergence.loop.storage import LoopFolder
from pytest_convergence.loop.versions.repository import Repository
from pytest_convergence.loop.versions.snapshot import snapshot
from pytest_convergence.model.settings import Settings
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import listed


@contextmanager
def opened(
    file: Path, written: Config, config: Config, settings: Settings, *, restart: bool, accept: bool
) -> Iterator[Workspace]:
    """`written` is the loop file's content, and `config` is that with the options applied."""
    folder = LoopFolder(file.parent / settings.out, file)
    with folder.held():
        repository = _repository(file.parent, folder)
        history = _history(file.parent, settings, folder, repository)
        state, written = _saved_state(folder, restart=restart), Secrets().scrub(written)
        if state and state.format == 1:
            entries = log.read(history) if state.at_gate else ()
            state = upgraded(state, {each.commit: each.run for each in entries if each.promoted})
        # A loop that ended before its first round starts over once the project is mended.
        if state and state.status and not state.rounds:
            restart |= (state.base, state.config) != (repository.head, written)
        # Nor does an approval of work that has since been merged and built on say anything now.
        if state and state.status == "APPROVED" and repository.has(state.champion.commit):
            restart |= _has_moved_on(repository, state)
        if restart:
            if state:
                sweep(state)
            folder.shelve()
            state = None
        if state is None:
            branch = repository.free_branch(f"convergence/{folder.name}")
            champion = Champion(commit=repository.head)
            state = State(config=written, branch=branch, base=repository.head, champion=champion)
        elif not repository.has(state.champion.commit):
            raise InputError(
                f"The commits of the loop in {folder.path} are not in this repository. "
                "Begin anew with --restart."
            )
        elif state.config != written:
            _take_changes(state, written, file.name, accept=accept)
        with closing(Workspace(file, config, state, folder, repository, history)) as workspace:
            yield workspace


def _repository(root: Path, folder: LoopFolder) -> Repository:
    if current_commit(root):
        return Repository(root)
    if (root / ".git").exists():
        git(
            "rev-parse", "--git-dir", cwd=root
        )  # a repository that git refuses is not a lack of one
    return snapshot(root, folder.path.parent / "project.git", folder.path.parents[1])


def _has_moved_on(repository: Repository, state: State) -> bool:
    head, champion = repository.head, state.champion.commit
    if repository.is_snapshot:
        return head != state.base and repository.tree_of(head) != repository.tree_of(champion)
    return head != champion and repository.contains(head, champion)


def _saved_state(folder: LoopFolder, *, restart: bool) -> State | None:
    try:
        return folder.load()
    except InputError as error:
        if not restart:
            raise InputError(f"{error} To begin anew, use --restart.") from None
        return None


def _take_changes(state: State, written: Config, name: str, *, accept: bool) -> None:
    """Only the user may move the limits, and the file alone does not say who edited it."""
    before, now = asdict(state.config), asdict(written)
    changed = [key for key in now if now[key] != before[key]]
    evals = [c.eval and replace(c.eval, target=None, timeout=None) for c in (state.config, written)]
    if evals[0] != evals[1]:
        raise InputError(
            f"The eval in {name} has changed since this loop began, so its results no longer "
            "compare. Put it back, or begin anew with --restart."
        )
    if not accept:
        raise InputError(
            f"{name} has changed since this loop began, under {listed(changed)}. If that was you "
            "and not a worker, go on with --accept-changes, or begin anew with --restart."
        )
    if {"rubric", "goal", "scope", "critic"} & set(changed):
        state.champion.scorecard = state.champion.verdict = None
    if "rubric" in changed:
        state.rubric = None
    state.config = written


def _history(root: Path, settings: Settings, folder: LoopFolder, repository: Repository) -> Path:
    """The project's history, so that looks count across loops; a copy if git would see the edit."""
    shared = history_path(settings, root).resolve()
    if not shared.is_relative_to(repository.top) or _ignored(repository, shared):
        return shared
    own = folder.path.parent / shared.name
    if shared.is_file() and not own.exists():
        shutil.copyfile(shared, own)
    return own


def _ignored(repository: Repository, path: Path) -> bool:
    try:
        repository.ask("check-ignore", "-q", os.fspath(path))
    except GitError:
        return False
    return True
