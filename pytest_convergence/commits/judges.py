"""Stop a run in which a changed file, taken for the system's, turns out to grade."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from pytest_convergence.commits import graders
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.model.trials import Trial
from pytest_convergence.text import listed, quoted

_WHICH = (
    f"List what grades under `eval_files` in {SETTINGS_FILE}, so that --against gives both sides "
    "the working tree's, and what is under test under `system_files`."
)


class JudgeWatch:
    """`files` changed `since` the control. Each comes with the name to report it by."""

    def __init__(self, folder: Path, files: Mapping[Path, str], since: str) -> None:
        self._folder, self._names, self._since = folder, sorted(set(files.values())), since
        graders.watch(folder, files)

    def check(self, trial: Trial, partner: Callable[[], Trial | None]) -> None:
        if (name := graders.used(self._folder)) is not None:
            raise InputError(
                f"{quoted(name)} changed since {self._since} and is used inside "
                f"`trial.judging()`, so the two sides may have different graders. {_WHICH}"
            )
        asked = self._names and any(call.judging for call in trial.transcript or ())
        if asked and (other := partner()) and judged_differently(trial, other):
            raise InputError(
                "Both sides gave a task the same output, and then asked its judge different "
                f"things. So a grader may have changed, in {listed(self._names, 10)}. {_WHICH}"
            )


def judged_differently(first: Trial, second: Trial) -> bool:
    """Whether two whole trials behaved alike, and yet sent their judges different requests."""
    pair = first, second
    if first.behaviour is None or first.behaviour != second.behaviour:
        return False
    if any(trial.outcome not in ("passed", "missed") for trial in pair):
        return False
    one, other = ({c.request: c.source for c in t.transcript or () if c.judging} for t in pair)
    # A later request may quote an earlier answer, which is the same only if it was drawn once.
    drawn_twice = any(one[each] == other[each] == "sent" for each in one.keys() & other.keys())
    # The candidate's trial also holds the calls that compare the two outputs.
    return bool(one.keys() - other.keys() and other.keys() - one.keys()) and not drawn_twice
