"""Edits to the evals reach both sides. Earlier runs' requests show which of them ask anew."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from pytest_convergence.calls import changed_requests, remember_requests
from pytest_convergence.store.folder import RunFolder


def digest_of(top: Path, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in sorted(names):
        if (top / name).is_file():
            digest.update(ascii(name).encode() + hashlib.sha256((top / name).read_bytes()).digest())
    return digest.hexdigest()


def untested_tasks(store: Path, folder: RunFolder, before: str, now: str) -> list[str]:
    """The tasks whose requests the edit changed. `before` and `now` are digests of the evals."""
    journal, control = folder.journal, folder.run.arms[0]
    asked = [trial for trial in journal.trials if trial.call_counts and not trial.confirmation]
    remember_requests(store, now, map(journal.load, asked))
    if before == now:
        return []
    return changed_requests(store, before, (journal.load(t) for t in asked if t.arm == control))
