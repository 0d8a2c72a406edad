"""One run, from its folder to its last trial: hands out the planner's jobs, saves what ends."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.begin import start_run
from pytest_convergence.gate.preflight import check_signal_names, plan_warnings
from pytest_convergence.history import history_path, with_history
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import Outcome, Trial, TrialKey
from pytest_convergence.plugin import reports
from pytest_convergence.plugin.collect.catalog import Catalog, Job, blank_row
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.configuration import chosen_shard, given_path
from pytest_convergence.plugin.execute.timeouts import timeout_message
from pytest_convergence.schedule import Assignment, Planner
from pytest_convergence.store.folder import writing_to
from pytest_convergence.text import counted, encodable


class Coordinator:
    def __init__(self, evals: Evals, catalog: Catalog) -> None:
        config = self._config = evals.config
        root, option = config.rootpath, config.option
        settings = replace(evals.settings, arms=catalog.arms)
        if not config.hook.pytest_convergence_signals.get_hookimpls():
            check_signal_names(settings)
        self._catalog = catalog
        self._tasks = {task.name: task for task in catalog.tasks}
        self._indices = {self._key_at(i): i for i, slot in enumerate(catalog.slots) if slot}
        self._running: dict[TrialKey, Assignment] = {}
        self.left_out = 0  # planned trials that were deselected
        self.ended = 0

        run = _planned_run(evals, catalog)
        baseline = option.convergence_baseline
        self.folder = start_run(
            root,
            run,
            settings,
            catalog.tasks,
            resume=bool(option.convergence_resume),
            baseline=None if baseline is None else given_path(config, baseline, Path.cwd()),
        )
        run, settings, journal = self.folder.run, self.folder.settings, self.folder.journal
        if not run.shard:
            run = with_history(history_path(settings, root), run, settings, catalog.tasks)
        self.planner = Planner(
            catalog.tasks, settings, run, journal.trials, load=journal.load, hooks=config.hook
        )
        self._save(replace(run, planned=self.planner.planned))

    def warnings(self) -> Iterator[str]:
        """Why this run could not promote anything, to be said before it is paid for."""
        run, settings = self.folder.run, self.folder.settings
        candidates = len(run.arms) - 1
        yield from plan_warnings(self._catalog.tasks, candidates, settings)
        if settings.gate == "promote" and candidates:
            if run.promotion_veto:
                yield run.promotion_veto
            if run.ladder and run.ladder.looks_used >= run.ladder.looks_allowed:
                yield "All looks at the held-out tasks are spent, so no candidate can be promoted."

    def take(self) -> Job | None:
        """The next trial. None: there is none until a running one ends, or ever if none runs."""
        while assignment := self.planner.next():
            key = assignment.key
            index = self._indices.get(key._replace(seed=1) if assignment.confirmation else key)
            if index is not None:
                self._running[key] = assignment
                return Job(index, key.seed if assignment.confirmation else None)
            self.left_out += 1
            self.planner.finish(self._trial(key, "void", "deselected"))
        return None

    def finish(self, trial: Trial) -> None:
        trial.confirmation = self._running.pop(trial.key).confirmation
        with writing_to(self.folder.path):
            kept = self.folder.journal.append(trial)
        self.ended += 1
        self.planner.finish(kept)

    def lose(self, job: Job, nodeid: str, seconds: float, cause: str) -> None:
        """Count the trial whose worker died as errored. `nodeid` is that of the collected item."""
        key = self._key_at(job.index)
        if job.fresh_seed is not None:
            key = key._replace(seed=job.fresh_seed)
            nodeid = f"{nodeid.rpartition('-s')[0]}-s{key.seed}]"
        if key not in self._running:  # it had just ended
            return
        limit = self.folder.settings.timeout
        timed_out = limit is not None and seconds > limit
        message = timeout_message(limit or 0) if timed_out else f"The worker died: {cause}"
        report = reports.new_report(nodeid, "call")
        hidden = self._tasks[key.task].is_hidden(self.folder.settings.holdout)
        reports.carry(report, reports.Ended(self._trial(key, "errored", message)), hidden=hidden)
        reports.log_made_up(self._config, report)

    def close(self, cut: str | None) -> None:
        """Save how the run ended. `cut` says why it cannot be trusted, if the caller knows."""
        run, planner = self.folder.run, self.planner
        if self.left_out and not cut:
            cut = (
                f"the selection of tests leaves out {counted(self.left_out, 'trial')} of its "
                "tasks; select whole tasks, and choose arms and seeds with --arms and --seeds"
            )
        if planner.remaining and not cut:
            cut = f"the run ended with {counted(planner.remaining, 'trial')} left to run"
        notes = run.notes
        if self.folder.settings.budget is not None and self.ended and planner.spent_usd is None:
            notes += ("No trial recorded `cost_usd`, so the budget had no effect.",)
        self._save(replace(run, cut=cut, stop=planner.stop, notes=notes))

    def _save(self, run: Run) -> None:
        with writing_to(self.folder.path):
            self.folder.save(run)

    def _key_at(self, index: int) -> TrialKey:
        slot = self._catalog.slots[index]
        assert slot
        return TrialKey(self._catalog.tasks[slot[0]].name, slot[1], slot[2])

    def _trial(self, key: TrialKey, outcome: Outcome, message: str) -> Trial:
        return trial_from_row(blank_row(self._tasks[key.task], key, outcome) | {"message": message})


def _planned_run(evals: Evals, catalog: Catalog) -> Run:
    config = evals.config
    notes = [encodable(note) for note in config.option.convergence_note or ()]
    skipped: tuple[str, ...] = ()
    if config.option.convergence_controller:
        from pytest_convergence.history.controller import arms_to_skip

        skipped, why = arms_to_skip(config.rootpath, evals.settings, evals.arms, hooks=config.hook)
        notes.append(why)
    if catalog.deselected:
        notes.append("Only a selection of the evals ran, so the result is partial.")
    return Run(
        source="pytest",
        arms=tuple(arm for arm in evals.arms if arm not in skipped),
        shard=chosen_shard(config),
        skipped_arms=skipped,
        subset=catalog.deselected,
        notes=tuple(filter(None, notes)),
    )
