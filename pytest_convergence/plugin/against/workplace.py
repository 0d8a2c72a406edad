"""Where the control runs: the commit's checkout, its environment, and how it is started."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from pytest_convergence.commits.cache import Lease
from pytest_convergence.commits.changes import Changes
from pytest_convergence.commits.checkout import Checkout
from pytest_convergence.commits.dependencies import changed_dependencies, stale_copies
from pytest_convergence.commits.environment import Environment, InstallError, pytest_packages
from pytest_convergence.commits.guard import Guard
from pytest_convergence.commits.ignored import IgnoredFiles
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import SETTINGS_FILE, Settings, load_settings
from pytest_convergence.plugin.against.built import BuiltFiles
from pytest_convergence.plugin.options import PREFIX, with_values_attached
from pytest_convergence.plugin.workers.starting import Command, shown_output
from pytest_convergence.project.listing import relative
from pytest_convergence.project.roles import is_listed
from pytest_convergence.text import listed, quoted


class Workplace:
    def __init__(self, config: pytest.Config, settings: Settings, changes: Changes) -> None:
        self._config, self._settings, self._changes = config, settings, changes
        self._root, self._ours = config.rootpath.resolve(), Command.of(config)
        dependencies = changed_dependencies(changes, self._root, self._ours.path)
        self.dependencies = [name for name in dependencies if not self._is_shared(name)]
        if self.dependencies and settings.install is None:
            raise InputError(
                f"The dependencies changed since {changes.commit[:7]} "
                f"({listed(self.dependencies)}), so the control needs an environment of its own. "
                f"Set `install` in {SETTINGS_FILE} to the command that fills one, such as "
                "`uv sync` or `pip install -r requirements.txt`."
            )
        self._copies = list(stale_copies(changes, self._ours.path))
        lease = Lease(changes.top, changes.commit)
        config.add_cleanup(lease.release)
        self.folder, self.checkout = lease.folder, Checkout(lease.folder, changes)
        self._environment = Environment(self.folder / "tree" / ".environment")
        self._ignored = IgnoredFiles(changes, self.checkout, self._is_shared)
        config.add_cleanup(self._ignored.take_back)
        self.built = BuiltFiles(self._ignored, self._root, settings)
        self._always_installs = config.option.convergence_install is not None
        self.installs = self._always_installs or bool(
            settings.install and (self.dependencies or self._copies or self.built.withheld)
        )

    def edited_arms(self) -> list[str]:
        """The arms of the settings file that have other params in the commit."""
        before, now = (load_settings(root).arms for root in (self._there(self._root), self._root))
        return [arm for arm in now if before.get(arm, now[arm]) != now[arm]]

    def prepare(self, tell: Callable[[str], None]) -> None:
        """Put the commit's own files in place."""
        install, commit = self._settings.install or "", self._changes.commit[:7]
        start = self._ours.cwd if self._always_installs else self._root

        def build() -> None:
            tell(f"Making an environment for {commit} with {quoted(install)}.")
            self._there(start).mkdir(parents=True, exist_ok=True)
            try:
                variables = self._guard_with().variables(self._ours.environment)
                self._environment.build(self._moved_text(install), self._there(start), variables)
            except InstallError as error:
                raise InputError(
                    f"`install` failed for {commit}. It must work in a checkout of that "
                    f"commit too. It said:\n\n{shown_output(str(error))}"
                ) from None

        if self.installs:
            recipe = f"{install} {relative(start, self._changes.top)} {sys.version}"
            self.checkout.restore(recipe, build)
        else:
            self.checkout.restore()
        self._ignored.give()
        self._ignored.withhold(self.built.withheld)
        self._there(self._ours.cwd).mkdir(parents=True, exist_ok=True)
        self._there(self._root).mkdir(parents=True, exist_ok=True)

    @cached_property
    def guard(self) -> Guard:
        if not self.installs:
            return self._guard_with()
        self._copies += stale_copies(self._changes, self._environment.search_path)
        return self._guard_with(pytest_packages())

    def command(self) -> Command:
        ours, config, moved = self._ours, self._config, self.guard.moved
        cwd = self._there(ours.cwd)
        path = [moved(entry) for entry in ours.path]
        environment = self.guard.variables(ours.environment) | {"PWD": str(cwd)}
        if self.installs:
            path = [entry for entry in path if Path(entry).is_relative_to(self.checkout.path)]
            environment = self._environment.activated(environment)
        arguments = with_values_attached(ours.arguments)
        if not config.option.file_or_dir:  # the commit's `testpaths` may be others
            arguments += config.args
        command = Command(
            python=self._environment.python if self.installs else ours.python,
            path=path,
            arguments=list(map(self._moved_argument, arguments)),
            cwd=cwd,
            environment=environment,
        )
        return command.adding(
            f"--rootdir={self._there(self._root)}",
            *("-m", config.option.markexpr, "-k", config.option.keyword),  # over its `addopts`
            f"{PREFIX}against={config.option.convergence_against}",
            f"{PREFIX}in-commit",
            f"{PREFIX}settings={msgspec.json.encode(replace(self._settings, arms={})).decode()}",
        )

    def _is_shared(self, name: str) -> bool:
        return is_listed(relative(self._changes.top / name, self._root), self._settings.eval_files)

    def _guard_with(self, lent: dict[str, list[str]] | None = None) -> Guard:
        trees = {self._changes.top: self._changes.own}
        return Guard(self.folder, self.checkout.path, trees, copies=self._copies, lent=lent or {})

    def _there(self, path: Path) -> Path:
        top, real = self._changes.top, path.resolve()
        return self.checkout.path / real.relative_to(top) if real.is_relative_to(top) else path

    def _moved_text(self, text: str) -> str:
        top = re.escape(str(self._changes.top))
        return re.sub(rf"{top}(?![\w.-])", lambda _: str(self.checkout.path), text)

    def _moved_argument(self, argument: str) -> str:
        """An absolute path into the working tree, as a test's or an option's, leads to the copy."""
        option, value = "", argument
        if argument.startswith("-") and "=" in argument:
            option, value = argument[: argument.index("=") + 1], argument.partition("=")[2]
        path, separator, test = value.partition("::")
        return option + self.guard.moved(path) + separator + test
