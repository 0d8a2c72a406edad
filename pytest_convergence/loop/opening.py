"""Start a loop, or take up the one that its folder holds."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import asdict

from pytest_convergence.errors import InputError
from pytest_convergence.history import history_path
from pytest_convergence.loop.config import Config
from pytest_convergence.loop.git import GitError, Repository
from pytest_convergence.loop.state import Champion, State
from pytest_convergence.loop.storage import LoopFolder
from pytest_convergence.loop.workspace import Workspace, sweep
from pytest_convergence.model.settings import Settings
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import listed


@contextmanager
def opened(
    file: Path, written: Config, config: Config, settings: Settings, *, restart: bool, accept: bool
) -> Iterator[Workspace]:
    """`written` is the loop file's content, and `config` is that with the options applied."""
    repository = Repository(file.parent)
    folder = LoopFolder(file.parent / settings.out, file)
    with folder.held():
        state, written = _saved_state(folder, restart=restart), Secrets().scrub(written)
        # A loop that ended before its first round starts over once the project is mended.
        if state and state.status and not state.rounds:
            restart |= (state.base, state.config) != (repository.head, written)
        # Nor does an approval of work that has since been merged and built on say anything now.
        if state and state.status == "APPROVED" and state.champion.commit != repository.head:
            restart |= repository.contains(repository.head, state.champion.commit)
        if restart:
            if state:
                sweep(state)
            folder.shelve()
            state = None
        if state is None:
            branch = repository.free_branch(f"convergence/{folder.name}")
            champion = Champion(commit=repository.head)
            state = State(config=written, branch=branch, base=repository.head, champion=champion)
        elif state.config != written:
            _take_changes(state, written, file.name, accept=accept)
        history = _history(file.parent, settings, folder, repository)
        with closing(Workspace(file, config, state, folder, repository, history)) as workspace:
            yield workspace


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
    evals = [each.eval and (each.eval.run, each.eval.arm) for each in (state.config, written)]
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
