"""Notice that one side talks to a server which the other started, as at a fixed port it would."""

from __future__ import annotations

import sys
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import psutil

from pytest_convergence.commits.startup.sitecustomize import VARIABLE as GUARD

_LOCAL = frozenset({"127.0.0.1", "::1", "localhost", "0.0.0.0"})
_MOST_PORTS = 20  # a fixed port is among the first, and each costs a look at every process


def note_connections(folder: Path, *, is_control: bool) -> None:
    """In a worker: tell the parent of each port on this machine that it connects to."""
    seen: set[int] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and isinstance(address := arguments[1], tuple):
            host, port = address[:2]
            if host in _LOCAL and port not in seen and len(seen) < _MOST_PORTS:
                seen.add(port)
                with (folder / "ports").open("a") as file:
                    file.write(f"{is_control:d} {port}\n")

    sys.addaudithook(note)


class ServerWatch:
    """In the parent. `folder` is the guard's too, which marks the control's processes."""

    def __init__(self, folder: Path, shared_hosts: Collection[str]) -> None:
        self._folder = folder
        self._shared = {host.rpartition(":")[2].strip("/") for host in shared_hosts}
        self._checked: set[str] = set()
        (folder / "ports").write_text("")

    def crossed_port(self) -> int | None:
        for line in set((self._folder / "ports").read_text().splitlines()) - self._checked:
            side, _, port = line.partition(" ")
            if port not in self._shared and self._sides_listening(int(port)) == {side == "0"}:
                return int(port)
            self._checked.add(line)
        return None

    def _sides_listening(self, port: int) -> set[bool]:
        """True for the control. A server that this run did not start is on neither side."""
        sides, parent = set(), psutil.Process()
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                listening = (c for c in process.net_connections("tcp") if c.status == "LISTEN")
                if any(each.laddr.port == port for each in listening):
                    line = takewhile(lambda each: each != parent, (process, *process.parents()))
                    sides.add(any(each.environ().get(GUARD) == str(self._folder) for each in line))
        return sides
