"""A loop's folder: its state, its log, and what each round left."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from pytest_convergence.errors import InputError
from pytest_convergence.loop.output.overview import state_page
from pytest_convergence.loop.state import FORMAT, State
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.files import decode_stored, write_whole
from pytest_convergence.store.folder import writing_to

# What a project without git gets in place of the branches.
CERTIFIED_PATCH, UNCONFIRMED_PATCH = "certified.patch", "unconfirmed.patch"


class LoopFolder:
    def __init__(self, out: Path, loop_file: Path) -> None:
        self.name = re.sub(r"[^\w-]+", "-", loop_file.stem).strip("-") or "loop"
        self.path = out / "loop" / self.name
        self.state, self.log = self.path / "state.json", self.path / "log.jsonl"
        self.page = self.path / "STATE.md"
        self.secrets = Secrets()

    def locked(self) -> AbstractContextManager[object]:
        """The system frees the lock if the loop is killed."""
        with writing_to(self.path):
            # The results folder too hides itself from git, if this is what makes it.
            for folder in (self.path.parents[1], self.path.parent):
                if not folder.exists():
                    folder.mkdir(parents=True, exist_ok=True)
                    (folder / ".gitignore").write_bytes(b"*\n")
        try:
            return FileLock(self.path.with_name(f".{self.name}.lock")).acquire(timeout=0)
        except Timeout:
            cure = "Stop it, or give this one a file with another name."
            raise InputError(f"Another loop is using {self.path}. {cure}") from None

    def load(self) -> State | None:
        if not self.state.is_file():
            return None
        return decode_stored(self.state.read_bytes(), State, newest=FORMAT, source=self.state)

    def save(self, state: State, *, pages: bool = True) -> None:
        """state.json is the one record. The `pages`, which are the log and STATE.md, follow it."""
        state = self.secrets.scrub(state)
        self.write(self.state, msgspec.json.format(msgspec.json.encode(state)) + b"\n")
        if pages:
            self.write(self.log, msgspec.json.Encoder().encode_lines(state.rounds))
            self.write(self.page, state_page(state))

    def keep(self, number: int, name: str, text: str) -> None:
        """Save a brief, a patch or a command's output with its round."""
        self.write(self.path / "rounds" / f"{number:03}" / name, self.masked(text))

    def masked(self, text: str) -> bytes:
        return self.secrets.mask(text).encode(errors="backslashreplace")

    def write(self, path: Path, content: str | bytes) -> None:
        with writing_to(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content)

    def shelve(self) -> None:
        """Make way for a new loop, and keep the old one's files beside it."""
        if self.path.exists():
            self.path.rename(self.path.with_name(f"{self.name}.{datetime.now():%Y%m%d-%H%M%S-%f}"))
