"""Run one of the user's commands so that it cannot outlive its time, or the loop."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import IO

from pytest_convergence.loop.roles.answers import last_words
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import number, quoted

KEPT_BYTES = 500_000  # of each stream, from its end
_CANNOT_START = (126, 127)  # the shell's codes for a program that is not executable, or not found
# An interpreter that cannot find its script exits as a failing script would.
_NO_SCRIPT = re.compile(r"\S*python[\d.]*: (can't open file|No module named) |sh: 0: can")
_PROGRAM = re.compile(
    r"(?:^|[;&|\n])\s*(?:(?:uv|poetry) run\s+)?"
    r"(?:(?:\S*python[\d.]*|sh|bash|node|ruby|perl)\s+(?:-\w\s+)*)?[\"']?([\w./-]+)"
)
_DRAIN_SECONDS = 1
_STOP_SECONDS = 0.2  # at most, until a command notices `stopped`
# Its input closes when the loop dies, even by SIGKILL, so no worker runs on unwatched.
_GUARD = 'read -r _; kill -s KILL -- "-$0"'


@dataclass(frozen=True)
class Finished:
    code: int | None  # None: it ran out of time
    stdout: str  # secrets are masked in both streams
    stderr: str
    seconds: float

    @property
    def started(self) -> bool:
        last = self.stderr.strip().rpartition("\n")[2]
        return self.code not in _CANNOT_START and not (self.code and _NO_SCRIPT.match(last))

    @property
    def output(self) -> str:
        return "\n".join(filter(None, (self.stdout.strip(), self.stderr.strip())))

    @property
    def fate(self) -> str:
        """How it ended, as a predicate that holds none of its output."""
        if self.code is None:
            return f"was stopped after {number(self.seconds)} s"
        if self.code < 0:
            return f"was killed by signal {-self.code}"
        return f"exited with code {self.code}" if self.started else "could not be started"

    @property
    def failure(self) -> str:
        """How it ended, with its last words."""
        last = last_words(self.output, failed=True)
        return f"{self.fate}: {quoted(last, 200)}" if last else self.fate


def programs(command: str | None) -> set[str]:
    """The programs and scripts that a command starts."""
    return {os.path.normpath(name) for name in _PROGRAM.findall(command or "")}


def run_command(
    command: str,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    brief: Path | None,
    stopped: Event,
) -> Finished:
    """Run a shell command in a process group of its own, none of which is left when it ends.

    A brief is its input. Another thread can end it early by setting `stopped`.
    """
    start = time.monotonic()
    # Without a brief it is a check or an eval, whose last line must not hide an earlier failure.
    options = "-c" if brief else "-ec"
    with (brief or Path(os.devnull)).open("rb") as source:
        process = subprocess.Popen(
            ["/bin/sh", options, command, "sh"],
            cwd=cwd,
            env=env,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
    guard = ["/bin/sh", "-c", _GUARD, str(process.pid)]
    with subprocess.Popen(
        guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ):
        streams = [_Tail(pipe) for pipe in (process.stdout, process.stderr) if pipe]
        # Waiting in a thread ends the moment that the command does; `wait(timeout)` polls.
        waiter = Thread(target=process.wait, daemon=True)
        waiter.start()
        while waiter.is_alive() and not stopped.is_set():
            if (left := start + timeout - time.monotonic()) <= 0:
                break
            waiter.join(min(left, _STOP_SECONDS))
        code = process.returncode
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        waiter.join()
    stdout, stderr = (stream.text() for stream in streams)
    return Finished(code, stdout, stderr, time.monotonic() - start)


class _Tail(Thread):
    """Reads a pipe to its end, and keeps only the last of it."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(daemon=True)
        self._pipe = pipe
        self._kept = bytearray()
        self._cut = False
        self.start()

    def run(self) -> None:
        with self._pipe:
            while chunk := self._pipe.read(65_536):
                self._kept += chunk
                self._cut |= len(self._kept) > KEPT_BYTES
                del self._kept[:-KEPT_BYTES]

    def text(self) -> str:
        self.join(_DRAIN_SECONDS)  # a daemon that left the group may hold the pipe open
        text = Secrets().mask(bytes(self._kept).decode(errors="replace"))
        # The cut may have split a secret, whose remainder no mask would find.
        return text[len(text) // 50 :] if self._cut else text
