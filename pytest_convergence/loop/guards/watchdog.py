"""Which files a worker may change, going by the commit that the loop began on."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from pytest_convergence.commits.git import GitError
from pytest_convergence.commits.source.program import Program
from pytest_convergence.history import history_path
from pytest_convergence.loop.config import LoopFile
from pytest_convergence.loop.guards.graders import find_graders
from pytest_convergence.loop.guards.hiding import HoldoutFilter
from pytest_convergence.loop.running.commands import programs
from pytest_convergence.loop.state import Reverted
from pytest_convergence.loop.versions.repository import SUBMODULE, SYMLINK, Repository
from pytest_convergence.loop.versions.trees import Tree
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.model.trials import Task
from pytest_convergence.text import listed, quoted

MAX_CHANGE_BYTES = 20_000_000
MAX_CHANGED_FILES = 2_000

# Each of these steers git, or runs in every Python process.
_ALWAYS = (".gitattributes", ".gitmodules", "sitecustomize.py", "usercustomize.py")
# Each of these steers pytest, or could stand in for it.
_PYTEST = (
    *(SETTINGS_FILE, "conftest.py", "pyproject.toml", "setup.cfg", "tox.ini"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pytest.py", "pytest/__init__.py", "pytest_convergence.py", "pytest_convergence/**"),
    *("*.dist-info/**", "*.egg-info/**"),
)
_OTHER_TOOLS = ("Makefile", "package.json", "noxfile.py", "ruff.toml", ".ruff.toml", "mypy.ini")

_TEST_FOLDER = re.compile(r"(.*?/)??(test|eval)s?(?=/|$)")
_TEST_FILE = re.compile(r"(^|/)(tests?(/|$)|test_)|[_.](test|spec)\.")


class Watchdog:
    def __init__(
        self,
        repository: Repository,
        base: str,
        file: LoopFile,
        tasks: Sequence[Task],
        hidden: Collection[str],
    ) -> None:
        self.repository, self.base = repository, base
        config, settings, from_top = file.config, file.settings, repository.from_top
        self._allowed = allowed = [*map(from_top, config.paths)]
        history = os.path.relpath(history_path(settings, file.root), file.root)
        hide = map(from_top, [*config.hide, history])
        self.holdout = holdout = HoldoutFilter(repository, base, hide, tasks, hidden)
        system = repository.files(base, map(from_top, settings.system_files))
        program = Program(holdout.files, partial(repository.read, base))
        self.graders = find_graders(program, holdout.evals, system, allowed)

        # A check such as `pytest` or `make test` names neither its tests nor its settings.
        steering = set(_PYTEST if config.eval else ())
        self._tests: set[str] = set()
        if config.checks:
            steering |= {*_PYTEST, *_OTHER_TOOLS} - {Path(each).name for each in allowed}
            opened = repository.files(base, filter(_TEST_FILE.search, allowed))
            self._tests = {*filter(_TEST_FILE.search, repository.files(base, allowed))} - {*opened}
        self._patterns = {
            "the eval, the checks or the limits": [
                *map(glob.escape, self._judging_paths(file)),
                *(f"**/{name}" for name in (*_ALWAYS, *steering)),
            ],
            "what `protect` or `hide` lists": [*map(from_top, [*config.protect, *config.hide])],
            "what the eval grades with": [*map(glob.escape, self.graders.files)],
        }
        self.protected = {*self._tests, *repository.files(base, chain(*self._patterns.values()))}

    def remarks(self, champion: str) -> Iterator[str]:
        """What the user may not expect."""
        matched = self.repository.files(champion, self._allowed).keys()
        if not matched:
            yield "`paths` matches no committed file, so workers can only add new ones."
        elif matched <= self.protected:
            yield (
                f"`paths` matches only protected files, {listed(sorted(matched))}, so workers "
                "can only add new ones. Move what they should change to a file of its own."
            )
        if graders := sorted(matched & self.graders.files):
            yield (
                f"The eval grades with {listed(graders)}, which workers may not change. If that "
                "is wrong, name the file itself under `paths`."
            )
        if modules := sorted(self.holdout.hidden_modules):
            yield (
                f"Workers and checks do not get {listed(modules)}, since held-out tasks are "
                "written there. If their data stands in other files, list those under `hide`."
            )

    def inspect(self, tree: Tree, start: str) -> tuple[str, list[str]]:
        """What a worker has made of the commit `start`: the whole tree's id, and what changed."""
        repository, old = self.repository, self.holdout.visible(start)
        new = _stored(tree)
        changes = repository.changes(old, new)
        _refuse("touched the checks' own tests", changes.keys() & self._tests)
        free = repository.changes(old, new, self._allowed, but=chain(*self._patterns.values()))
        if forbidden := changes.keys() - free.keys():
            for what, patterns in self._patterns.items():
                _refuse(f"touched {what}", repository.changes(old, new, patterns))
            _refuse("touched paths out of scope", forbidden)
        links = [path for path, entry in changes.items() if entry.mode in (SYMLINK, SUBMODULE)]
        _refuse("added a link, which can lead anywhere", links)
        return self.holdout.restored(new), list(changes)

    def _judging_paths(self, file: LoopFile) -> set[str]:
        """The eval's files, the loop's own, and the scripts that its commands start."""
        repository, holdout, from_top = self.repository, self.holdout, self.repository.from_top
        config, settings = file.config, file.settings
        evals = holdout.test_modules | holdout.task_files | holdout.left_out
        evals |= {from_top(name.replace(".", "/") + ".py") for name in settings.plugins}
        evals.update(repository.files(self.base, map(from_top, settings.eval_files)))
        judging = [*config.checks.values(), *([config.eval.run] if config.eval else [])]
        commands = [*judging, *(role.run for role in config.roles.values())]
        # A check may run the very file that is being worked on, if `paths` names it outright.
        scripts = {from_top(name) for each in commands for name in programs(each)}
        paths = {*evals, *map(from_top, file.own_files), *scripts.difference(self._allowed)}
        # Graders and fixtures live in such folders, so only `paths` that point into one open it.
        named = [from_top(word) for line in judging for word in line.split()]
        folders = {found[0] for path in (*evals, *named) if (found := _TEST_FOLDER.match(path))}
        closed = {f for f in folders if not any(f"{p}/".startswith(f"{f}/") for p in self._allowed)}
        return (paths - {".", repository.prefix}) | closed


def _stored(tree: Tree) -> str:
    """Refuses what should not be stored in the user's repository, even to be inspected."""
    try:
        paths = tree.touched()
        _refuse("made another git repository", [path for path in paths if path.endswith("/")])
        if len(paths) > MAX_CHANGED_FILES or tree.size(paths) > MAX_CHANGE_BYTES:
            limits = f"{MAX_CHANGED_FILES:,} files or {MAX_CHANGE_BYTES:,} bytes"
            raise Reverted("rejected", f"It changed over {limits}.")
        return tree.store(paths)
    except GitError as error:
        raise Reverted("rejected", f"Its tree cannot be read: {quoted(error, 200)}.") from None


def _refuse(deed: str, paths: Collection[str]) -> None:
    if paths:
        raise Reverted("rejected", f"It {deed}: {listed(sorted(paths))}.")
