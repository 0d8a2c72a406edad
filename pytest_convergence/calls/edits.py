"""Whether an edit to the evals changed what their tasks ask of the model."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_convergence.calls.store import DAY, keep_newest
from pytest_convergence.model.trials import Trial

_LIFETIME = 90 * DAY
_MAX_BYTES = 32 * 2**20
_MOST_FOR_A_TRIAL = 200

_Requests = dict[str, list[str]]  # their digests, by a digest of the task and the seed


def remember_requests(folder: Path, evals: str, trials: Iterable[Trial]) -> None:
    """Note what these trials asked, under `evals`, a digest of the eval files that they ran."""
    known, path = _remembered(folder, evals), _path(folder, evals)
    for trial in trials:
        if asked := [call.request for call in trial.transcript or () if not call.judging]:
            merged = dict.fromkeys([*asked, *known.get(_name(trial), ())])
            known[_name(trial)] = list(merged)[:_MOST_FOR_A_TRIAL]
    if known:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(msgspec.json.encode(known))
            keep_newest(path.parent, lifetime=_LIFETIME, max_bytes=_MAX_BYTES)


def changed_requests(folder: Path, evals: str, trials: Iterable[Trial]) -> list[str]:
    """The tasks among these trials that ask something else than they did under `evals`."""
    known = _remembered(folder, evals)
    changed = set()
    for trial in trials:
        if not (before := known.get(_name(trial))):
            continue
        for call in (call for call in trial.transcript or () if not call.judging):
            if call.request not in before:
                changed.add(trial.task)
            if call.source != "stored":
                break  # what follows a new answer differs anyway
    return sorted(changed)


def _remembered(folder: Path, evals: str) -> _Requests:
    try:
        return msgspec.json.decode(_path(folder, evals).read_bytes(), type=_Requests)
    except (OSError, ValueError):
        return {}


def _path(folder: Path, evals: str) -> Path:
    return folder / "requests" / _digest(evals)


def _name(trial: Trial) -> str:
    return _digest((trial.task, trial.seed))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
