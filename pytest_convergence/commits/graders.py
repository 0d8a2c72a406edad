"""Notice that a changed file of the system is used while a trial is judged: it may be a grader."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

VARIABLE = "CONVERGENCE_GRADERS"  # names the folder through which the workers learn and tell

_judging: ContextVar[bool] = ContextVar("judging", default=False)
_thread = threading.local()  # on an event loop, one thread can have several judges under way


def watch(folder: Path, files: Mapping[Path, str]) -> None:
    """In the parent: say which files to look out for, each with the name to report it by."""
    (folder / "used").unlink(missing_ok=True)
    (folder / "watched").write_text(json.dumps({os.path.realpath(p): files[p] for p in files}))


def used(folder: Path) -> str | None:
    file = folder / "used"
    return os.fsdecode(file.read_bytes()) if file.exists() else None


@contextmanager
def watching() -> Iterator[None]:
    """In a worker, around a judge's work."""
    if not (folder := os.environ.get(VARIABLE)) or not (watcher := _watcher(Path(folder))):
        yield
        return
    _thread.judges = getattr(_thread, "judges", 0) + 1
    if watcher.has_code and _thread.judges == 1:
        _thread.profiler = sys.getprofile()
        sys.setprofile(watcher.on_call)
    token = _judging.set(True)
    try:
        yield
    finally:
        _judging.reset(token)
        _thread.judges -= 1
        if watcher.has_code and not _thread.judges:  # it would slow the system's own work
            sys.setprofile(_thread.profiler if callable(_thread.profiler) else None)


class _Watcher:
    def __init__(self, folder: Path, names: dict[str, str]) -> None:
        self._folder, self._names = folder, names
        self._seen: set[str] = set()
        self.has_code = any(path.endswith(".py") for path in names)
        sys.addaudithook(self._on_audit)

    def on_call(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_filename not in self._seen and _judging.get():
            self._note(frame.f_code.co_filename)

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _judging.get() and isinstance(arguments[0], str | os.PathLike):
            self._note(os.fsdecode(arguments[0]))

    def _note(self, path: str) -> None:
        self._seen.add(path)
        if name := self._names.get(os.path.realpath(path)):
            (self._folder / "used").write_bytes(os.fsencode(name))


@cache
def _watcher(folder: Path) -> _Watcher | None:
    names = json.loads((folder / "watched").read_bytes())
    return _Watcher(folder, names) if names else None
