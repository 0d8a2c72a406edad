"""The history, summed up to what the next run needs."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_high
from typing import BinaryIO

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_convergence.history import log
from pytest_convergence.history.entries import Entry, Frozen
from pytest_convergence.history.standings import crowns
from pytest_convergence.store.files import write_whole

_REMEMBERED_CANDIDATES = 200
_CACHE_FORMAT = 3
_CACHE_EVERY = 100_000  # bytes of history
_CHECKED_BYTES = 4_096


class Search(Struct):
    """The candidates that one eval has seen."""

    tried: int = 0
    versions: list[str] = []  # the newest last
    champion: Entry | None = None
    first_signals: dict[str, float] = {}  # of the control that the champions' line began from


class SuiteState(Struct):
    """What the runs of one suite have spent and frozen."""

    spent: dict[str, float] = {}  # for each task, the share of its error budget
    looks: set[str] = set()
    frozen: dict[str, Frozen] = {}
    accepted: set[str] = set()  # every fingerprint that was once frozen
    searches: dict[str, Search] = {}

    def search(self, eval_digest: str) -> Search:
        return self.searches.setdefault(eval_digest, Search())

    def looks_used(self, tasks: Sequence[str], allowed: int) -> int:
        """Looks follow the tasks' names, and come back once over half of the tasks are new.

        They are kept as shares of the budget, so allowing more looks adds nothing to it.
        """
        share = median_high(self.spent.get(task, 0.0) for task in tasks) if tasks else 0.0
        return min(allowed, math.ceil(share * allowed - 1e-9))

    def add(self, entry: Entry) -> None:
        if look := entry.look:
            self.looks.update(look.ids)
            for task in look.tasks:
                self.spent[task] = self.spent.get(task, 0.0) + len(look.ids) / look.allowed
        if entry.frozen:
            self.frozen.update(entry.frozen)
            self.accepted.add(entry.fingerprint)
        search = self.search(entry.eval)
        if entry.gate == "promote":
            search.tried += len(entry.trusted)
        if not entry.vetoed:
            new = [arm.version for arm in entry.candidates.values() if arm.version]
            old = [version for version in search.versions if version not in new]
            search.versions = (old + new)[-_REMEMBERED_CANDIDATES:]
        if crowns(entry, search.champion):
            search.champion = replace(entry, look=None, frozen={})  # these two are long
            signals = {name: each.value for name, each in entry.control_arm.signals.items()}
            search.first_signals = signals | search.first_signals


class _Summary(Struct):
    format: int = _CACHE_FORMAT
    size: int = 0  # the bytes of the history that it covers
    check: str = ""
    suites: dict[str, SuiteState] = {}


def read_state(path: Path, suite: str | None) -> SuiteState:
    """A long history is read once: a cache beside it, safe to delete, covers the old lines."""
    cache = path.with_name(f".{path.name}.cache")
    with suppress(FileNotFoundError), path.open("rb") as file:
        summary = _cached(cache, file)
        file.seek(summary.size)
        for entry in log.decoded(file, path):
            summary.suites.setdefault(entry.suite or "", SuiteState()).add(entry)
        size = file.tell()
        if size - summary.size > _CACHE_EVERY:
            summary.size, summary.check = size, _check(file, size)
            file.seek(size - 1)
            if file.read(1) == b"\n":
                with suppress(OSError):
                    write_whole(cache, msgspec.json.encode(summary))
        return summary.suites.get(suite or "", SuiteState())
    return SuiteState()


def _cached(cache: Path, file: BinaryIO) -> _Summary:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        summary = msgspec.json.decode(cache.read_bytes(), type=_Summary)
        if summary.format == _CACHE_FORMAT and summary.check == _check(file, summary.size):
            return summary
    return _Summary()


def _check(file: BinaryIO, size: int) -> str:
    """Run ids are unique, so these bytes differ once the file is replaced or loses a line."""
    start = file.seek(max(0, size - _CHECKED_BYTES))
    return hashlib.sha256(file.read(size - start)).hexdigest()
