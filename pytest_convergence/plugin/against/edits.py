"""Edits to the evals reach both sides. Earlier runs' requests show which of them ask anew."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from pytest_convergence.calls import changed_requests, remember_requests
from pytest_convergence.store.folder import RunFolder


class EvalEdits:
    """Made while `checkout` still has its own version of the `edited` files."""

    def __init__(
        self, top: Path, checkout: Path, edited: Iterable[str], evals: Iterable[str]
    ) -> None:
        self._top, self._evals = top, evals  # read only if a call was seen
        self._before = {name: _content(checkout / name) for name in edited}

    def untested(self, store: Path, folder: RunFolder) -> list[str]:
        """The tasks whose requests the edits changed. This run's requests are kept for the next."""
        journal, control = folder.journal, folder.run.arms[0]
        asked = [trial for trial in journal.trials if trial.call_counts and not trial.confirmation]
        if not asked:
            return []
        now = {name: _content(self._top / name) for name in {*self._evals, *self._before}}
        remember_requests(store, _digest(now), map(journal.load, asked))
        controls = (journal.load(trial) for trial in asked if trial.arm == control)
        return (
            changed_requests(store, _digest(now | self._before), controls) if self._before else []
        )


def _content(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else ""


def _digest(contents: dict[str, str]) -> str:
    present = sorted(item for item in contents.items() if item[1])
    return hashlib.sha256(ascii(present).encode()).hexdigest()
