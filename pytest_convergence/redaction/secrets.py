"""Keep the values of secret-looking environment variables out of everything that is written."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote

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
# From this length a value is no ordinary word, and either end of it is recognised by itself.
_KEY_LENGTH = 24
_END_LENGTH = 16
# Fields that are matched or parsed. A password such as "postgres" must not rename a task.
_IDENTIFIERS = frozenset(
    {"task", "tasks", "slice", "cluster", "file", "entry", "unmatched", "deleted", "untested"}
    | {"arm", "arms", "skipped_arms", "control", "candidate", "promoted", "primary", "metric"}
    | {"suite", "out", "history", "plugins", "eval_files", "system_files"}
    | {"kind", "verdict", "status", "gate", "role"}
    | {"Task.name", "Gate.name"}
)


class Secrets:
    """The secrets that are in the environment now, and those that `earlier` knew."""

    def __init__(self, earlier: Secrets | None = None) -> None:
        found = dict(earlier._names) if earlier else {}
        for name, value in os.environ.items():
            if is_secret_name(name):
                found |= dict.fromkeys(_spellings(value), name)
            elif "@" in value and (password := _URL_PASSWORD.search(value)):
                found |= dict.fromkeys(_spellings(password[1]), name)
        # The longest first, in case one holds another.
        self._names: Mapping[str, str] = dict(sorted(found.items(), key=lambda each: -len(each[0])))
        self._keys = [value for value in self._names if _is_key(value)]
        traces = {value for value in self._names if not _is_key(value)}
        traces |= {end for key in self._keys for end in (key[:_END_LENGTH], key[-_END_LENGTH:])}
        self._traces = sorted(traces)
        self._encoded = [msgspec.json.encode(trace)[1:-1] for trace in traces]

    def mask(self, text: str) -> str:
        if not any(map(text.__contains__, self._traces)):
            return text
        for value, name in self._names.items():
            text = text.replace(value, f"[masked {name}]")
        # A repr that was shortened keeps the start of a key, or its end.
        for key in self._keys:
            mask = f"[masked {self._names[key]}]"
            text = _without_start(key[::-1], _without_start(key, text, mask)[::-1], mask[::-1])[
                ::-1
            ]
        return text

    def key_in(self, text: str) -> str | None:
        """The variable whose value is in the text, if that is too long to be a coincidence."""
        return next((self._names[key] for key in self._keys if key in text), None)

    def encode(self, value: object) -> bytes:
        """The value as JSON, with the secrets masked in its text. Other objects become text."""
        encoded = as_json(value)
        return as_json(self._masked(value)) if self.occur_in(encoded) else encoded

    def occur_in(self, encoded: bytes) -> bool:
        return any(map(encoded.__contains__, self._encoded))

    def scrub(self, value: T) -> T:
        """A copy of a struct that is safe to show and to save."""
        return msgspec.json.decode(self.encode(value), type=type(value))

    def _masked(self, value: Any, *, identifier: bool = False) -> Any:
        if isinstance(value, str):
            return value if identifier else self.mask(value)
        if isinstance(value, msgspec.Struct):
            kind = type(value)
            return kind(
                **{
                    name: self._masked(
                        item,
                        identifier=not _IDENTIFIERS.isdisjoint((name, f"{kind.__name__}.{name}")),
                    )
                    for name, item in msgspec.structs.asdict(value).items()
                }
            )
        if isinstance(value, dict):
            return {
                self.mask(key) if isinstance(key, str) and self.key_in(key) else key: self._masked(
                    item
                )
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return tuple(self._masked(item, identifier=identifier) for item in value)
        if value is None or isinstance(value, int | float):
            return value
        return self._masked(msgspec.json.decode(as_json(value)))


@cache
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _LOCATION_NAME.search(name)


def _spellings(value: str) -> Iterator[str]:
    """The value and each of its lines, as they stand in text, a repr, JSON and a URL."""
    for part in {value.strip(), *map(str.strip, value.splitlines())}:
        if len(part) >= _SHORTEST and not re.search("[\ud800-\udfff]", part):
            yield from (part, repr(part)[1:-1], json.dumps(part)[1:-1], quote(part, safe=""))


def _is_key(value: str) -> bool:
    """The start of a URL is shared with innocent ones."""
    return len(value) >= _KEY_LENGTH and "://" not in value


def _without_start(key: str, text: str, mask: str) -> str:
    from rapidfuzz.distance import Prefix

    first, *rest = text.split(key[:_END_LENGTH])
    more = key[_END_LENGTH:]
    return mask.join([first, *(part[Prefix.similarity(part, more) :] for part in rest)])


def _describe(value: object) -> object:
    """An arm's params may hold clients and functions, whose reprs leak keys and vary by run."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


as_json = msgspec.json.Encoder(enc_hook=_describe).encode
