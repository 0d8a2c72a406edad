"""Edits to the evals reach both sides. Which tasks do they change, so that they go untested?"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.calls import changed_requests, remember_requests
from pytest_convergence.commits.source.eval_edits import is_edited, is_rewritten
from pytest_convergence.commits.source.evals import Eval
from pytest_convergence.commits.source.revision import Revision
from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Task
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import listed

_FEWEST_UNFIT = 5  # fewer may well be tasks that were made stricter, and then mended


class EvalEdits:
    """`edited` are the changed files among `files`, which are all those of the evals."""

    def __init__(self, revision: Revision, edited: Collection[str], files: Iterable[str]) -> None:
        self._revision, self._edited, self._files = revision, edited, files
        self.untested: set[str] = set()
        self._rewritten: set[str] = set()  # tasks whose test function was itself edited

    def read_source(
        self, earlier: Iterable[Task], tasks: Iterable[Task], eval_of: Callable[[Task], Eval]
    ) -> None:
        """Compare the commit's own evals with the working tree's."""
        old: dict[Eval, dict[str, Task]] = defaultdict(dict)
        new: dict[Eval, dict[str, Task]] = defaultdict(dict)
        for by_eval, each in ((old, earlier), (new, tasks)):
            for task in each:
                by_eval[eval_of(task)][task.name] = task
        for test in old.keys() & new.keys():
            before, now = old[test], new[test]
            kept = before.keys() & now.keys()
            # A parameter such as the model is part of every task's name.
            if not kept or is_edited(self._revision, test, self._edited, grew=len(now) > len(kept)):
                self.untested |= kept or now.keys()
                if is_rewritten(self._revision, test, beyond_settings=True):
                    self._rewritten |= kept
            elif not is_rewritten(self._revision, test):  # its text is part of each fingerprint
                # A task that is named by its place in a list may only have moved.
                present = {task.fingerprint for task in now.values()}
                gone = (name for name in kept if before[name].fingerprint not in present)
                self.untested |= {
                    name for name in gone if _has_same_labels(before[name], now[name])
                }

    def read_requests(self, store: Path, folder: RunFolder) -> None:
        """Earlier runs' requests show more exactly which tasks ask anew. Keep this run's too."""
        journal, control, revision = folder.journal, folder.run.arms[0], self._revision
        asked = [trial for trial in journal.trials if trial.call_counts and not trial.confirmation]
        if not asked:
            return
        files = sorted({*self._files, *self._edited})
        now, before = (_digest(files, program.read) for program in (revision.now, revision.before))
        remember_requests(store, now, map(journal.load, asked))
        if self._edited:
            controls = (journal.load(trial) for trial in asked if trial.arm == control)
            changed = set(changed_requests(store, before, controls))
            evals = {name.partition("[")[0] for name in changed}
            self.untested = changed | {n for n in self.untested if n.partition("[")[0] not in evals}

    def require_fit_control(self, folder: RunFolder, commit: str) -> None:
        """An eval that was adapted to a new form of answer fails the commit, hiding any loss."""
        trials = [trial for trial in folder.journal.trials if trial.task in self._rewritten]
        control, candidate = (
            {trial.task for trial in trials if trial.passed and trial.arm == arm}
            for arm in folder.run.arms
        )
        failed = {trial.task for trial in trials} - control
        if len(failed) >= max(_FEWEST_UNFIT, len(control) + 1) and len(candidate) > len(control):
            raise InputError(
                f"With the edited {listed(sorted(self._edited), 10)}, {commit} fails most of the "
                "tasks, so a loss on them could not show. If the system's interface changed, let "
                "the eval accept the old one too. If the eval became stricter, commit that first "
                "and compare with that commit. If it tests something new, give it a new name."
            )


def _has_same_labels(before: Task, now: Task) -> bool:
    """The fingerprint also covers labels such as `critical`, which change nothing that runs."""
    return replace(before, fingerprint=now.fingerprint, helpers=now.helpers, file=now.file) == now


def _digest(files: Iterable[str], read: Callable[[str], bytes]) -> str:
    contents = ((name, content) for name in files if (content := read(name)))
    digests = [
        (name, hashlib.sha256(each.replace(b"\r\n", b"\n")).digest()) for name, each in contents
    ]
    return hashlib.sha256(ascii(digests).encode()).hexdigest()
