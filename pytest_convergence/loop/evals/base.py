"""What a loop asks of its eval, whichever kind that is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_convergence.loop.evals.rules import Gain
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Champion, Ended, Focus, Look, Round
from pytest_convergence.text import counted, number, percent, points


class Unmeasured(Exception):
    """The eval gave no sound run. Only `reason` is sure to say nothing of the held-out tasks."""

    def __init__(self, reason: str, private: str = "") -> None:
        super().__init__(reason)
        self.reason, self.private = reason, private

    def ending(self) -> Ended:
        reason = f"The best version so far cannot be measured. {self.reason}"
        return Ended("NOT_VERIFIED", reason, self.private)


class Findings(NamedTuple):
    """Where the champion falls short."""

    foci: list[Focus]
    facts: dict[str, Any]


class Evaluation(ABC):
    """`slot` is where it runs all that belongs to no round."""

    sign: int  # -1 where lower is better

    def __init__(self, slot: Slot) -> None:
        self.slot, self.workspace, self.state = slot, slot.workspace, slot.workspace.state
        spec = slot.workspace.config.eval
        assert spec
        self.spec = spec

    @abstractmethod
    def introduce(self) -> Iterator[str]:
        """Before round 1: where the first version stands, and what gain can be certified."""

    @abstractmethod
    def step(self, slot: Slot, record: Round, change: Champion) -> None:
        """Measure a change against the champion, into both. Raises Reverted unless it wins."""

    @abstractmethod
    def measure_champion(self, slot: Slot, *, remember: bool) -> None:
        """Raises Ended if it cannot be measured."""

    @abstractmethod
    def look(self) -> Look:
        """Test the champion against the first version."""

    @abstractmethod
    def looks_left(self) -> int: ...

    @abstractmethod
    def likely_to_pass(self) -> bool:
        """Whether what was kept since the last look would pass one by itself."""

    @abstractmethod
    def seems_on_target(self) -> bool:
        """Going by the search's own measurement of the champion."""

    @abstractmethod
    def is_on_target(self) -> bool:
        """Whether the champion is certified, or the first version, and reaches the target."""

    @abstractmethod
    def findings(self) -> Findings: ...

    @abstractmethod
    def look_cost(self) -> tuple[float, float]:
        """Dollars and seconds."""

    def obstacle(self) -> Ended | None:
        """Why no further work could be certified, however good."""
        if self.looks_left() > 0:
            return None
        return Ended("STUCK", "This loop has had all its looks. Begin anew with --restart.")

    def examples(self, focus: Focus | None, seed: int, count: int) -> list[dict[str, str]]:
        return []

    def results(self, *, color: bool) -> Iterator[str]:
        """For the user alone: the figures of the looks."""
        yield from ()


def described(name: str, gain: Gain, sign: int, *, rate: bool, unit: str = "seed") -> str:
    level, change = (percent, points) if rate else (number, number)
    return (
        f"{name}: {level(sign * gain.before)} to {level(sign * gain.after)} "
        f"(standard error {change(gain.error)}, {counted(gain.seeds, unit)})."
    )


def loss_reason(gain: Gain) -> str:
    if gain.size <= 0:
        return "That is worse." if gain.size < -gain.error else "That is no gain."
    return "That is within noise."
