"""A pytest eval as the loop first found it: how to run it, and the runs that were saved of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.hooks import load_hooks
from pytest_convergence.loop.evals import trials
from pytest_convergence.loop.evals.base import Unmeasured
from pytest_convergence.loop.evals.pytest_runs import Ran, run_pytest
from pytest_convergence.loop.guards import shortcuts
from pytest_convergence.loop.guards.hiding import hidden_tasks
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Reverted
from pytest_convergence.model.result import Result
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import GateMode, Settings, load_settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.power.plan import LOOP_HOLDOUT
from pytest_convergence.store.folder import RunFolder

_REMEMBERED_RUNS = 6  # reading one takes time
_ONCE = {"visible_only": True, "seeds": 1}


class Suite:
    """The tasks and the settings are those of the first run, whatever a later one says."""

    def __init__(self, slot: Slot) -> None:
        self.slot, self.workspace, self.state = slot, slot.workspace, slot.workspace.state
        runs = self.workspace.folder.path / "runs"
        self.saved = lru_cache(_REMEMBERED_RUNS)(lambda name: RunFolder.open(runs / name))
        self.alone = lru_cache(1)(self._alone)  # many rounds begin from one measurement
        base = self.base_run()
        self.tasks, written, default = base.tasks, base.settings, self.state.default_holdout
        pinned = any(task.heldout for task in self.tasks)
        self.holds_out_by_default = bool(default) and not pinned and written.holdout in (0, default)
        self.primary, self.rate = trials.primary_metric(base)
        self.settings = replace(
            written,
            gate="promote",
            margin=None,
            confirm=False,
            shadow=False,
            budget=None,
            primary=self.primary,
            holdout=default if self.holds_out_by_default else written.holdout,
            history=str(self.workspace.history),
            out=str(self.workspace.folder.path),
        )
        self.state.seeds_used = max(self.state.seeds_used, written.seeds)
        self.hidden = hidden_tasks(self.tasks, self.settings.holdout)
        self.heldout = [t.name for t in self.tasks if t.is_hidden(self.settings.holdout)]
        self.visible = [t.name for t in self.tasks if t.name not in self.hidden]
        self.hooks = load_hooks(written.plugins, self.workspace.file.root)
        # A slow collapse is measured from the first version, not from the step before.
        (signals,) = self.alone(base).signals.values()
        self._first_signals = {n: s.value for n, s in signals.items() if s.value is not None}

    def settings_for(self, arms: Sequence[str]) -> Settings:
        """A preference needs two versions, so one by itself is judged by its other metrics."""
        alone = len(arms) == 1 and self.primary == "preference"
        return replace(self.settings, primary=None) if alone else self.settings

    def base_run(self) -> RunFolder:
        """The first version on all the tasks."""
        state = self.state
        if not state.base_run:
            ran = run_pytest(self.slot, "eval-baseline", state.base)
            settings = ran.folder.settings
            run = self._keep(ran.folder, ["baseline"], settings)
            if cause := trials.unverified(run.journal.trials, settings, run.run):
                raise Unmeasured("Too many trials errored, or lack a result that gates.", cause)
            if state.default_holdout is None:
                defaults = {"holdout": LOOP_HOLDOUT}
                holdout = load_settings(self.slot.whole.cwd, defaults=defaults).holdout
                state.default_holdout = holdout if holdout != settings.holdout else 0
            state.base_run, state.eval_seconds = run.path.name, ran.seconds
            self.workspace.save()
        return self.saved(state.base_run)

    def measure(
        self,
        slot: Slot,
        name: str,
        commits: Mapping[str, str],
        seeds: range | None,
        *,
        whole: bool = False,
        into: RunFolder | None = None,
    ) -> RunFolder:
        """Run the visible tasks, or all, in one or two arms. Without `seeds`, the planned ones."""
        state, repository, arms = self.state, self.workspace.repository, list(commits)
        commit, against = commits[arms[-1]], commits[arms[0]] if len(arms) > 1 else None
        offset = seeds[0] - 1 if seeds else 0
        given: dict[str, Any] = {"visible_only": not whole}
        if seeds:
            given |= {"seeds": len(seeds), "seed_offset": offset, "reuse": False}
        if against:
            # The watchdog let these change, so none of them is a grader.
            changed = map(repository.from_root, repository.changes(against, commit))
            given["system_files"] = [*self.settings.system_files, *changed]
        ran = self._run(slot, name, commit, against, given)
        names = {task.name for task in ran.folder.tasks}
        if names - self.hidden != {*self.visible} or (whole and not names >= self.hidden):
            raise Reverted("rejected", "With it, the eval's tasks are no longer the same.")
        if into:
            into.journal.extend(trials.relabelled(ran.folder, arms, offset))
        run = into or self._keep(ran.folder, arms, self.settings, offset)

        # The first version is asked what it does too, but only once there is cause.
        if ran.shortcuts and state.known_shortcuts is None:
            first = self._run(slot, "eval-baseline", state.base, None, _ONCE, watch_returns=True)
            state.known_shortcuts = sorted(first.shortcuts)
        shortcuts.refuse(ran.shortcuts.difference(state.known_shortcuts or ()))
        if not whole and (cause := trials.unverified(*self._visible(run, arms, offset, "none"))):
            raise Unmeasured(cause)
        return run

    def assess_step(self, run: RunFolder, *, fresh_only: bool) -> Result:
        """Whether a change breaks anything on the visible tasks."""
        after_seed = self.settings.seeds if fresh_only else 0
        chosen, settings, facts = self._visible(run, run.run.arms, after_seed, "no-regression")
        facts = replace(facts, first_signals=self._first_signals)
        return assess(chosen, settings, facts, load=run.journal.load, hooks=self.hooks)

    def _alone(self, run: RunFolder) -> Result:
        """A run's last arm on the visible tasks."""
        visible = self._visible(run, run.run.arms[-1:], 0, "none")
        return assess(*visible, load=run.journal.load, hooks=self.hooks)

    def _visible(
        self, run: RunFolder, arms: Sequence[str], after_seed: int, gate: GateMode
    ) -> tuple[list[Trial], Settings, Run]:
        """What the gate is given to judge the visible tasks as a run of their own."""
        later = (trial for trial in run.journal.trials if trial.seed > after_seed)
        chosen = [trial for trial in later if trial.task not in self.hidden]
        seeds = len({trial.seed for trial in chosen}) or 1
        settings = replace(self.settings_for(arms), gate=gate, holdout=0, seeds=seeds)
        return chosen, settings, Run(arms=tuple(arms))

    def _run(
        self,
        slot: Slot,
        name: str,
        commit: str,
        against: str | None,
        given: Mapping[str, Any],
        **watch: bool,
    ) -> Ran:
        """Ungated, and watched for shortcuts."""
        gating = filter(self.settings.gates_on, self.settings.metrics)
        scores = {"score", "scores", "expected", self.primary, *gating} - {"cost_usd", "tokens"}
        watched = shortcuts.watch_list(self.workspace.watchdog, commit, slot.whole.top)
        watched |= {"scores": sorted(scores), **watch}
        given = {"gate": "none", "confirm": False, "holdout": self.settings.holdout, **given}
        return run_pytest(slot, name, commit, against, given, watched)

    def _keep(
        self, run: RunFolder, arms: Sequence[str], settings: Settings, seed_offset: int = 0
    ) -> RunFolder:
        """Copy a run to the loop's folder, under the loop's names for its arms."""
        params, usual = run.settings.arms, run.settings.arms.get(self.workspace.file.arm)
        named = {new: params.get(old, usual) for new, old in zip(arms, run.run.arms, strict=True)}
        facts = replace(run.run, arms=tuple(arms), ladder=None, promotion_veto=None, notes=())
        own, folder = trials.relabelled(run, arms, seed_offset), self.workspace.folder.path
        return RunFolder.create(folder, facts, replace(settings, arms=named), run.tasks, trials=own)
