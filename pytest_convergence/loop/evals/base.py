"""What a loop asks of its eval, whichever kind that is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Champion, Ended, Focus, Look, Round


class Unmeasured(Ended):
    """The eval gave no sound run. That ends the loop, unless it can be blamed on a change."""

    def __init__(self, cause: str, private: str = "") -> None:
        reason = f"The best version so far cannot be measured. {cause}"
        super().__init__("NOT_VERIFIED", reason, private)
        self.cause = cause


class Evaluation(ABC):
    """`slot` is where it runs all that belongs to no round."""

    sign: int  # -1 where lower is better

    def __init__(self, slot: Slot) -> None:
        assert slot.workspace.config.eval
        self.slot, self.workspace, self.state = slot, slot.workspace, slot.workspace.state
        self.spec = slot.workspace.config.eval

    @abstractmethod
    def introduce(self) -> Iterator[str]:
        """Before round 1: where the first version stands, and what gain can be certified."""

    @abstractmethod
    def step(self, slot: Slot, record: Round, change: Champion) -> None:
        """Measure a change against the champion, into both. Raises Reverted unless it wins."""

    @abstractmethod
    def measure_champion(self, slot: Slot, *, remember: bool) -> None: ...

    @abstractmethod
    def look(self) -> Look:
        """Test the champion against the first version."""

    @abstractmethod
    def looks_left(self) -> int: ...

    @abstractmethod
    def look_cost(self) -> tuple[float, float]:
        """Dollars and seconds."""

    @abstractmethod
    def likely_to_pass(self) -> bool:
        """Whether what was kept since the last look would pass one by itself."""

    @abstractmethod
    def seems_on_target(self) -> bool:
        """Of the champion, going by the search's own measurement."""

    @abstractmethod
    def is_on_target(self) -> bool:
        """Of the certified version, or else the first."""

    @abstractmethod
    def diagnosis(self) -> dict[str, Any]:
        """Where the champion falls short: its `summary`, `blockers` and `buckets`."""

    def examples(self, focus: Focus | None, seed: int, count: int) -> list[dict[str, str]]:
        return []

    def end_if_hopeless(self) -> None:
        """Raises Ended if no further work could be certified, however good."""
        if self.looks_left() <= 0:
            raise Ended("STUCK", "This loop has had all its looks. Begin anew with --restart.")

    def results(self, *, color: bool) -> Iterator[str]:
        """For the user alone: the figures of the looks."""
        yield from ()
