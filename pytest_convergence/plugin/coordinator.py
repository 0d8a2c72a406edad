"""One run, from its folder to its last trial: hands out the planner's jobs, saves what ends."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_convergence.begin import start_run
from pytest_convergence.commits import graders
from pytest_convergence.gate.preflight import check_signal_names
from pytest_convergence.history import history_path, with_history
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Against, Failure, Run
from pytest_convergence.model.trials import Outcome, Trial, TrialKey
from pytest_convergence.plugin import reports
from pytest_convergence.plugin.collect.catalog import Catalog, Job, blank_row
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.configuration import chosen_shard, given_path
from pytest_convergence.plugin.execute.timeouts import timeout_message
from pytest_convergence.plugin.launch import Launch
from pytest_convergence.plugin.options import without_selection
from pytest_convergence.schedule import Assignment, Planner
from pytest_convergence.store.folder import writing_to
from pytest_convergence.text import counted, encodable

if TYPE_CHECKING:
    from pytest_convergence.commits.judges import JudgeWatch

_MOST_FAILURES = 50
# What an eval raises when it asks old code for a function, an argument or a file that it lacks.
_LACKS_CODE = re.compile(r"(Attribute|Type|Name|Key|Import|ModuleNotFound|FileNotFound)Error\b")


class Coordinator:
    def __init__(self, evals: Evals, catalog: Catalog, against: Against | None = None) -> None:
        config = self._config = evals.config
        root, option = config.rootpath, config.option
        settings = replace(evals.settings, arms=catalog.arms)
        if not config.hook.pytest_convergence_signals.get_hookimpls():
            check_signal_names(settings)
        visible_only = settings.visible_only
        tasks = [t for t in catalog.tasks if not (visible_only and t.is_hidden(settings.holdout))]
        self._tasks = {task.name: task for task in tasks}
        self._indices = catalog.indices()
        self._running: dict[TrialKey, Assignment] = {}
        self._left_out = 0  # planned trials that were deselected
        self.ended = 0
        # These may refuse a trial before it is saved, so that --resume cannot get past the doubt.
        self.check: Callable[[Trial], None] = lambda _: None
        self.judges: JudgeWatch | None = None
        self._new: set[str] = set()  # tasks that the control may turn out not to have the code for

        run = replace(_planned_run(evals, catalog), against=against)
        baseline = option.convergence_baseline
        self.folder, changed = start_run(
            root,
            run,
            settings,
            tasks,
            resume=bool(option.convergence_resume),
            baseline=None if baseline is None else given_path(config, baseline, Path.cwd()),
            environment=Launch.of(config).environment,
        )
        run, settings, journal = self.folder.run, self.folder.settings, self.folder.journal
        self._saved = {trial.key: trial for trial in journal.trials}
        if not run.shard:
            run = with_history(history_path(settings, root), run, settings, tasks)
        if run.baseline:
            from pytest_convergence.commits.judges import JudgeWatch

            catalog.refuse_edited_cases(changed, "the baseline")
            files = {root / name: name for name in changed}
            self.judges = JudgeWatch(Path(os.environ[graders.VARIABLE]), files, "the baseline")
            self.judges.read_source_since_baseline(root, run.code, changed, tasks)
        self.planner = self._plan(run)

    def _plan(self, run: Run) -> Planner:
        tasks, journal = list(self._tasks.values()), self.folder.journal
        planner = Planner(
            tasks,
            self.folder.settings,
            run,
            journal.trials,
            load=journal.load,
            hooks=self._config.hook,
        )
        self.save(replace(run, planned=planner.planned))
        return planner

    def allow_unmatched(self, new_tasks: Iterable[str]) -> None:
        """A new eval of new code may import on the commit, and fail only once it runs there.

        Such errors are no fault of the run, nor a gain to set against the tasks that broke.
        """
        self._new = set(new_tasks)
        self._set_aside_unmatched()

    def _set_aside_unmatched(self) -> None:
        run, seeds = self.folder.run, range(1, self.folder.settings.seeds + 1)
        lacking = set()
        for task in list(self._new):
            keys = (TrialKey(task, run.arms[0], seed) for seed in seeds)
            if ended := list(filter(None, map(self.saved, keys))):
                self._new.remove(task)
                if all(
                    t.outcome == "errored" and _LACKS_CODE.match(t.message or "") for t in ended
                ):
                    lacking.add(task)
        if lacking and run.against:
            against = replace(run.against, unmatched=tuple(sorted({*run.unmatched, *lacking})))
            spent = self.planner.spent_usd
            self.planner = self._plan(replace(run, against=against))
            self.planner.spent_usd = spent

    @property
    def in_flight(self) -> int:
        return len(self._running)

    def take(self) -> Job | None:
        """The next trial. None: there is none until a running one ends, or ever if none runs."""
        while assignment := self.planner.next():
            key = assignment.key
            job = Job(0, key.seed if assignment.confirmation else None, self._rival(key), key)
            if job.collected in self._indices:
                self._running[key] = assignment
                return job._replace(index=self._indices[job.collected])
            self._left_out += 1
            self.planner.finish(self._trial(key, "void", "deselected"))
        return None

    def finish(self, trial: Trial) -> None:
        self.check(trial)
        if self.judges:
            control, *others = self.folder.run.arms
            partner = trial.key._replace(arm=others[0] if trial.arm == control else control)
            self.judges.check(trial, lambda: self.saved(partner))
        assignment = self._running.pop(trial.key)
        trial.confirmation, trial.purpose = assignment.confirmation, assignment.purpose
        with writing_to(self.folder.path):
            kept = self.folder.journal.append(trial)
        self.ended += 1
        self._saved[trial.key] = kept
        self.planner.finish(kept)
        if self._new and not self._running:
            self._set_aside_unmatched()

    def saved(self, key: TrialKey) -> Trial | None:
        """A trial with all its text, if it has ended."""
        trial = self._saved.get(key)
        return trial and self.folder.journal.load(trial)

    def has_errored(self, key: TrialKey) -> bool:
        return key in self._saved and self._saved[key].outcome == "errored"

    def lose(self, job: Job, nodeid: str, since: float, cause: str) -> None:
        """Count the trial whose worker died as errored. `nodeid` is that of the collected item."""
        key = job.key
        if key is None or key not in self._running:  # it had just ended
            return
        if job.fresh_seed is not None:
            nodeid = f"{nodeid.rpartition('-s')[0]}-s{key.seed}]"
        limit = self.folder.settings.timeout
        timed_out = limit is not None and time.monotonic() - since > limit
        message = timeout_message(limit or 0) if timed_out else f"The worker died: {cause}"
        setup, call, teardown = reports.made_up(nodeid)
        hidden = self._tasks[key.task].is_hidden(self.folder.settings.holdout)
        reports.carry(call, reports.Ended(self._trial(key, "errored", message)), hidden=hidden)
        reports.log_test(self._config.hook, [setup, call, teardown])

    def fail(self, failure: Failure) -> None:
        """Keep what went wrong outside the trials, at once, so that a resumed run knows of it."""
        run = self.folder.run
        if failure not in run.failures and len(run.failures) < _MOST_FAILURES:
            self.save(replace(run, failures=(*run.failures, failure)))

    def close(self, cut: str | None) -> None:
        """Save how the run ended. `cut` says why it cannot be trusted, if the caller knows."""
        run, planner = self.folder.run, self.planner
        if self._left_out and not cut:
            cut = (
                f"the selection of tests leaves out {counted(self._left_out, 'trial')} of its "
                "tasks; select whole tasks, and choose arms and seeds with --arms and --seeds"
            )
        if planner.remaining and not cut:
            cut = f"the run ended with {counted(planner.remaining, 'trial')} left to run"
        notes = run.notes
        if self.folder.settings.budget is not None and self.ended and planner.spent_usd is None:
            notes += ("No trial recorded `cost_usd`, so the budget had no effect.",)
        self.save(replace(run, cut=cut, stop=planner.stop, notes=notes))

    def save(self, run: Run) -> None:
        with writing_to(self.folder.path):
            self.folder.save(run)

    def _rival(self, key: TrialKey) -> str | None:
        first = self.folder.run.arms[0]
        compared = self._tasks[key.task].prefers and key.arm != first
        control = self.saved(key._replace(arm=first)) if compared else None
        return control.output if control and control.outcome in ("passed", "missed") else None

    def _trial(self, key: TrialKey, outcome: Outcome, message: str) -> Trial:
        return trial_from_row(blank_row(self._tasks[key.task], key, outcome) | {"message": message})


def _planned_run(evals: Evals, catalog: Catalog) -> Run:
    config = evals.config
    notes = [encodable(note) for note in config.option.convergence_note or ()]
    skipped: tuple[str, ...] = ()
    if config.option.convergence_controller:
        from pytest_convergence.controller.decision import arms_to_skip

        skipped, why = arms_to_skip(config.rootpath, evals.settings, evals.arms, hooks=config.hook)
        notes.append(why)
    if catalog.deselected:
        notes.append("Only a selection of the evals ran, so the result is partial.")
    typed = [str(arg) for arg in config.invocation_params.args]
    return Run(
        source="pytest",
        arms=tuple(arm for arm in evals.arms if arm not in skipped),
        shard=chosen_shard(config),
        skipped_arms=skipped,
        options=Launch.of(config).options,
        subset=catalog.deselected,
        notes=tuple(filter(None, notes)),
        command=tuple(map(encodable, without_selection(typed, config.option.file_or_dir))),
    )
