"""Text and JSON from a user's file, within limits of size and with errors that say where."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.text import quoted

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_LINE_CHARS = 100_000_000
MAX_DOCUMENT_BYTES = 500_000_000  # of a file that has to be parsed in one piece
_BLOCK = 1 << 16
_DEEPEST_LISTED = 4

# A row, and where it stands in its file: a line number, or words such as "entry 3".
Place = int | str
Located = tuple[Place, dict[str, Any]]


def where(path: Path, place: Place) -> str:
    return f"{path}, line {place}" if isinstance(place, int) else f"{path}, {place}"


def encoding_of(path: Path) -> str:
    """UTF-8, 16 or 32, by the file's first bytes. Older code pages cannot be told apart."""
    with path.open("rb") as file:
        return json.detect_encoding(file.read(4))


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding_of(path), newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20].decode(errors="replace")
        raise InputError(
            f"{path} is not UTF-8 text, near {quoted(near)}. Save it as UTF-8. In Excel, that is "
            'Save As with the type "CSV UTF-8": plain "CSV" uses a code page that it does not name.'
        ) from None


def lines_of(path: Path) -> Iterator[str]:
    """The file's lines, each with its line end."""
    with open_text(path) as file:
        for line in iter(partial(file.readline, MAX_LINE_CHARS), ""):
            if len(line) == MAX_LINE_CHARS:
                raise _line_too_long(path)
            yield line


def lines_from_end(path: Path) -> Iterator[bytes]:
    """The lines of a UTF-8 file, the last first. Only as much is read as is asked for."""
    with path.open("rb") as file:
        position = file.seek(0, os.SEEK_END)
        rest = b""  # the end of a line whose start has not been read yet
        while position:
            size = min(position, max(_BLOCK, len(rest)))
            position = file.seek(position - size)
            rest, *lines = (file.read(size) + rest).splitlines(keepends=True) or [b""]
            yield from reversed(lines)
            if len(rest) > MAX_LINE_CHARS:
                raise _line_too_long(path)
        yield rest.removeprefix(codecs.BOM_UTF8)


def _line_too_long(path: Path) -> InputError:
    return InputError(
        f"{path} has a line of over {MAX_LINE_CHARS:,} characters. "
        "Write one row on each line, and shorten the longest texts."
    )


def check_regular(path: Path) -> None:
    if not path.is_file():
        problem = "is not a plain file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a saved file.")


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{path} is over {MAX_DOCUMENT_BYTES:,} bytes, the limit for a file that is read in "
            "one piece. Split it, or export it as JSONL or CSV."
        )


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError. Python programs write NaN and lone surrogates, which only `json` takes."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value of a JSONL file with its line, or the one value of a JSON file.

    The content decides which it is, since either is often saved under the other's name.
    """
    lines = enumerate(lines_of(path), 1)
    number = 0
    try:
        with open_text(path) as file:
            first = next(filter(str.strip, iter(partial(file.readline, MAX_LINE_CHARS), "")), "")
            try:
                value = parse_json(first)
            except ValueError:
                if first:
                    check_size(path)
                    file.seek(0)
                    yield 1, parse_json(file.read())
                return
        yield next(number for number, line in lines if line.strip()), value
        for number, line in lines:
            if not line.isspace():
                yield number, parse_json(line)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{where(path, number or getattr(error, 'lineno', 1))}: not valid JSON "
            f"({getattr(error, 'msg', error)}). Repair it, or write the file again."
        ) from None


def json_document(path: Path) -> Any:
    """What a tool wrote beside its results, or an empty mapping if that file is not there."""
    return next(json_values(path), (1, {}))[1] if path.is_file() else {}


def records(path: Path, values: Iterable[tuple[int, Any]]) -> Iterator[Located]:
    """The objects among these values, whether they stand one on a line or in a list."""
    for line, value in values:
        if type(value) is dict:
            yield line, value
            continue
        entries = enumerate(value, 1) if isinstance(value, list) else [(0, value)]
        for number, entry in entries:
            place = f"entry {number}" if number else line
            if not isinstance(entry, dict):
                raise InputError(
                    f"{where(path, place)}: expected a mapping of names to values, "
                    f"not {'nothing' if entry is None else type(entry).__name__}."
                )
            yield place, entry


def at_path(value: Any, path: str) -> Any:
    """The value at a path such as `runs.0.rows`, or None. A key may itself hold dots."""
    if isinstance(value, dict) and path in value:
        return value[path]
    head, dot, rest = path.partition(".")
    if isinstance(value, list) and head.isdecimal() and int(head) < len(value):
        return at_path(value[int(head)], rest) if dot else value[int(head)]
    for key in value if isinstance(value, dict) and dot else ():
        if path.startswith(f"{key}."):
            return at_path(value[key], path[len(key) + 1 :])
    return None


def leaves(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and value of everything that is no mapping, for advice on what to pick."""
    for key, item in value.items():
        if not isinstance(item, dict):
            yield f"{prefix}{key}", item
        elif prefix.count(".") < _DEEPEST_LISTED:
            yield from leaves(item, f"{prefix}{key}.")
