"""Answers on disk, a file for each, shared by every process of a project.

Any fault here reads as a missing answer, so it costs a call and nothing else.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import threading
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_convergence.calls import claims

MAX_BYTES = 512 * 2**20
MAX_ANSWER_BYTES = 16 * 2**20
DAY = 86_400
_BLOCK = 4096  # what the smallest file takes
_ABANDONED_AFTER = 30 * DAY


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    body: bytes
    content_type: str
    seconds: float
    run: str
    time: float


def store_folder(root: Path) -> Path:
    """Outside the results folder, which people upload and pass on."""
    if chosen := os.environ.get("CONVERGENCE_CALLS"):
        return Path(chosen).absolute()
    return _all_projects() / hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]


def _all_projects() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("pytest-convergence") / "calls"


class Store:
    def __init__(self, folder: Path, *, days: float, max_bytes: int = MAX_BYTES) -> None:
        self._project, self._folder = folder, folder / "answers"
        self._lifetime, self._max_bytes = days * DAY, max_bytes
        self._opened = time.time()
        self._written: int | None = None  # by this process since it pruned

    def get(self, key: str, *, run: str, reuse: bool) -> Answer | None:
        """The answer that this run got or, with `reuse`, any that is young enough."""
        try:
            content = zlib.decompress((self._folder / key).read_bytes())  # which checks its sum
            stored_key, answer = msgspec.msgpack.decode(content, type=tuple[str, Answer])
        except (OSError, ValueError, zlib.error):
            return None
        wanted = answer.run == run or (reuse and 0 <= time.time() - answer.time <= self._lifetime)
        return answer if wanted and stored_key == key else None

    def put(self, key: str, answer: Answer) -> None:
        if len(answer.body) > MAX_ANSWER_BYTES:
            return
        content = zlib.compress(msgspec.msgpack.encode((key, answer)), 1)
        partial = self._folder / f"{key}.{os.getpid()}.{threading.get_ident()}"
        try:
            self._prepare()
            partial.write_bytes(content)
            partial.replace(self._folder / key)
            self._written = (self._written or 0) + len(content) + _BLOCK
        except OSError:
            self.discard([partial.name])

    def discard(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(OSError):
                (self._folder / key).unlink()

    def claim(self, key: str) -> claims.Release | None:
        """None while another thread, task or process is sending this request."""
        try:
            self._prepare()
            return claims.claim(f"{self._project}{os.sep}claims", key)
        except OSError:  # a file system without locks, say
            return lambda: None

    def _prepare(self) -> None:
        """Make the folders on first use, and prune them now and then."""
        if self._written is None:
            self._project.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._written = 0  # only now, or another thread would go on without the folders
            stamp = self._project / "pruned"
            if not stamp.exists() or _age(stamp) > min(600, self._lifetime):
                stamp.touch()
                self._prune()
        elif self._written > self._max_bytes // 64:
            self._written = 0
            self._prune()

    def _prune(self) -> None:
        lifetime = max(self._lifetime, time.time() - self._opened)  # this run's are still needed
        keep_newest(self._folder, lifetime=lifetime, max_bytes=self._max_bytes)
        if self._project.parent == _all_projects():
            for stamp in self._project.parent.glob("*/pruned"):
                if _age(stamp) > max(_ABANDONED_AFTER, self._lifetime):
                    shutil.rmtree(stamp.parent, ignore_errors=True)


def keep_newest(folder: Path, *, lifetime: float, max_bytes: int) -> None:
    """Remove what is too old, and then the oldest until the rest fits."""
    files = []
    for entry in os.scandir(folder):
        with suppress(OSError):  # another process may be pruning too
            status = entry.stat()
            files.append((status.st_mtime, status.st_size + _BLOCK, entry.name))
    oldest_kept, total = time.time() - lifetime, 0
    for modified, size, name in sorted(files, reverse=True):
        total += size
        if modified < oldest_kept or total > max_bytes:
            with suppress(OSError):
                (folder / name).unlink()


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
