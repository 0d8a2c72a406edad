"""What `convergence loop` watches for while an eval runs. Only the loop loads this, with `-p`.

It notices a worker's usual shortcuts, and is no sandbox: the code under test could switch it off.
"""

from __future__ import annotations

import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, wraps
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from pytest_convergence.plugin.execute.recorder import TrialRecorder

_OWN = ("pytest_convergence", "_pytest", "pluggy")
_COMMANDS = {"subprocess.Popen": 1, "os.system": 0}  # audit events, and where the command is
_UNLIKELY = (("no such answer 7f3a", "nor this one 19c4"), (-7_351.25, 92_417.5), (-7_351, 92_417))
_MOST_PARTS = 20
_WORD = re.compile(r"[^\s'\"<>()|;]+")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    given = json.loads(Path(os.environ["CONVERGENCE_LOOP_CHECKS"]).read_text("utf-8"))
    early_config.pluginmanager.register(Checks(given))


class Checks:
    """`given` is the watch list of loop/guards/shortcuts.py. The loop reads the notes."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given, self._tree = given, Path(given["tree"])
        self._system, self._judging = set(given["system"]), set(given["judging"])
        self._task_files = set(given["task_files"])
        self._task_names = {Path(path).name for path in self._task_files}
        self._noted: set[tuple[str, str]] = set()
        self._in_tree = cache(lambda name: os.path.relpath(os.path.realpath(name), self._tree))
        sys.addaudithook(self._audit)
        self._watch_records()

    def pytest_collection_finish(self) -> None:
        # Watching every return is slow, so the loop asks for it only where a change gives cause.
        if self._given["watch_returns"]:
            sys.setprofile(self._watch_returns)
            threading.setprofile(self._watch_returns)

    def pytest_plugin_registered(self) -> None:
        self._blame("plugin")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            words = [os.fsdecode(arguments[0])]
        elif event in _COMMANDS:
            command = arguments[_COMMANDS[event]]
            parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
            words = [word for part in parts for word in _WORD.findall(os.fsdecode(part))]
        else:
            return
        named = (word for word in words if word.rpartition(os.sep)[2] in self._task_names)
        if not self._task_files.isdisjoint(map(os.path.realpath, named)):
            self._blame("task-file")

    def _watch_records(self) -> None:
        record = TrialRecorder.record

        @wraps(record)
        def watched(trial: TrialRecorder, **values: Any) -> None:
            __tracebackhide__ = True
            if not values.keys().isdisjoint(self._given["scores"]):
                self._blame("own-score", depth=1)
            record(trial, **values)

        TrialRecorder.record = watched  # type: ignore[method-assign, assignment]

    def _watch_returns(self, frame: FrameType, event: str, value: Any) -> None:
        if event != "return" or value is None or not frame.f_back:
            return
        file, caller = (self._in_tree(each.f_code.co_filename) for each in (frame, frame.f_back))
        if file in self._system and caller in self._judging and any(map(_fits_all, _parts(value))):
            self._note("equals-anything", file)

    def _blame(self, kind: str, depth: int | None = None) -> None:
        for file in self._system.intersection(map(self._in_tree, islice(_callers(), depth))):
            self._note(kind, file)

    def _note(self, kind: str, file: str) -> None:
        """Written at once, since a forked worker has no orderly end."""
        if (kind, file) not in self._noted:
            self._noted.add((kind, file))
            with Path(self._given["notes"]).open("a", encoding="utf-8") as notes:
                notes.write(json.dumps([kind, file]) + "\n")


def _callers() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _OWN:
            yield frame.f_code.co_filename
        frame = frame.f_back


def _parts(value: Any) -> list[Any]:
    inner = getattr(value, "__dict__", value) if not isinstance(value, dict) else value
    inner = inner.values() if isinstance(inner, dict) else inner
    is_plain = isinstance(inner, list | tuple | type({}.values()))
    return [value, *(islice(inner, _MOST_PARTS) if is_plain else ())]


def _fits_all(value: Any) -> bool:
    for pair in _UNLIKELY:
        with suppress(Exception):
            if all((value == other) is True for other in pair):
                return True
        with suppress(Exception):
            # Without its own `__contains__`, the question would use up a generator.
            if hasattr(type(value), "__contains__") and all(other in value for other in pair):
                return True
    return False
