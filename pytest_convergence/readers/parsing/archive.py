"""JSON members of a zip archive, refusing one that unpacks to more than any real log does."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.files import parse_json
from pytest_convergence.text import quoted

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

MAX_MEMBER_BYTES = 250_000_000
# An archive may unpack to this many times its size, or to this many bytes, whichever is more.
MAX_RATIO = 200
ALWAYS_ALLOWED_BYTES = 500_000_000
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
# A member may lie about its size, and zipfile unpacks all of each piece that it reads.
_PIECE = 4096


def check_unpacked_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with _opened(path) as archive:
            _check_sizes(path, archive.infolist())


def json_members(path: Path, wanted: Callable[[str], object]) -> Iterator[tuple[str, Any]]:
    """The name and value of each wanted member. Of two with one name, the later one counts."""
    with _opened(path) as archive:
        members = {m.filename: m for m in archive.infolist() if wanted(m.filename)}
        _check_sizes(path, members.values())
        for name, member in members.items():
            if member.compress_type not in _METHODS:
                raise ValueError(f"{quoted(name)} is compressed in an unknown way")
            with archive.open(member) as file:
                yield name, parse_json(b"".join(iter(partial(file.read, _PIECE), b"")))


def _check_sizes(path: Path, members: Iterable[zipfile.ZipInfo]) -> None:
    sizes = [member.file_size for member in members]
    allowed = max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * path.stat().st_size)
    if sum(sizes) > allowed or max(sizes, default=0) > MAX_MEMBER_BYTES:
        raise InputError(
            f"{path} unpacks to {sum(sizes):,} bytes. The limits are {allowed:,} in all "
            f"and {MAX_MEMBER_BYTES:,} for one part. Export its scores as CSV."
        )


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path} is a damaged or unfinished archive ({error}). Copy or write it again."
        ) from None
