"""The processes that a trial starts, so that a timeout leaves none behind."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import psutil
import pytest

_VARIABLE = "CONVERGENCE_PROCESS"


class Started(NamedTuple):
    process: psutil.Process
    # In its environment, and so in that of any descendant that has lost its parent.
    label: str | None


def watch(config: pytest.Config, owner: Callable[[], list[Started] | None]) -> None:
    """Note each new process in the list that `owner` gives to the thread that starts it."""
    popen, start = subprocess.Popen.__init__, BaseProcess.start

    def note(pid: int | None, label: str | None) -> None:
        if (started := owner()) is not None:
            with suppress(psutil.Error):
                started.append(Started(psutil.Process(pid), label))

    @wraps(popen)
    def opening(self: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        label = os.urandom(16).hex()
        if owner() is not None:
            given = kwargs.get("env")
            kwargs["env"] = {**(os.environ if given is None else given), _VARIABLE: label}
        popen(self, *args, **kwargs)
        note(self.pid, label)

    @wraps(start)
    def starting(self: BaseProcess) -> None:
        start(self)
        note(self.pid, None)

    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr(subprocess.Popen, "__init__", opening)
    patch.setattr(BaseProcess, "start", starting)


def kill(started: list[Started]) -> None:
    """End these processes and their descendants, and empty the list."""
    doomed = [each.process for each in started] + _orphans(started)
    started.clear()
    for process in list(doomed):
        with suppress(psutil.Error):
            doomed += process.children(recursive=True)
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()


def _orphans(started: list[Started]) -> list[psutil.Process]:
    """What a shell left in the background. It is looked for in our own process group alone."""
    labels, found = {each.label for each in started} - {None}, []
    for pid in psutil.pids() if labels and sys.platform != "win32" else ():
        with suppress(psutil.Error, OSError):
            if os.getpgid(pid) == os.getpgrp():
                process = psutil.Process(pid)
                found += [process] if process.environ().get(_VARIABLE) in labels else []
    return found
