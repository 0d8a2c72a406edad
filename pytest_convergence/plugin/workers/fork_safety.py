"""Whether this process can be forked without a child hanging or reading another's replies."""

from __future__ import annotations

import os
import socket
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from pytest_convergence.text import quoted

# pytest-rerunfailures' server and tqdm's monitor: no trial depends on either.
_HARMLESS_THREADS = ("(run_server)", "TMonitor")


def why_not_fork() -> str | None:
    """A clause that names the obstacle, if there is one."""
    if sys.platform != "linux":
        return "forking is only safe on Linux"
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    for thread in others:
        if not any(name in repr(thread) for name in _HARMLESS_THREADS):
            return f"a thread is running ({quoted(thread.name)}), which a fork would lose"
    if _lasting_threads() > 1 + len(others):
        return "a native library has started threads, which a fork would lose"
    if _holds_connection():
        return "a network connection is open, which forked workers would share"
    return None


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the harmless threads
        return os.fork()


def _lasting_threads() -> int:
    """A library that is ready for forks, as OpenBLAS is, ends its threads at the first one."""
    if not (child := fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return len(list(Path("/proc/self/task").glob("*")))


def _holds_connection() -> bool:
    for entry in list(Path("/proc/self/fd").glob("*")):
        with suppress(OSError):
            if not entry.is_socket():
                continue
            found = socket.socket(fileno=int(entry.name))
            try:
                if found.family in (socket.AF_INET, socket.AF_INET6) and found.getpeername():
                    return True
            finally:
                found.detach()
    return False
