"""A claim is the right to send a request while others wait. It ends when its process does.

Each is a lock on one byte of an empty file, since a lock file for each takes half a millisecond.
"""

from __future__ import annotations

import os
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

Release = Callable[[], None]

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, byte: int, *, locked: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, byte: int, *, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)


# File locks do not keep a process's threads apart, and closing a file drops all its locks.
_held: dict[str, tuple[int, set[int]]] = {}  # each file's one descriptor, and its locked bytes
_mutex = threading.RLock()  # a stream that is garbage-collected may release at any moment


def claim(path: str, key: str) -> Release | None:
    """None while another thread, task or process has it."""
    byte = zlib.crc32(key.encode()) // 2
    with _mutex:
        if path not in _held:
            _held[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), set()
        descriptor, locked = _held[path]
        if byte in locked:
            return None
        locked.add(byte)
        try:
            _set_lock(descriptor, byte, locked=True)
        except OSError as error:
            _forget(path, byte)
            if isinstance(error, BlockingIOError | PermissionError):
                return None
            raise
    return partial(_release, path, byte)


def _release(path: str, byte: int) -> None:
    with _mutex:
        with suppress(OSError):
            _set_lock(_held[path][0], byte, locked=False)
        _forget(path, byte)


def _forget(path: str, byte: int) -> None:
    descriptor, locked = _held[path]
    locked.remove(byte)
    if not locked:
        del _held[path]
        with suppress(OSError):
            os.close(descriptor)
