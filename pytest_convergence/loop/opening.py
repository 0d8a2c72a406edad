"""Start a loop, or take up the one that its folder holds."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from pytest_convergence.commits.git import GitError, current_commit, git
from pytest_convergence.errors import InputError
from pytest_convergence.history import history_path, log
from pytest_convergence.loop.config import Config, LoopFile
from pytest_convergence.loop.running.folder import LoopFolder
from pytest_convergence.loop.running.workspace import Workspace, sweep
from pytest_convergence.loop.state import Champion, State, upgrade
from pytest_convergence.loop.versions.repository import Repository
from pytest_convergence.loop.versions.trees import snapshot
from pytest_convergence.text import listed


@contextmanager
def opened(file: LoopFile, *, restart: bool, accept: bool) -> Iterator[Workspace]:
    folder = LoopFolder(file.root / file.settings.out, file.path)
    with folder.locked():
        repository, written = _repository(file), folder.secrets.scrub(file.written)
        history, state = _history(file, folder, repository), None
        try:
            state = folder.load()
        except InputError as error:
            if not restart:
                raise InputError(f"{error} To begin anew, use --restart.") from None
        if state and state.format == 1:
            entries = log.read(history) if state.at_gate else ()
            upgrade(state, {each.commit: each.run for each in entries if each.promoted})
        if restart or (state and _is_outdated(state, written, repository)):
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
            _take_changes(state, written, file.path.name, accept=accept)
        with closing(Workspace(file, state, folder, repository, history)) as workspace:
            yield workspace


def _repository(file: LoopFile) -> Repository:
    if head := current_commit(file.root):
        return Repository(file.root, head)
    if (file.root / ".git").exists():  # one that git refuses must not pass for a lack of one
        git("rev-parse", "--git-dir", cwd=file.root)
    return snapshot(file.root, file.root / file.settings.out)


def _history(file: LoopFile, folder: LoopFolder, repository: Repository) -> Path:
    """The project's history, so that looks count across loops; a copy if git would see the edit."""
    shared = history_path(file.settings, file.root).resolve()
    with suppress(GitError):
        if shared.is_relative_to(repository.top):
            repository.ask("check-ignore", "-q", str(shared))
        return shared
    own = folder.path.parent / shared.name
    if shared.is_file() and not own.exists():
        shutil.copyfile(shared, own)
    return own


def _is_outdated(state: State, written: Config, repository: Repository) -> bool:
    """Whether a loop that has ended says nothing about the project as it now is."""
    head, champion = repository.head, state.champion.commit
    if state.status and not state.rounds:  # it could not begin, and the project may be mended
        return (state.base, state.config) != (head, written)
    if state.status != "APPROVED" or head in (state.base, champion) or not repository.has(champion):
        return False
    # Its work has been taken, and built on.
    if repository.is_snapshot:
        return repository.tree_of(head) != repository.tree_of(champion)
    return not repository.ask("rev-list", "-1", champion, f"^{head}")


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
