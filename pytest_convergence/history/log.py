"""The file history.jsonl: lines are only ever added, under a lock."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path

import msgspec
from filelock import FileLock

from pytest_convergence.errors import InputError
from pytest_convergence.history.entries import FORMAT, Entry
from pytest_convergence.model.settings import Settings
from pytest_convergence.readers.parsing.files import lines_from_end
from pytest_convergence.store.files import NewerFormatError, decode_stored

NAME = "history.jsonl"
_BOM = b"\xef\xbb\xbf"
_LINE_START = b'{"format":'
_NUMBER_PARTS = (b"-", b"+", b".", b"e")  # a cut after one of these reads as a bad number


def history_path(settings: Settings, root: Path) -> Path:
    """The `history` setting names the file, or a folder that holds it."""
    path = root / Path(settings.history or Path(settings.out, NAME)).expanduser()
    return path / NAME if path.is_dir() else path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs out, so that reading the looks left and spending one is a single step."""
    lock = _lock(path.resolve())
    with _explained(path):
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def append(path: Path, entry: Entry) -> None:
    with locked(path), _explained(path), path.open("a+b") as file:
        torn = False
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            torn = file.read(1) != b"\n"
        file.write(b"\n" * torn + msgspec.json.encode(entry) + b"\n")


def read(path: Path) -> Iterator[Entry]:
    """Every run, the oldest first."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from decoded(file, path)


def last(path: Path, count: int, *, suite: str | None) -> list[Entry]:
    """A suite's newest runs, the oldest first. The file is read from its end, as far as needed."""
    with suppress(FileNotFoundError):
        own = (entry for entry in decoded(lines_from_end(path), path) if entry.suite == suite)
        return list(islice(own, count))[::-1]
    return []


def decoded(lines: Iterable[bytes], path: Path) -> Iterator[Entry]:
    """Lines torn by a kill or a full disk are passed over. Other damage could hide a look."""
    for raw in lines:
        line = raw.removeprefix(_BOM).strip(b" \t\r\n\0")
        if not line:
            continue
        try:
            yield decode_stored(line, Entry, newest=FORMAT, source=f"A line of {path}")
        except NewerFormatError:
            raise
        except InputError as error:
            if not _is_torn(line):
                start = line[:60].decode(errors="replace")
                raise InputError(
                    f"{error} The line starts with {start!r}. Delete that line, or name another "
                    "file in the `history` setting."
                ) from None


def _is_torn(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return _LINE_START.startswith(line[: len(_LINE_START)]) and (
            "truncated" in str(error) or line.endswith(_NUMBER_PARTS)
        )
    return False


@cache
def _lock(path: Path) -> FileLock:
    """One object a file, which a thread that holds it may take again."""
    return FileLock(path.with_name(f".{path.name}.lock"))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write the history {path}: {error.strerror or error}. "
            "Free some space, or name another file in the `history` setting."
        ) from None
