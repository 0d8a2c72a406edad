"""Forking a worker, where no child would hang or read another's replies."""

from __future__ import annotations

import os
import signal
import stat
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_convergence.plugin import private
from pytest_convergence.plugin.execute.threads import flush_and_exit
from pytest_convergence.plugin.launch import Launch, open_files
from pytest_convergence.plugin.workers.messages import Channel
from pytest_convergence.text import quoted

NO_FORK = "CONVERGENCE_NO_FORK"


def forking_is_on() -> bool:
    return sys.platform == "linux" and os.environ.get(NO_FORK, "") in ("", "0")


def why_not_fork(config: pytest.Config) -> str | None:
    """A clause that names the obstacle, if there is one."""
    if not forking_is_on():
        return "forking is off"
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    for thread in others:
        if not private.is_harmless(thread):
            return f"a thread is running ({quoted(thread.name)}), which a fork would lose"
    for fd in _project_descriptors(config):
        if not _can_reopen(fd):
            name = Path(f"/proc/self/fd/{fd}").readlink()
            return f"{quoted(name)} is open, which forked workers would share"
    # A library that is ready for forks, as OpenBLAS is, ends its threads at the first one.
    if not (child := _fork()):
        os._exit(0)
    os.waitpid(child, 0)
    if len(list(Path("/proc/self/task").glob("*"))) > 1 + len(others):
        return "a native library has started threads, which a fork would lose"
    return None


class Forker:
    """Makes copies of this process, each of which calls `serve` and then ends."""

    def __init__(self, config: pytest.Config, serve: Callable[[Channel], None]) -> None:
        self._config, self._serve = config, serve
        self._files = list(filter(_can_reopen, _project_descriptors(config)))
        self._temporary = private.temporary_folder(config)

    def fork(self, parent: Channel, group: int, others: Iterable[Channel]) -> int:
        """Start a worker in a process group, and return its id. It closes the `others`."""
        if pid := _fork():
            return pid
        status = 1
        try:
            os.setpgid(0, group)
            for channel in others:
                channel.close()
            self._detach()
            self._serve(parent)
            _save_coverage()
            status = 0
        except (KeyboardInterrupt, ConnectionError, EOFError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:  # it must never return into pytest's exit, which is the parent's
            flush_and_exit(status)

    def _detach(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for fd in self._files:  # the project's logs and inputs, whose position would be shared
            own = os.open(f"/proc/self/fd/{fd}", _flags(fd))
            os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, fd, inheritable=os.get_inheritable(fd))
            os.close(own)
        # Python reseeds `random` after a fork. These would repeat one stream in every worker.
        for name in ("numpy.random", "torch"):
            if module := sys.modules.get(name):
                module.seed()
        temporary = self._temporary and self._temporary / f"worker-{os.getpid()}"
        private.detach_from_parent(self._config, temporary)


def _fork() -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the harmless threads
        return os.fork()


def _save_coverage() -> None:
    module = sys.modules.get("coverage")
    if measuring := module and module.Coverage.current():
        measuring.stop()
        measuring.save()


def _project_descriptors(config: pytest.Config) -> list[int]:
    own = set(Launch.of(config).own_files)
    log = config.getoption("log_file", None) or (
        config.pluginmanager.has_plugin("logging") and config.getini("log_file")
    )
    for file in filter(None, (os.devnull, "/dev/urandom", log, private.rerun_socket(config))):
        with suppress(OSError):
            facts = os.stat(file)  # noqa: PTH116 - one is a descriptor
            own.add((facts.st_dev, facts.st_ino))
    return [fd for fd, file in open_files().items() if file not in own]


def _can_reopen(fd: int) -> bool:
    """A file that is only read, or only added to. Elsewhere workers would overwrite each other."""
    access = _flags(fd) & (os.O_ACCMODE | os.O_APPEND)
    return stat.S_ISREG(os.fstat(fd).st_mode) and access in (os.O_RDONLY, os.O_WRONLY | os.O_APPEND)


def _flags(fd: int) -> int:
    import fcntl  # not on Windows

    return fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW
