"""What every reader is given, and what it gives back."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers.parsing.files import Place, where
from pytest_convergence.text import counted, listed, quoted

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The user's answers to what files leave open."""

    arms: tuple[str, ...] = ()  # the control first
    columns: Mapping[str, str] = field(default_factory=dict)  # our field: the file's column
    rows: str | None = None  # a dotted path in JSON, or a workbook's sheet
    scorers: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    one_arm_each: bool = False  # read even a single path as one arm, as several paths are


@dataclass(eq=False)
class Source:
    """The trials of one file."""

    path: Path
    settings: Settings
    choices: Choices
    arm: str  # for trials that name none: the name of the file, or of the folder that was given
    format: str = "a table"  # what it was taken for
    trials: list[Trial] = field(default_factory=list)
    places: Sequence[Place] = ()  # where each trial stands, for messages
    cut: str | None = None  # why the file cannot be trusted, as a clause
    notes: list[str] = field(default_factory=list)
    benchmark: str | None = None  # tells apart the files of a folder, whose task ids overlap
    ends_at_failure: bool = False  # a run of pytest whose last test failed, as under -x
    scorer: str = ""  # the one that was picked, where the format has scorers
    # Whether `score` is all that the tool says of a trial, or stands beside its pass mark.
    scoring: Literal["alone", "beside"] | None = None
    pairs_by_content: bool = False  # a fingerprint identifies a task better than its name does
    gating: tuple[str, ...] = ()  # further figures that the file's author judges by; more is better
    primary: str | None = None  # the one of them that takes the place of the pass rate
    order: tuple[str, ...] = ()  # of its arms, where the file or its layout gives one
    saved: Run | None = None  # the facts of a run of our own

    def take(self, trials: Iterable[Trial], places: Sequence[Place]) -> None:
        """Keep the trials, which are checked as they come, and say where a bad one stands."""
        self.places = places
        try:
            self.trials.extend(trials)
        except InputError as error:
            raise InputError(f"{where(self.path, places[len(self.trials)])}: {error}") from None

    def check_count(self, stated: int | None, found: int, noun: str) -> None:
        """A file with fewer than it says was cut short. One with more is not understood."""
        if stated and found < stated:
            self.cut = self.cut or f"the file holds {found:,} of {counted(stated, noun)}"
        elif stated:
            self.check_figure(f"the number of {noun}s", stated, found)

    def check_figure(self, name: str, stated: float | None, *found: float) -> None:
        """Refuse a file whose own figure is none of those that follow from what we read in it.

        A file that was cut short is known to differ, and is never verified.
        """
        if stated is None or stated != stated or self.cut:
            return
        decimals = next((n for n in range(2, 6) if round(stated, n) == stated), 6)
        tolerance = max(0.501 * 10.0**-decimals, 1e-9 * abs(stated))
        if not any(abs(value - stated) <= tolerance for value in found):
            raise InputError(
                f"{self.path} contradicts itself, or is not what I take it for: it gives {name} "
                f"as {stated:g}, and its results come to {found[0]:g}. Write the file again, or "
                "export its results as a table with one row for each trial."
            )

    def typed(self, value: Any, kind: type[T], place: Place | None = None) -> T:
        """The parts of another tool's JSON that we read, with their types checked."""
        try:
            return msgspec.convert(value, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            here = where(self.path, place) if place else self.path
            raise InputError(f"{here} cannot be read as {self.format}: {error}.") from None

    def pick(self, offered: Iterable[str], chosen: Sequence[str], noun: str) -> str:
        """The user's choice among a file's scorers or filters. With only one, none is needed."""
        names = list(offered)
        for name in chosen or (names if len(names) == 1 else ()):
            if name in names:
                return name
        problem = f"has no {noun} {quoted(chosen[0])}" if chosen else f"has several {noun}s"
        more = " Repeat the option where files differ." if chosen else ""
        raise InputError(
            f"{self.path} {problem}. Pick one with --{noun}: {listed(names, 40)}.{more}"
        )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def repeats_a_key(keys: Iterable[Hashable]) -> bool:
    """Whether two keys have one hash. Sorted hashes take a tenth of the memory of a set."""
    import numpy as np

    return not np.diff(np.sort(np.fromiter(map(hash, keys), np.int64))).all()
