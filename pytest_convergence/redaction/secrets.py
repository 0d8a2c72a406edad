"""Keep the values of secret-looking environment variables out of everything that is written."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|CONNECTION_?STRING|_PWD$|(KEY|TOKEN)S?(_|\d|$)"
    r"|(^|_)(AUTH|AUTHORIZATION|BEARER|PASS|PAT|DSN|COOKIE|WEBHOOK)(_|$)",
    re.IGNORECASE,
)
# These say where a secret is, and masking them would mangle ordinary paths.
_LOCATION_NAME = re.compile(r"_(FILE|PATH|DIR|SOCK)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# Shorter values, such as MAX_TOKENS=512, are settings and occur in innocent text.
_SHORTEST = 8


class Secrets:
    """The secrets that are in the environment at the moment of making this object."""

    def __init__(self) -> None:
        found = {}
        for name, value in os.environ.items():
            if _SECRET_NAME.search(name) and not _LOCATION_NAME.search(name):
                found[value.strip()] = name
            elif "@" in value and (password := _URL_PASSWORD.search(value)):
                found[password[1]] = name
        # Tracebacks show a value as its repr, so that spelling is masked too.
        found |= {repr(value)[1:-1]: name for value, name in found.items()}
        # The longest first, in case one holds another.
        self._masks = {
            value: f"[masked {found[value]}]"
            for value in sorted(found, key=len, reverse=True)
            if len(value) >= _SHORTEST and not re.search("[\ud800-\udfff]", value)
        }
        self._encoded = [msgspec.json.encode(value)[1:-1] for value in self._masks]

    def mask(self, text: str) -> str:
        for value, mask in self._masks.items():
            text = text.replace(value, mask)
        return text

    def encode(self, value: object) -> bytes:
        """The value as JSON, with the secrets masked in every string. Other objects become text."""
        encoded = msgspec.json.encode(value, enc_hook=_describe)
        if any(map(encoded.__contains__, self._encoded)):
            return msgspec.json.encode(self._masked(value))
        return encoded

    def encode_each(self, values: Sequence[object]) -> list[bytes]:
        """`encode` of each value, searching them all at once for a secret."""
        lines = msgspec.json.Encoder(enc_hook=_describe).encode_lines(values)
        if any(map(lines.__contains__, self._encoded)):
            return list(map(self.encode, values))
        return lines.split(b"\n")[:-1]

    def scrub(self, value: T) -> T:
        """A copy of a struct that is safe to show and to save."""
        return msgspec.json.decode(self.encode(value), type=type(value))

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value)
            return type(value)(**{name: self._masked(item) for name, item in fields.items()})
        if isinstance(value, dict):  # keys too: an arm may be named like a database's password
            return {self._masked(key): self._masked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return tuple(map(self._masked, value))
        if value is None or isinstance(value, int | float):
            return value
        return self._masked(msgspec.json.decode(msgspec.json.encode(value, enc_hook=_describe)))


def _describe(value: object) -> object:
    """An arm's params may hold clients and functions, whose reprs leak keys and vary by run."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"
