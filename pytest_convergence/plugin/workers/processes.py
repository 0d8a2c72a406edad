"""Workers as their parent sees them, and the keeper that ends them when the parent is gone."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from typing import IO

import psutil

from pytest_convergence.plugin.workers.messages import Channel

_KEEP = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"
_REAPING_SECONDS = 2.0
_LOG_BYTES = 20_000


class Keeper:
    """The workers, and whatever their trials start, share one process group with a keeper.

    The keeper kills that group as soon as pytest is gone, however it went. Windows has no such
    groups: there a worker leaves when it finds its channel closed.
    """

    def __init__(self) -> None:
        self.channels: list[Channel] = []  # the parent's ends, which a forked worker must close

    @cached_property
    def group(self) -> int:
        from multiprocessing.connection import Pipe

        watched, lifeline = Pipe(duplex=False)
        self.channels.append(lifeline)
        with watched:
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


class Process:
    """A worker, and the channel to it. A spawned one has a `log` of what its pytest printed."""

    def __init__(
        self, process: psutil.Process, channel: Channel, log: IO[bytes] | None = None
    ) -> None:
        self._process, self.channel, self._log = process, channel, log
        self.printed = ""  # the log's end, once it has ended
        self.pid = process.pid
        self.is_collecting = log is not None

    def has_exited(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return self._process.status() == psutil.STATUS_ZOMBIE
        return True

    def read(self) -> bytes | None:
        """Its next message, or None if it has died."""
        with suppress(EOFError, OSError):
            # A process that it forked keeps the channel of a dead worker open.
            while not self.channel.poll(0.5):
                if self.has_exited():
                    return None
            return self.channel.recv_bytes()
        return None

    def interrupt(self) -> None:
        if sys.platform != "win32":  # where the console tells every process itself
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(signal.SIGINT)

    def end(self, patience: float = 0) -> str:
        """End the worker once it has had so many seconds to leave, and say how it ended."""
        self.channel.close()
        code = self._wait(patience)
        if self._log and not self._log.closed:
            with self._log as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
                self.printed = log.read().decode(errors="replace")
        return _described(code)

    def _wait(self, patience: float) -> int | None:
        for seconds in (patience, _REAPING_SECONDS):
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                return self._process.wait(seconds)
            with suppress(psutil.Error):
                for each in (*self._process.children(recursive=True), self._process):
                    each.kill()
        return None


def _described(code: int | None) -> str:
    if code is None:  # it was not our child
        return "its connection was lost"
    return f"exit code {code}" if code >= 0 else f"signal {-int(code)}, {signal.strsignal(-code)}"
