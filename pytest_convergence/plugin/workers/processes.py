"""Workers as their parent sees them, and the keeper that ends them when the parent is gone."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Pipe
from typing import Any

import psutil
import pytest

from pytest_convergence.plugin.workers.messages import Channel

EXIT_SECONDS = 5.0  # for a spawned worker's last hooks and `atexit` handlers
POLL_SECONDS = 0.25
_REAPING_SECONDS = 2.0
_KEEP = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"


class Keeper:
    """The workers, and whatever their trials start, share one process group with a keeper.

    The keeper kills that group as soon as pytest is gone, however it went. Windows has no such
    groups: there a worker leaves when it finds its channel closed.
    """

    def __init__(self) -> None:
        self.channels: list[Channel] = []  # the parent's ends, which a forked worker must close

    @classmethod
    def of(cls, config: pytest.Config) -> Keeper:
        return config.stash.setdefault(_KEEPER, cls())

    def pipe(self) -> tuple[Channel, Channel]:
        """The parent's end, and the other."""
        ours, theirs = Pipe()
        self.channels.append(ours)
        return ours, theirs

    @cached_property
    def group(self) -> int:
        with self.pipe()[1] as watched:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _KEEP],
                stdin=watched.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                preexec_fn=os.setpgrp,
            )
        return self._process.pid

    def close(self) -> None:
        if group := vars(self).pop("group", None):
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
            self._process.wait()
        for channel in self.channels:
            channel.close()


_KEEPER = pytest.StashKey[Keeper]()


class Process:
    """A worker, and the channel to it."""

    is_ready = True  # for jobs

    def __init__(self, process: psutil.Process, channel: Channel) -> None:
        self._process, self.channel, self.pid = process, channel, process.pid

    def close_if_dead(self) -> bool:
        """A process that the worker forked would keep its channel open, and a reader waiting."""
        with suppress(psutil.NoSuchProcess):
            if self._process.status() != psutil.STATUS_ZOMBIE:
                return False
        with suppress(OSError):
            if self.channel.poll():  # its last words
                return False
        self.channel.close()
        return True

    def send(self, message: object) -> None:
        with suppress(OSError):  # its death shows when it is next read
            self.channel.send(message)

    def read(self) -> Any:
        """Its next message, or None if it has died."""
        with suppress(EOFError, OSError):
            return self.channel.recv()
        return None

    def interrupt(self) -> None:
        if sys.platform != "win32":  # where the console tells every process itself
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(signal.SIGINT)

    def end(self, patience: float) -> str:
        """End the worker once it has had so many seconds to leave, and say how it ended."""
        self.channel.close()
        code = self._wait(patience)
        if code is None:  # it was not our child
            return "its connection was lost"
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"

    def _wait(self, patience: float) -> int | None:
        for seconds in (patience, _REAPING_SECONDS):
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                return self._process.wait(seconds)
            with suppress(psutil.Error):
                for each in (*self._process.children(recursive=True), self._process):
                    each.kill()
        return None
