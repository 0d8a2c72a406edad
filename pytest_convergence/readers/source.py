"""What every reader is given, and what it gives back."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers.files import Place, where
from pytest_convergence.text import listed, quoted

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The user's answers to what files leave open."""

    arms: tuple[str, ...] = ()  # the control first
    columns: Mapping[str, str] = field(default_factory=dict)  # our field: the file's column
    scorers: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    one_arm_each: bool = False  # read even a single path as one arm, as several paths are


@dataclass
class Source:
    """The trials of one file."""

    path: Path
    settings: Settings
    arm: str  # for trials that name none: the name of the file, or of the folder that was given
    trials: list[Trial] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)  # of each trial, for messages
    cut: str | None = None  # why the file cannot be trusted, as a clause
    notes: list[str] = field(default_factory=list)
    benchmark: str | None = None  # tells apart the files of a folder, whose task ids overlap
    # Whether `score` is all that the tool says of a trial, or stands beside its pass mark.
    scoring: Literal["alone", "beside"] | None = None
    saved: Run | None = None  # the facts of a run of our own

    def add(self, place: Place, row: Mapping[str, Any]) -> None:
        try:
            self.trials.append(trial_from_row(row, primary=self.settings.primary))
        except InputError as error:
            raise InputError(f"{where(self.path, place)}: {error}") from None
        self.places.append(place)


def shaped(value: Any, kind: type[T], source: object, what: str) -> T:
    """The parts of another tool's JSON that we read, with their types checked."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{source} cannot be read as {what}: {error}.") from None


def pick(offered: Iterable[str], chosen: Sequence[str], path: Path, noun: str) -> str:
    """The user's choice among a file's scorers or filters. With only one, none is needed."""
    names = list(offered)
    for name in chosen or (names if len(names) == 1 else ()):
        if name in names:
            return name
    problem = f"has no {noun} {quoted(chosen[0])}" if chosen else f"has several {noun}s"
    more = " Repeat the option where files differ." if chosen else ""
    raise InputError(f"{path} {problem}. Pick one with --{noun}: {listed(names, 40)}.{more}")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
