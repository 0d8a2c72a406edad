"""This process as it was before the project's code ran, which is how a fresh worker must start."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

_NAME = "convergence-launch"

FileId = tuple[int, int]  # device and inode, which the copies of a descriptor have in common


class Launch:
    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self.path = list(sys.path)
        self.own_files: set[FileId] = set()  # open, and not by the project
        self.options: dict[str, str] = {}
        self.note_inherited_files()

    @classmethod
    def of(cls, config: pytest.Config) -> Launch:
        if not isinstance(launch := config.pluginmanager.get_plugin(_NAME), cls):
            config.pluginmanager.register(launch := cls(), _NAME)
            config.add_cleanup(gc.unfreeze)  # added early, it comes after pytest's last collections
        return launch

    def export(self, config: pytest.Config, variables: dict[str, str]) -> None:
        """Put these in the environment of every process of this run, however it is started."""
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in variables.items():
            patch.setenv(name, value)
        self.environment.update(variables)

    def note_options(self, config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
        """Digests of what was given to the options that conftests add, such as a --model."""
        from pytest_convergence.project.variables import digest
        from pytest_convergence.redaction.secrets import Secrets

        given, defaults = vars(parser.parse_known_args(args)), {}
        with suppress(pytest.UsageError):  # one is required
            defaults = vars(parser.parse_known_args([]))
        for name, value in given.items():
            if name in config.known_args_namespace or ascii(value) == ascii(defaults.get(name)):
                continue
            if isinstance(value, str):  # an --api-key is then masked like any such variable
                self.export(config, {f"CONVERGENCE_OPTION_{name.upper()}": value})
            self.options[name] = digest(ascii(value), Secrets())

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Modules and items live to the end of the run, so no garbage is sought among them.

        That search takes over half of the time that it takes to import a provider's SDK.
        """
        from pytest_convergence.model.rows import gc_paused

        with gc_paused():
            yield
            gc.freeze()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with self.loading():
            return (yield)

    def note_inherited_files(self) -> None:
        """The shell's, and the files that pytest has put in place of the standard streams."""
        self.own_files |= {file for fd, file in open_files().items() if os.get_inheritable(fd)}

    @contextmanager
    def opening_own_files(self) -> Iterator[None]:
        before = set(open_files().values())
        yield
        self.own_files |= set(open_files().values()) - before


def open_files() -> dict[int, FileId]:
    """By descriptor. Only Linux tells, and only there are workers forked."""
    found = {}
    for entry in list(Path("/proc/self/fd").glob("*")):
        with suppress(OSError):
            facts = os.fstat(int(entry.name))
            found[int(entry.name)] = facts.st_dev, facts.st_ino
    return found
