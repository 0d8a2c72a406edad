"""The two ways to start a worker: as a fork of this process, and as a fresh pytest."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from multiprocessing import reduction
from pathlib import Path
from typing import Any

import psutil
import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Task
from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Catalog
from pytest_convergence.plugin.launch import Launch
from pytest_convergence.plugin.options import PREFIX
from pytest_convergence.plugin.workers.forking import Forker, forking_is_on
from pytest_convergence.plugin.workers.messages import Collected, News
from pytest_convergence.plugin.workers.processes import EXIT_SECONDS, POLL_SECONDS, Keeper, Process
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.text import listed

# The parent's search path comes first. pytest's own output goes to the log, with its errors.
_BOOT = (
    "import sys; del sys.path[: sys.path[0] == '']; import json; "
    "sys.path[:] = dict.fromkeys([*json.loads(sys.argv.pop(1)), *sys.path]); "
    "import os; sys.stdout = open(os.dup(2), 'w', 1, 'utf-8', 'replace'); "
    "import pytest; sys.exit(pytest.main())"
)
_LOG_LINES, _LOG_BYTES = 15, 20_000


def forked(forker: Forker, keeper: Keeper) -> Process:
    ours, theirs = keeper.pipe()
    with theirs:
        return Process(psutil.Process(forker.fork(theirs, keeper.group, keeper.channels)), ours)


@dataclass(frozen=True, kw_only=True)
class Command:
    """How to start pytest."""

    python: str
    path: Sequence[str]
    arguments: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]

    @classmethod
    def of(cls, config: pytest.Config) -> Command:
        """As this one was started."""
        launch, invoked = Launch.of(config), config.invocation_params
        named = [f"-p{plugin}" for plugin in invoked.plugins or () if isinstance(plugin, str)]
        return cls(
            python=sys.executable,
            path=launch.path,
            arguments=[*named, *map(str, invoked.args)],
            cwd=invoked.dir,
            environment=launch.environment,
        )

    def adding(self, *options: str) -> Command:
        """With options that win over the user's."""
        end = self.arguments.index("--") if "--" in self.arguments else len(self.arguments)
        return replace(self, arguments=[*self.arguments[:end], *options, *self.arguments[end:]])


def shown_output(output: str) -> str:
    """The end of what another process printed, for a message."""
    return terminal_text("\n".join(Secrets().mask(output).strip().splitlines()[-_LOG_LINES:]))


class NotStarted(InputError):
    def __init__(self, output: str) -> None:
        super().__init__(f"A worker could not start. Its pytest said:\n\n{shown_output(output)}")
        self.output = output


class _Spawned(Process):
    """A fresh pytest. It is refused if it lacks one of the `expected` tasks."""

    is_ready = False

    def __init__(self, config: pytest.Config, command: Command, expected: set[Task]) -> None:
        name, environment = f"spawned-{os.urandom(4).hex()}", dict(command.environment)
        ours, theirs = Keeper.of(config).pipe()
        options = [f"{PREFIX}worker={theirs.fileno()}", "--color=no", "--maxfail=0"]
        if temporary := private.temporary_folder(config):
            options.append(f"--basetemp={temporary / name}")
        if config.getoption("cov_source", None):  # pytest-cov combines these files in the parent
            environment["COVERAGE_FILE"] = f"{environment.get('COVERAGE_FILE', '.coverage')}.{name}"
        arguments = command.adding(*options).arguments
        self._expected = expected
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it is closed after collection
        config.add_cleanup(self._log.close)
        with theirs:
            process = psutil.Popen(
                [command.python, "-c", _BOOT, json.dumps(command.path), *arguments],
                cwd=command.cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=None if config.getoption("capture", "no") == "no" else self._log,
                stderr=self._log,
                **_passing(theirs.fileno(), Keeper.of(config)),
            )
        super().__init__(process, ours)

    def read(self) -> Any:
        """Its first message only makes it ready."""
        if self.is_ready:
            return super().read()
        while not (self.close_if_dead() or self.channel.poll(POLL_SECONDS)):
            pass
        if (message := super().read()) is None:
            ending = self.end(EXIT_SECONDS)
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
            raise NotStarted(self._log.read().decode(errors="replace") or ending)
        self._log.close()
        self.collected: Collected = message
        self.is_ready = True
        if lacking := sorted(task.name for task in self._expected - set(message.catalog.tasks)):
            if message.errors:
                raise NotStarted(next(iter(message.errors.values())))
            raise InputError(
                f"The workers collected different tasks: {listed(lacking)}. Keep chance and time "
                "out of the parameters."
            )
        return News()


def _passing(handle: int, keeper: Keeper) -> dict[str, Any]:
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
    return {"pass_fds": [handle], "preexec_fn": partial(os.setpgid, 0, keeper.group)}


class Spawner:
    """Starts fresh pytests. Where the first can be forked, the workers are copies of that one."""

    def __init__(self, config: pytest.Config, command: Command) -> None:
        self._config, self._expected = config, set[Task]()
        self._spawn = partial(_Spawned, config, command, self._expected)
        self._spare: list[_Spawned] = []

    def expect(self, catalog: Catalog) -> None:
        """Refuse any worker from now on that lacks one of these tasks."""
        self._expected.update(catalog.tasks)

    def start_early(self, count: int) -> None:
        """Let workers import the project while this process does."""
        with Launch.of(self._config).opening_own_files():
            self._spare += [self._spawn() for _ in range(count)]

    @cached_property
    def collected(self) -> Collected:
        """What the first worker found."""
        if not self._spare:
            self.start_early(1)
        self._spare[0].read()
        return self._spare[0].collected

    def start(self) -> Process:
        if not forking_is_on() or not self.collected.can_fork:
            return self._spare.pop(0) if self._spare else self._spawn()
        ours, theirs = Keeper.of(self._config).pipe()
        with theirs, suppress(EOFError, OSError, psutil.NoSuchProcess):
            reduction.send_handle(self._origin.channel, theirs.fileno(), 0)
            return Process(psutil.Process(self._origin.channel.recv()), ours)
        return self._spawn()  # the origin has died

    def close(self) -> None:
        for process in self._spare:
            process.channel.close()
        for process in self._spare:
            process.end(EXIT_SECONDS if process.is_ready else 0)
        self._spare = []

    @cached_property
    def _origin(self) -> Process:
        self._spare[0].send("fork")
        return self._spare[0]
