"""The two ways to start a worker: as a fork of this process, and as a fresh pytest."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from multiprocessing import reduction
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import msgspec
import psutil
import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Task
from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Catalog
from pytest_convergence.plugin.launch import Launch
from pytest_convergence.plugin.options import PREFIX
from pytest_convergence.plugin.workers.forking import forking_is_on
from pytest_convergence.plugin.workers.messages import Collected, Role, receive, send
from pytest_convergence.plugin.workers.processes import Keeper, Process
from pytest_convergence.plugin.workers.server import Server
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
_LOG_LINES = 15
EXIT_SECONDS = 5.0  # for a spawned worker's last hooks and `atexit` handlers


class Forker:
    def __init__(self, server: Server, keeper: Keeper) -> None:
        self._server, self._keeper = server, keeper

    def start(self) -> Process:
        group = self._keeper.group
        ours, theirs = Pipe()
        self._keeper.channels.append(ours)
        with theirs:
            pid = self._server.fork(theirs, group, self._keeper.channels)
        return Process(psutil.Process(pid), ours)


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


class Spawner:
    """Starts fresh pytests. Where the first can be forked, the workers are copies of that one."""

    def __init__(self, config: pytest.Config, command: Command, keeper: Keeper) -> None:
        self._config, self._command, self._keeper = config, command, keeper
        self._spare: list[Process] = []
        self._origin: Process | None = None
        self._expected: set[Task] = set()

    def expect(self, catalog: Catalog) -> None:
        """Refuse any worker from now on that lacks one of these tasks."""
        self._expected = set(catalog.tasks)

    def start_early(self, count: int) -> None:
        """Let workers import the project while this process does."""
        with Launch.of(self._config).opening_own_files():
            self._spare += [self._spawn() for _ in range(count)]

    @cached_property
    def collected(self) -> Collected:
        """What the first worker found."""
        if not self._spare:
            self.start_early(1)
        return self.greet(self._spare[0])

    def greet(self, process: Process) -> Collected:
        """Wait until the worker has collected its tests."""
        if (message := process.read()) is None:
            ending = process.end(EXIT_SECONDS)
            raise NotStarted(process.printed or ending)
        process.is_collecting = False
        collected = msgspec.json.decode(message, type=Collected)
        if lacking := sorted(t.name for t in self._expected - set(collected.catalog.tasks)):
            if collected.errors:
                raise NotStarted(next(iter(collected.errors.values())))
            raise InputError(
                f"The workers collected different tasks: {listed(lacking)}. Keep chance and time "
                "out of the parameters."
            )
        return collected

    def start(self) -> Process:
        if not forking_is_on() or not self.collected.can_fork:
            return self._spare.pop(0) if self._spare else self._spawn()
        ours, theirs = Pipe()
        self._keeper.channels.append(ours)
        try:
            if self._origin is None:
                self._origin = self._spare[0]
                send(self._origin.channel, Role("fork"))
            with theirs:
                reduction.send_handle(self._origin.channel, theirs.fileno(), 0)
            return Process(psutil.Process(receive(self._origin.channel, int)), ours)
        except (EOFError, OSError, psutil.NoSuchProcess):
            return self._spawn()

    def close(self) -> None:
        for process in self._spare:
            process.channel.close()
        for process in self._spare:
            process.end(0 if process.is_collecting else EXIT_SECONDS)
        self._spare = []

    def _spawn(self) -> Process:
        config, command = self._config, self._command
        name, environment = f"spawned-{os.urandom(4).hex()}", dict(command.environment)
        ours, theirs = Pipe()
        self._keeper.channels.append(ours)
        options = [f"{PREFIX}worker={theirs.fileno()}", "--color=no", "--maxfail=0"]
        if temporary := private.temporary_folder(config):
            options.append(f"--basetemp={temporary / name}")
        if config.pluginmanager.has_plugin("_cov"):  # the parent's report combines these files
            data = environment.get("COVERAGE_FILE", ".coverage")
            environment["COVERAGE_FILE"] = f"{data}.{name}"
        arguments = command.adding(*options).arguments
        shown = config.getoption("capture", "no") == "no"
        log = tempfile.TemporaryFile()  # noqa: SIM115 - it closes with the process
        with theirs:
            process = psutil.Popen(
                [command.python, "-c", _BOOT, json.dumps(command.path), *arguments],
                cwd=command.cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=None if shown else log,
                stderr=log,
                **self._passing(theirs.fileno()),
            )
        return Process(process, ours, log)

    def _passing(self, handle: int) -> dict[str, Any]:
        if sys.platform == "win32":
            os.set_handle_inheritable(handle, True)
            return {
                "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
            }
        return {"pass_fds": [handle], "preexec_fn": partial(os.setpgid, 0, self._keeper.group)}
