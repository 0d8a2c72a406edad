"""What a run measured, as digests that the history can keep without naming a task."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter

import msgspec

from pytest_convergence.history.entries import Frozen
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial, eval_fingerprint
from pytest_convergence.project.code import may_be_output
from pytest_convergence.redaction.secrets import Secrets

_TASK_FILES = (".csv", ".json", ".jsonl", ".tsv", ".yaml", ".yml")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def stored_params(settings: Settings, arm: str) -> dict[str, object]:
    """An arm's params as the history holds them."""
    params = settings.arms.get(arm)
    return msgspec.json.decode(Secrets().encode(params), type=dict) if params else {}


class RunDigest:
    """A run's tasks and arms. Without `tasks`, they are taken from the trials."""

    def __init__(
        self, run: Run, settings: Settings, tasks: Sequence[Task], trials: Sequence[Trial]
    ) -> None:
        self.run, self.settings, self._trials = run, settings, trials
        self.arms = run.arms or tuple(dict.fromkeys(trial.arm for trial in trials))
        self.tasks = tasks or tasks_of(trials)
        # Files given to `compare` may hold any part of an eval.
        self.whole = not run.subset and run.source != "compare"

    @cached_property
    def fingerprint(self) -> str:
        return self.run.fingerprint or eval_fingerprint(self.tasks)

    @cached_property
    def files(self) -> dict[str, list[Task]]:
        """The tasks that have a fingerprint, by test file."""
        files = defaultdict(list)
        for task in self.tasks:
            if task.fingerprint:
                files[task.name.partition("::")[0]].append(task)
        return dict(files)

    @cached_property
    def frozen(self) -> dict[str, Frozen]:
        """The same, as the history keeps them."""
        return {
            digest(file): Frozen(
                tasks={digest(task.name): digest(task.fingerprint or "")[:6] for task in tasks},
                whole=self.whole,
                holds_out=any(task.heldout for task in tasks),
            )
            for file, tasks in self.files.items()
        }

    @cached_property
    def eval(self) -> str:
        return digest("\n".join(sorted(self.files or (task.name for task in self.tasks))))

    @cached_property
    def heldout(self) -> set[str]:
        share = self.settings.holdout
        return {t.name for t in self.tasks if (share or t.heldout) and t.is_hidden(share)}

    @cached_property
    def heldout_digests(self) -> tuple[str, ...]:
        return tuple(sorted(map(digest, self.heldout)))

    def version(self, arm: str) -> str:
        """Changes with the arm's params or the code under test, and not with the eval's files."""
        params = msgspec.json.encode(stored_params(self.settings, arm), order="sorted").decode()
        return digest(f"{arm}\0{params}\0{self._code}")

    def look_id(self, candidate: str) -> str:
        """The same for a second sight of the same results, which teaches nothing new."""
        shown = (self._heldout_results.get(arm, "") for arm in (self.arms[0], candidate))
        deciding = (self.settings.primary, self.settings.scope, self.version(candidate))
        return digest(repr((deciding, *shown)))

    @cached_property
    def _code(self) -> str:
        lines = sorted(
            f"{name}\0{blob}"
            for name, blob in self.run.code.items()
            if name not in self.files and not name.endswith(_TASK_FILES) and not may_be_output(blob)
        )
        return digest("\n".join(lines))

    @cached_property
    def _heldout_results(self) -> dict[str, str]:
        primary = self.settings.primary or "score"
        results = defaultdict(list)
        for trial in self._trials:
            if trial.task in self.heldout and not trial.confirmation:
                value = (trial.metrics or {}).get(primary, getattr(trial, primary, None))
                results[trial.arm].append(f"{trial.task}\0{trial.seed}\0{trial.outcome}\0{value}")
        return {arm: digest("\n".join(sorted(lines))) for arm, lines in results.items()}


def tasks_of(trials: Sequence[Trial]) -> list[Task]:
    """As for the gate, any one row can give a task its cluster or hold it out."""
    marked = [t for t in trials if t.heldout or t.cluster or t.fingerprint]
    pinned = {t.task for t in marked if t.heldout}
    clusters = dict(sorted({(t.task, t.cluster) for t in marked if t.cluster}))
    fingerprints = dict(sorted({(t.task, t.fingerprint) for t in marked if t.fingerprint}))
    return [
        Task(name=n, fingerprint=fingerprints.get(n), cluster=clusters.get(n), heldout=n in pinned)
        for n in sorted(dict.fromkeys(map(attrgetter("task"), trials)))
    ]
