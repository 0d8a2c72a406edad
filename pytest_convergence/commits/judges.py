"""Stop a run in which a changed file, taken for the system's, turns out to grade."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from pytest_convergence.commits import graders
from pytest_convergence.commits.git import blob
from pytest_convergence.commits.source.evals import Eval
from pytest_convergence.commits.source.grading import changed_graders
from pytest_convergence.commits.source.revision import Revision
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.text import listed, quoted

_WHICH = (
    f"List what grades under `eval_files` in {SETTINGS_FILE}, so that --against gives both sides "
    "the working tree's, and what is under test under `system_files`."
)
_BEYOND_CHANCE = 8  # a sign test's z, squared. A noisy judge's disagreements go both ways.


class JudgeWatch:
    """`files` changed `since` the control. Each comes with the name to report it by."""

    def __init__(self, folder: Path, files: Mapping[Path, str], since: str) -> None:
        self._folder, self._names, self._since = folder, sorted(set(files.values())), since
        self._possible: list[str] = []
        self._disagreements = self._lead = 0
        graders.watch(folder, files)

    def read_source(self, revision: Revision) -> None:
        """Stop before any trial, if the source shows that one of the files grades."""
        certain, self._possible = changed_graders(revision, set(self._names))
        if certain:
            raise InputError(
                f"{listed(certain, 10)} changed since {self._since}, in a part that the evals use "
                f"to grade the answers, so the two sides may have different graders. {_WHICH}"
            )

    def read_source_since_baseline(
        self, root: Path, files: Collection[str], blobs: Mapping[str, str], tasks: Iterable[Task]
    ) -> None:
        """`blobs` are git's names for the changed files as they were."""
        evals = (Eval.of(task.module, task.name) for task in tasks if task.module)
        self.read_source(Revision(root, files, blobs, lambda n: blob(blobs[n], root), evals))

    def check(self, trial: Trial, partner: Callable[[], Trial | None]) -> None:
        if (name := graders.used(self._folder)) is not None:
            raise InputError(
                f"{quoted(name)} changed since {self._since} and is used inside "
                f"`trial.judging()`, so the two sides may have different graders. {_WHICH}"
            )
        asked = self._names and any(call.judging for call in trial.transcript or ())
        if not (asked or self._possible) or not (other := partner()):
            return
        if judged_differently(trial, other):
            raise InputError(
                "Both sides gave a task the same output, and then asked its judge different "
                f"things. So a grader may have changed, in {listed(self._names, 10)}. {_WHICH}"
            )
        if self._possible and self._favours_one_side(trial, other):
            raise InputError(
                "Both sides gave tasks the same outputs, and one side got better grades for them. "
                f"So a grader may have changed, in {listed(self._possible, 10)}. {_WHICH}"
            )

    def _favours_one_side(self, *pair: Trial) -> bool:
        first, second = (
            (t.passed, t.score or 0, sorted((t.metrics or {}).items()))
            for t in sorted(pair, key=lambda trial: trial.arm)
        )
        if not _behaved_alike(*pair) or first == second:
            return False
        self._disagreements += 1
        self._lead += 1 if first > second else -1
        return self._lead**2 >= _BEYOND_CHANCE * self._disagreements


def _behaved_alike(first: Trial, second: Trial) -> bool:
    are_whole = {first.outcome, second.outcome} <= {"passed", "missed"}
    return are_whole and first.behaviour is not None and first.behaviour == second.behaviour


def judged_differently(*pair: Trial) -> bool:
    """Whether two whole trials behaved alike, and yet sent their judges different requests."""
    if not _behaved_alike(*pair):
        return False
    one, other = ({c.request: c.source for c in t.transcript or () if c.judging} for t in pair)
    # A later request may quote an earlier answer, which is the same only if it was drawn once.
    drawn_twice = any(one[each] == other[each] == "sent" for each in one.keys() & other.keys())
    # The candidate's trial also holds the calls that compare the two outputs.
    return bool(one.keys() - other.keys() and other.keys() - one.keys()) and not drawn_twice
