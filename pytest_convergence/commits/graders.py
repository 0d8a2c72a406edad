"""Notice that a changed file of the system is used while a trial is judged: it may be a grader."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

_judging: ContextVar[bool] = ContextVar("judging", default=False)
_thread = threading.local()  # on an event loop, one thread can have several judges under way


class _Watch:
    def __init__(self, top: Path, names: Iterable[str]) -> None:
        self.used: set[str] = set()
        self._names = {os.path.realpath(top / name): name for name in names}
        self._seen: set[str] = set()
        self.has_code = any(path.endswith(".py") for path in self._names)

    def on_call(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_filename not in self._seen and _judging.get():
            self._note(frame.f_code.co_filename)

    def on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _judging.get() and isinstance(arguments[0], str | os.PathLike):
            self._note(os.fsdecode(arguments[0]))

    def _note(self, path: str) -> None:
        self._seen.add(path)
        if name := self._names.get(os.path.realpath(path)):
            self.used.add(name)


_watch: _Watch | None = None


def watch(top: Path, names: Iterable[str]) -> set[str]:
    """Watch these files for the life of this process. The set gains each one that a judge uses."""
    global _watch
    _watch = _Watch(top, names)
    sys.addaudithook(_watch.on_audit)
    return _watch.used


@contextmanager
def watching() -> Iterator[None]:
    """Around a judge's work."""
    if _watch is None:
        yield
        return
    _thread.judges = getattr(_thread, "judges", 0) + 1
    if _watch.has_code and _thread.judges == 1:
        _thread.profiler = sys.getprofile()
        sys.setprofile(_watch.on_call)
    token = _judging.set(True)
    try:
        yield
    finally:
        _judging.reset(token)
        _thread.judges -= 1
        if _watch.has_code and not _thread.judges:  # it would slow the system's own work
            sys.setprofile(_thread.profiler if callable(_thread.profiler) else None)
