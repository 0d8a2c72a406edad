"""A loop's folder: its state, its log, and what each round left."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from pytest_convergence.errors import InputError
from pytest_convergence.loop.config import Item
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
        self.state, self.log, self.page = (
            self.path / name for name in ("state.json", "log.jsonl", "STATE.md")
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        """The system frees the lock if the loop is killed."""
        lock = FileLock(self.path.with_name(f".{self.name}.lock"), timeout=0)
        with writing_to(self.path):
            # The results folder too hides itself from git, if this is what makes it.
            made = [folder for folder in self.path.parents[:2] if not folder.exists()]
            self.path.parent.mkdir(parents=True, exist_ok=True)
            for folder in made:
                (folder / ".gitignore").write_bytes(b"*\n")
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another loop is using {self.path}. Stop it, or give this one a file with "
                "another name."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def load(self) -> State | None:
        if not self.state.is_file():
            return None
        return decode_stored(self.state.read_bytes(), State, newest=FORMAT, source=self.state)

    def save(self, state: State) -> None:
        """state.json is the one record. The log and the page are drawn from it, so they agree."""
        state = Secrets().scrub(state)
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            write_whole(self.state, msgspec.json.format(msgspec.json.encode(state)) + b"\n")
            write_whole(self.log, msgspec.json.Encoder().encode_lines(state.rounds))
            write_whole(self.page, state_page(state))

    def keep(self, number: int, name: str, text: str) -> Path:
        """Save a brief, a patch or a command's output with its round."""
        path = self.path / "rounds" / f"{number:03}" / name
        with writing_to(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, Secrets().mask(text).encode(errors="backslashreplace"))
        return path

    def keep_rubric(self, items: Mapping[str, Item]) -> str:
        import yaml

        path = self.path / "rubric.yaml"
        text = yaml.safe_dump(msgspec.to_builtins(items), sort_keys=False, allow_unicode=True)
        write_whole(path, text)
        return os.path.relpath(path)

    def shelve(self) -> None:
        """Make way for a new loop, and keep the old one's files beside it."""
        if self.path.exists():
            self.path.rename(self.path.with_name(f"{self.name}.{datetime.now():%Y%m%d-%H%M%S-%f}"))
