"""The loop's questions to the gate.

Whatever may reach a brief is worked out from the visible trials alone, so no wording of the
gate's can give a held-out task away.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from statistics import fmean

from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.conclude import conclude
from pytest_convergence.gate import plan_warnings
from pytest_convergence.gate.buckets import in_bucket
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.history import with_history
from pytest_convergence.hooks import load_hooks
from pytest_convergence.loop.hiding import hidden_tasks
from pytest_convergence.loop.state import Focus
from pytest_convergence.loop.workspace import Workspace
from pytest_convergence.model.result import Comparison, Gate, Result
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.model.trials import Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report import write_reports
from pytest_convergence.report.cells import estimate_cells, metric_name
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import p_value

# Without held-out tasks, half of all searches of 30 rounds would promote luck.
DEFAULT_HOLDOUT = 0.3

Arms = Mapping[str, RunFolder]  # the control first


class Evaluation:
    """The tasks and the settings are those of the first run, whatever a later one says."""

    def __init__(self, workspace: Workspace, base: RunFolder) -> None:
        self._workspace = workspace
        self.base = base
        saved, root = base.settings, workspace.file.parent
        pinned = any(task.heldout for task in base.tasks)
        self.settings = replace(
            saved,
            gate="promote",
            shadow=False,
            budget=None,
            primary=TrialTable(base.journal.trials, base.run.arms, saved).primary,
            holdout=saved.holdout or (0 if pinned else DEFAULT_HOLDOUT),
            history=str(workspace.history),
            out=str(workspace.folder.path),
        )
        self.primary = self.settings.primary or "passed"
        self.sign = -1 if self.settings.direction(self.primary) == "lower" else 1
        self.hidden = hidden_tasks(base.tasks, self.settings.holdout)
        self._alone: tuple[RunFolder, Result] | None = None
        self._hooks = load_hooks(saved.plugins, root)
        self._conclude = partial(conclude, root=root, hooks=self._hooks)

    def obstacle(self) -> str | None:
        """Why nothing could be promoted, however good."""
        if warnings := plan_warnings(self.base.tasks, 1, self.settings):
            return " ".join([*warnings, self._split])
        run = self._run({"champion": self.base})
        ladder = with_history(self._workspace.history, run, self.settings, self.base.tasks).ladder
        if ladder and ladder.looks_used >= ladder.looks_allowed:
            return (
                f"All {ladder.looks_allowed} looks at the held-out tasks are spent. Add tasks "
                "until over half of the held-out ones are new, and start again with --restart."
            )
        return None

    def lack_of_headroom(self, champion: RunFolder) -> str | None:
        """For the user alone: why even a change that fixed every miss could not be promoted."""
        if self.primary != "passed":
            return None
        missed = {trial.task for trial in champion.journal.trials if not trial.passed}
        fixable = [task for task in self.base.tasks if task.name in missed]
        held = len(missed & self.hidden)
        warnings = plan_warnings(fixable, 1, self.settings)
        if held and not warnings:
            return None
        count = f"It misses {len(missed) - held} visible and {held} held-out tasks."
        return " ".join([count, *warnings[:1], self._split])

    @property
    def _split(self) -> str:
        """Whoever never set `holdout` has to be told where the held-out tasks come from."""
        if self.base.settings.holdout or not self.settings.holdout:
            return f"The settings stand in {SETTINGS_FILE}."
        return (
            f"Since {SETTINGS_FILE} sets no `holdout`, the loop holds out "
            f"{DEFAULT_HOLDOUT:.0%} of the tasks, to tell a gain from luck."
        )

    def freeze(self) -> None:
        """Put the eval on record before any candidate exists."""
        self._conclude(self._folder({"baseline": self.base}))

    def visible(self, arms: Arms) -> Result:
        trials = [t for t in self._trials(arms) if t.task not in self.hidden]
        result = assess(
            trials,
            self.settings,
            Run(arms=tuple(arms)),
            load=lambda trial: self._whole(arms[trial.arm], trial),
            hooks=self._hooks,
        )
        return Secrets().scrub(result)

    def alone(self, champion: RunFolder) -> Result:
        """The champion on the visible tasks. Many rounds begin from one measurement."""
        if not self._alone or self._alone[0] is not champion:
            self._alone = champion, self.visible({"champion": champion})
        return self._alone[1]

    def decide(self, arms: Arms) -> Result:
        """The promotion gate, on the history's ladder: this may spend a look."""
        return self._conclude(self._folder(arms))

    def sum_up(self, arms: Arms) -> Result:
        """The first and the last version on all tasks. It decides nothing, and is for the user."""
        folder = self._folder(arms, gate="none")
        journal = folder.journal
        result = assess(
            journal.trials, folder.settings, folder.run, load=journal.load, hooks=self._hooks
        )
        result = Secrets().scrub(result)
        write_reports(result, folder)
        folder.show_as_newest()
        return result

    def describe(self, comparison: Comparison) -> str:
        """A comparison of visible tasks, in a few words."""
        estimate = comparison.metrics[self.primary]
        if estimate.p_value is None:
            return comparison.summary
        before, after, *_ = estimate_cells(self.primary, estimate)
        name = metric_name(self.primary)
        return f"Visible {name}: {before} to {after} ({p_value(estimate.p_value)})."

    def level(self, run: RunFolder, *, hidden: bool) -> float:
        return fmean(self._task_means(run, hidden=hidden).values() or [math.nan])

    def reaches(self, run: RunFolder, target: float | None) -> bool:
        """Both sides of the split must reach the target."""
        if target is None and self.primary != "passed":
            return False
        aim = self.sign * (1 if target is None else target) - 1e-9
        return all(self.sign * self.level(run, hidden=side) >= aim for side in (False, True))

    def misses(self, run: RunFolder, focus: Focus | None = None) -> list[Trial]:
        """The visible trials that missed, within a bucket if one is given."""
        return [
            trial
            for trial in run.journal.trials
            if trial.outcome in ("missed", "errored") and trial.task not in self.hidden
            if not focus or (focus.by != "item" and in_bucket(trial, focus.by, focus.name))
        ]

    def weakest(self, run: RunFolder) -> list[tuple[Trial, float]]:
        """A trial of each visible task with that task's mean, the worst first."""
        one_a_task = {trial.task: trial for trial in run.journal.trials}
        means = self._task_means(run, hidden=False).items()
        return [(one_a_task[t], mean) for t, mean in sorted(means, key=lambda m: self.sign * m[1])]

    def _task_means(self, run: RunFolder, *, hidden: bool) -> dict[str, float]:
        trials = [t for t in run.journal.trials if (t.task in self.hidden) == hidden]
        table = TrialTable(trials, run.run.arms, self.settings)
        tasks, means = table.task_means(table.rows[run.run.arms[0]], self.primary)
        return {table.tasks[n]: mean for n, mean in zip(tasks, means.tolist(), strict=True)}

    def _folder(self, arms: Arms, **changes: str) -> RunFolder:
        params = {name: run.settings.arms.get(run.run.arms[0]) for name, run in arms.items()}
        settings = replace(self.settings, arms=params, **changes)
        trials = (self._whole(arms[trial.arm], trial) for trial in self._trials(arms))
        out = self._workspace.folder.path
        return RunFolder.create(out, self._run(arms), settings, self.base.tasks, trials=trials)

    @staticmethod
    def _run(arms: Arms) -> Run:
        *_, last = arms.values()
        planned = sum(len(run.journal.trials) for run in arms.values())
        return replace(
            last.run, arms=tuple(arms), planned=planned, ladder=None, promotion_veto=None, notes=()
        )

    @staticmethod
    def _trials(arms: Arms) -> Iterator[Trial]:
        for name, run in arms.items():
            # Each run was paid for by itself; only the last arm's is charged to this comparison.
            reused = len(arms) > 1 and name == next(iter(arms))
            yield from (replace(trial, arm=name, reused=reused) for trial in run.journal.trials)

    @staticmethod
    def _whole(run: RunFolder, trial: Trial) -> Trial:
        return replace(run.journal.load(replace(trial, arm=run.run.arms[0])), arm=trial.arm)


def blockers(result: Result) -> list[Gate]:
    """The failed gates that are about the system itself, not about the weight of the evidence."""
    kinds = ("promotion[", "verified[")
    return [gate for gate in result.gates if not gate.passed and not gate.name.startswith(kinds)]


def new_collapses(result: Result) -> tuple[str, ...]:
    """The signals that block the candidate, and do not fire for the control."""
    control, candidate = result.arms
    failed = {gate.name for gate in blockers(result)}
    fired = {
        arm: [name for name, signal in result.signals[arm].items() if signal.status == "warn"]
        for arm in (control, candidate)
    }
    return tuple(
        name
        for name in fired[candidate]
        if name not in fired[control] and f"{name}[{candidate}]" in failed
    )
