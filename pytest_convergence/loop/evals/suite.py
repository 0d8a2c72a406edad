"""A pytest eval as the loop first found it, and the runs that it has saved of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.hooks import load_hooks
from pytest_convergence.loop.evals import trials
from pytest_convergence.loop.evals.base import Unmeasured
from pytest_convergence.loop.evals.pytest_runs import Request, run_pytest
from pytest_convergence.loop.guards.hiding import hidden_tasks
from pytest_convergence.loop.guards.shortcuts import Shortcuts, refuse_deeds
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Reverted
from pytest_convergence.model.result import Result
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings, load_settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.power.plan import LOOP_HOLDOUT
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import quoted

_REMEMBERED_RUNS = 6  # reading one takes time
_UNGATED: dict[str, Any] = {"gate": "none", "confirm": False}


class Suite:
    """The tasks and the settings are those of the first run, whatever a later one says."""

    shortcuts: Shortcuts  # set once the tasks have shown which files are the eval's

    def __init__(self, slot: Slot, arm: str) -> None:
        self.slot, self._arm = slot, arm
        self.workspace = workspace = slot.workspace
        self.state = state = workspace.state
        self.saved = lru_cache(_REMEMBERED_RUNS)(self._open)
        self.alone = lru_cache(1)(self._alone)
        base = self.base_run()
        self.tasks, written = base.tasks, base.settings
        pinned, default = any(task.heldout for task in self.tasks), state.default_holdout
        self.holds_out_by_default = bool(default) and not pinned and written.holdout in (0, default)
        self.primary, self.rate = _primary(base)
        self.sign = -1 if written.direction(self.primary) == "lower" else 1
        self.settings = replace(
            written,
            gate="promote",
            margin=None,
            confirm=False,
            shadow=False,
            budget=None,
            primary=self.primary,
            holdout=state.default_holdout if self.holds_out_by_default else written.holdout,
            history=str(workspace.history),
            out=str(workspace.folder.path),
        )
        state.seeds_used = max(state.seeds_used, written.seeds)
        self.hidden = hidden_tasks(self.tasks, self.settings.holdout)
        self.heldout = [t.name for t in self.tasks if t.is_hidden(self.settings.holdout)]
        self.visible_tasks = [task for task in self.tasks if task.name not in self.hidden]
        self.visible = [task.name for task in self.visible_tasks]
        self.hooks = load_hooks(written.plugins, workspace.file.parent)
        # A slow collapse is measured from here, not from the step before.
        self._first_signals: dict[str, float] = {}
        signals = self._alone(base).signals["champion"]
        self._first_signals = {n: s.value for n, s in signals.items() if s.value is not None}

    def settings_for(self, arms: Sequence[str]) -> Settings:
        """A version by itself is preferred to nothing, and is judged by what it has."""
        alone = len(arms) == 1 and self.primary == "preference"
        return replace(self.settings, primary=None) if alone else self.settings

    def base_run(self) -> RunFolder:
        state = self.state
        if not state.base_run:
            try:
                ran = run_pytest(self.slot, Request("eval-baseline", self._arm, state.base))
                run = self._kept(ran.folder, ["baseline"], ran.folder.settings)
                result = assess(run.journal.trials, run.settings, run.run, load=run.journal.load)
                if problems := [gate for gate in trials.failed(result) if gate.kind == "verified"]:
                    reason = "Too many trials errored, or lack a result that gates."
                    raise Unmeasured(reason, problems[0].reason)
            except Unmeasured as flaw:
                raise flaw.ending() from None
            if state.default_holdout is None:
                defaults = {"holdout": LOOP_HOLDOUT}
                holdout = load_settings(self.slot.whole.cwd, defaults=defaults).holdout
                state.default_holdout = holdout if holdout != run.settings.holdout else 0
            state.base_run, state.eval_seconds = run.path.name, ran.seconds
            self.workspace.save()
        return self.saved(state.base_run)

    def measure(
        self,
        slot: Slot,
        name: str,
        arms: Sequence[str],
        commit: str,
        against: str | None,
        seeds: range | None,
        *,
        whole: bool = False,
        into: RunFolder | None = None,
    ) -> RunFolder:
        """Run the visible tasks, or all, and keep the trials. Without `seeds`, the planned ones."""
        repository, settings = self.workspace.repository, self.settings
        given = {**_UNGATED, "holdout": settings.holdout, "visible_only": not whole}
        if seeds:
            given |= {"seeds": len(seeds), "seed_offset": seeds[0] - 1, "reuse": False}
        if against:
            # The watchdog let these change, so none of them is a grader.
            changed = [repository.from_root(e.path) for e in repository.changes(against, commit)]
            given["system_files"] = [*settings.system_files, *changed]
        ran = run_pytest(slot, self._request(slot, name, commit, against, given))
        names = {task.name for task in ran.folder.tasks}
        if names - self.hidden != {*self.visible} or (whole and not names >= self.hidden):
            raise Reverted("rejected", "With it, the eval's tasks are no longer the same.")
        offset = seeds[0] - 1 if seeds else 0
        run = self._kept(ran.folder, arms, settings, offset, into)
        refuse_deeds(self._new(slot, ran.deeds))
        if not whole:
            self._require_verified(run, offset)
        return run

    def assess(self, run: RunFolder, *, fresh_only: bool) -> Result:
        """Whether a step breaks anything on the visible tasks."""
        first = self.settings.seeds * fresh_only
        return self._assess(run, [t for t in run.journal.trials if t.seed > first], "no-regression")

    def _request(
        self, slot: Slot, name: str, commit: str, against: str | None, settings: dict[str, Any]
    ) -> Request:
        own = [metric for metric in self.settings.metrics if self.settings.gates_on(metric)]
        scores = {"score", "scores", "expected", self.primary, *own} - {"cost_usd", "tokens"}
        watch = self.shortcuts.watch(slot.whole, commit, scores)
        return Request(name, self._arm, commit, against, settings, watch)

    def _new(self, slot: Slot, deeds: set[tuple[str, str]]) -> set[tuple[str, str]]:
        """Those that the first version does not do too. It is asked only once there is cause."""
        state = self.state
        if deeds and state.known_shortcuts is None:
            given = {**_UNGATED, "holdout": self.settings.holdout, "visible_only": True, "seeds": 1}
            request = self._request(slot, "eval-baseline", state.base, None, given)
            request = request._replace(watch={**request.watch, "watch_returns": True})
            state.known_shortcuts = sorted(run_pytest(slot, request).deeds)
        return deeds.difference(state.known_shortcuts or ())

    def _kept(
        self,
        run: RunFolder,
        arms: Sequence[str],
        settings: Settings,
        offset: int = 0,
        into: RunFolder | None = None,
    ) -> RunFolder:
        own = trials.relabelled(run, arms, offset)
        if into:
            into.journal.extend(own)
            return into
        params = (
            run.settings.arms.get(name, run.settings.arms.get(self._arm)) for name in run.run.arms
        )
        settings = replace(settings, arms=dict(zip(arms, params, strict=True)))
        facts = replace(run.run, arms=tuple(arms), ladder=None, promotion_veto=None, notes=())
        return RunFolder.create(self.workspace.folder.path, facts, settings, run.tasks, trials=own)

    def _require_verified(self, run: RunFolder, offset: int) -> None:
        result = self._assess(run, [t for t in run.journal.trials if t.seed > offset], "none")
        if problems := [gate for gate in trials.failed(result) if gate.kind == "verified"]:
            errors = result.arms[run.run.arms[-1]].errors
            cause = f" Most often: {quoted(errors[0].name, 200)}." if errors else ""
            said = errors and errors[0].name[:40] in problems[0].reason
            raise Unmeasured(problems[0].reason + ("" if said else cause))

    def _assess(self, run: RunFolder, chosen: Sequence[Trial], gate: Any) -> Result:
        chosen = [trial for trial in chosen if trial.task not in self.hidden]
        seeds = len({trial.seed for trial in chosen}) or 1
        settings = replace(self.settings_for(run.run.arms), gate=gate, holdout=0, seeds=seeds)
        facts = Run(arms=run.run.arms, first_signals=self._first_signals)
        return assess(chosen, settings, facts, load=run.journal.load, hooks=self.hooks)

    def _alone(self, run: RunFolder) -> Result:
        """A run's last arm on the visible tasks. Many rounds begin from one measurement."""
        arm = run.run.arms[-1]
        own = [replace(t, arm="champion") for t in trials.own_trials(run, {*self.visible})]

        def load(trial: Trial) -> Trial:
            return replace(run.journal.load(replace(trial, arm=arm)), arm=trial.arm)

        settings = replace(self.settings_for([arm]), gate="none", holdout=0)
        return assess(own, settings, Run(arms=("champion",)), load=load, hooks=self.hooks)

    def _open(self, name: str) -> RunFolder:
        return RunFolder.open(self.workspace.folder.path / "runs" / name)


def _primary(base: RunFolder) -> tuple[str, bool]:
    """The metric that a comparison would rest on, and whether it is a share of trials."""
    table = TrialTable(base.journal.trials, base.run.arms, base.settings)
    missed = any(trial.outcome == "missed" for trial in base.journal.trials)
    if not base.settings.primary and not missed and any(task.prefers for task in base.tasks):
        return "preference", False
    # Measurements differ in their number of seeds, which must not change the metric.
    name = table.primary.replace("^k", f"^{base.settings.seeds}")
    return name, table.metrics[table.primary].rate
