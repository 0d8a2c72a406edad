"""Whether this process can be forked without a child hanging or reading another's replies."""

from __future__ import annotations

import os
import stat
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_convergence.plugin.launch import Launch, open_files
from pytest_convergence.text import quoted

NO_FORK = "CONVERGENCE_NO_FORK"
# pytest-rerunfailures' server and tqdm's monitor: no trial depends on either.
_HARMLESS_THREADS = ("(run_server)", "TMonitor")


def forking_is_on() -> bool:
    return sys.platform == "linux" and os.environ.get(NO_FORK, "") in ("", "0")


def why_not_fork(config: pytest.Config) -> str | None:
    """A clause that names the obstacle, if there is one."""
    if not forking_is_on():
        return "forking is off"
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    for thread in others:
        if not any(name in repr(thread) for name in _HARMLESS_THREADS):
            return f"a thread is running ({quoted(thread.name)}), which a fork would lose"
    for fd in _project_descriptors(config):
        if not _can_reopen(fd):
            name = Path(f"/proc/self/fd/{fd}").readlink()
            return f"{quoted(name)} is open, which forked workers would share"
    if _lasting_threads() > 1 + len(others):
        return "a native library has started threads, which a fork would lose"
    return None


def fork() -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the harmless threads
        return os.fork()


def files_to_reopen(config: pytest.Config) -> list[int]:
    """The project's logs and inputs, of which each forked worker opens a copy."""
    return list(filter(_can_reopen, _project_descriptors(config)))


def reopen(fd: int) -> None:
    own = os.open(f"/proc/self/fd/{fd}", _flags(fd))
    os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(own, fd, inheritable=os.get_inheritable(fd))
    os.close(own)


def _project_descriptors(config: pytest.Config) -> Iterator[int]:
    files, own = open_files(), set(Launch.of(config).own_files)
    if listener := getattr(getattr(config, "failures_db", None), "sock", None):
        own.add(files.get(listener.fileno(), (0, 0)))  # pytest-rerunfailures'
    log = config.getoption("log_file", None) or (
        config.pluginmanager.has_plugin("logging") and config.getini("log_file")
    )
    for path in filter(None, (os.devnull, "/dev/urandom", log)):
        with suppress(OSError):
            facts = Path(str(path)).stat()
            own.add((facts.st_dev, facts.st_ino))
    return (fd for fd, file in files.items() if file not in own)


def _can_reopen(fd: int) -> bool:
    """A file that is only read, or only added to. Elsewhere workers would overwrite each other."""
    access = _flags(fd) & (os.O_ACCMODE | os.O_APPEND)
    return stat.S_ISREG(os.fstat(fd).st_mode) and access in (os.O_RDONLY, os.O_WRONLY | os.O_APPEND)


def _flags(fd: int) -> int:
    import fcntl  # not on Windows

    return fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW


def _lasting_threads() -> int:
    """A library that is ready for forks, as OpenBLAS is, ends its threads at the first one."""
    if not (child := fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return len(list(Path("/proc/self/task").glob("*")))
