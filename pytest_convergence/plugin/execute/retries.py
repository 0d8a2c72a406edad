"""When a trial that met a passing fault runs again."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import TYPE_CHECKING

from pytest_convergence.plugin.execute.faults import retry_after

if TYPE_CHECKING:
    from tenacity import RetryCallState

FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 60.0
# Where this many trials never reached the server, and none did, it is down: waiting is no use.
_HOPELESS_TRIALS = 2


class Retries:
    def __init__(self, most: int) -> None:
        self._most = most
        self._unreached: int | None = 0  # None once a trial has got through
        self._jitter = random.SystemRandom()  # evals may seed `random`

    def run(self, attempt: Callable[[], BaseException | None]) -> None:
        """Call `attempt` until it returns no fault, or the retries are spent."""
        if (fault := attempt()) is not None:
            fault = self._retry(attempt, [fault])
        unreached = fault is not None and self._unreached is not None
        self._unreached = (self._unreached or 0) + 1 if unreached else None

    def _retry(
        self, attempt: Callable[[], BaseException | None], first: list[BaseException]
    ) -> BaseException | None:
        # Most trials never get here, and should not pay for this machinery.
        from tenacity import Retrying, retry_if_result

        return Retrying(
            retry=retry_if_result(lambda fault: fault is not None),
            stop=self._gives_up,
            wait=self._wait,
            retry_error_callback=_fault,
        )(lambda: first.pop() if first else attempt())

    def _gives_up(self, state: RetryCallState) -> bool:
        too_long = (retry_after(_fault(state)) or 0) > LONGEST_WAIT_SECONDS
        return too_long or state.attempt_number > self._most

    def _wait(self, state: RetryCallState) -> float:
        seconds = retry_after(_fault(state))
        if seconds is None:
            down = (self._unreached or 0) >= _HOPELESS_TRIALS
            doubled = FIRST_WAIT_SECONDS * 2 ** min(state.attempt_number - 1, 10)
            seconds = 0 if down else min(doubled, LONGEST_WAIT_SECONDS)
        # Jitter keeps workers that were refused together from coming back together.
        return seconds * self._jitter.uniform(1, 1.25)


def _fault(state: RetryCallState) -> BaseException:
    assert state.outcome
    fault: BaseException = state.outcome.result()
    return fault
