"""An eval that is a run of pytest: steps on the visible tasks, looks at the held-out ones.

Whatever may reach a brief is worked out from the visible trials alone, so no wording of the
gate's can give a held-out task away.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from pytest_convergence.assessment import plan_warnings
from pytest_convergence.conclude import conclude
from pytest_convergence.gate import levels
from pytest_convergence.history import with_history
from pytest_convergence.loop.evals import trials
from pytest_convergence.loop.evals.base import Evaluation, Unmeasured
from pytest_convergence.loop.evals.rules import likely_to_pass, weigh_step
from pytest_convergence.loop.evals.suite import Suite
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.running.workspace import cost_of
from pytest_convergence.loop.state import Champion, Ended, Focus, Look, Reverted, Round
from pytest_convergence.model.result import Result
from pytest_convergence.model.run import Rival
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.power.plan import certifiable_gain
from pytest_convergence.report.cells import metric_name
from pytest_convergence.report.console import table_lines
from pytest_convergence.report.details.tables import Measure, estimate_table
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.stats import Floats
from pytest_convergence.store.folder import RunFolder, read_result
from pytest_convergence.text import counted, listed, number, points

# With nothing held out the gate keeps no count, and tests each look at its usual level.
_UNCOUNTED_LOOKS = round(levels.SEARCH / levels.PROMOTION)
_ROUNDING = 1e-9


class PytestEval(Evaluation):
    def __init__(self, suite: Suite) -> None:
        super().__init__(suite.slot)
        self._suite, self._settings = suite, suite.settings
        self.sign = -1 if suite.settings.direction(suite.primary) == "lower" else 1
        self._deciding = suite.heldout or suite.visible  # the tasks that a look rests on
        if suite.rate and (self.spec.target or 0) > 1:
            cure = (
                "For 90% of trials, write 0.9. For a score, set `primary: score` in the settings."
            )
            raise Ended("NOT_VERIFIED", f"`eval.target` is above 1. {cure}")

    def introduce(self) -> Iterator[str]:
        suite, base = self._suite, self._suite.base_run()
        self._conclude(base)  # this freezes the eval before any candidate exists
        seen, hidden = suite.alone(base), counted(len(suite.heldout), "more is", "more are")
        if suite.heldout:
            yield f"{seen.summary} {hidden} held out, to certify the sum of the kept steps."
        else:
            yield f"{seen.summary} With `holdout: 0`, a gain is certified for these tasks only."
        if suite.primary == "preference":
            yield "What gain it can certify is not known until two versions have been compared."
        elif smallest := certifiable_gain(base.journal.trials, self._settings):
            size = points(smallest) if suite.rate else number(smallest)
            yield f"This suite can certify a total gain of {size} or more, four times in five."
        else:
            yield "This suite is too small to certify any gain reliably. Add tasks that it misses."
        for gate in trials.failed(seen):
            yield f"Nothing can be kept until this is fixed: {gate.reason}"

    def step(self, slot: Slot, record: Round, change: Champion) -> None:
        suite, settings = self._suite, self._settings
        commits = {"champion": self.state.champion.commit, f"round-{record.round}": change.commit}
        run: RunFolder | None = None

        def measure(seeds: int) -> Sequence[Floats]:
            nonlocal run
            # The planned seeds come first, where stored answers can serve the champion.
            fresh = slot.fresh_seeds(seeds) if run else None
            run = suite.measure(slot, "eval", commits, fresh, into=run)
            return trials.values(run, suite.visible, settings, fresh[0] if fresh else 0)

        wins, gain = weigh_step(measure, settings.seeds, settings.max_seeds)
        assert run
        record.gain = gain.size
        record.run = change.run = run.path.name
        name = f"Visible {metric_name(suite.primary)}"
        record.reason = gain.described(name, self.sign, rate=suite.rate)
        visible = [task for task in suite.tasks if task.name not in suite.hidden]
        record.slices = trials.lifted_slices(visible, *trials.values(run, suite.visible, settings))
        if record.focus and record.focus.by != "item":
            planned = (t for t in run.journal.trials if t.seed <= settings.seeds)
            arms = [trial.arm for trial in planned if trials.is_miss(trial, record.focus)]
            record.misses = arms.count("champion"), arms.count(run.run.arms[-1])

        result = suite.assess_step(run, fresh_only=wins)
        broken, signals = trials.failed(result), result.signals[run.run.arms[-1]]
        record.collapsed = tuple(gate.kind for gate in broken if gate.kind in signals)
        if broken and (wins or record.collapsed):
            self.state.critique = "\n".join(f"{gate.kind}: {gate.reason}" for gate in broken)
            kinds = listed([gate.kind for gate in broken])
            raise Reverted("regressed", f"{record.reason} It fails {kinds}. {broken[0].reason}")
        if not wins:
            raise Reverted("no-gain", f"{record.reason} {gain.shortfall}")

    def measure_champion(self, slot: Slot, *, remember: bool) -> None:
        champion, seeds = self.state.champion, slot.fresh_seeds(self._settings.seeds)
        try:
            run = self._suite.measure(slot, "eval-champion", {"champion": champion.commit}, seeds)
        except Reverted as flaw:
            raise Unmeasured(flaw.reason) from None
        if remember:
            champion.run = run.path.name
            self.workspace.save()

    def look(self) -> Look:
        suite, state = self._suite, self.state
        look = Look(round=state.champion.round, commit=state.champion.commit)
        if not state.open_look:
            commits = {"baseline": state.base, f"round-{look.round}": look.commit}
            seeds = self.slot.fresh_seeds(self._settings.seeds)
            try:
                run = suite.measure(self.slot, "look", commits, seeds, whole=True)
            except Reverted as flaw:
                return replace(look, reason=flaw.reason)
            except Unmeasured as flaw:
                self.measure_champion(self.slot, remember=False)
                return replace(look, reason=f"On all the tasks it cannot be measured. {flaw.cause}")
            # The gate charges nothing for a second sight of the same run, should a kill follow.
            state.open_look = run.path.name
            self.workspace.save()
        objection = self._objection(suite.saved(state.open_look))
        where = "the held-out tasks" if suite.heldout else "fresh seeds"
        reason = objection or f"It beats the first version on {where}."
        return replace(look, run=state.open_look, certified=not objection, reason=reason)

    def looks_left(self) -> int:
        if not self._suite.heldout:
            return _UNCOUNTED_LOOKS - len(self.state.looks)
        base = self._suite.base_run()
        budget = with_history(self.workspace.history, base.run, self._settings, base.tasks).ladder
        assert budget
        return budget.looks_allowed - budget.looks_used

    def look_cost(self) -> tuple[float, float]:
        return 2 * cost_of(self._suite.base_run().journal), 2 * self.state.eval_seconds

    def likely_to_pass(self) -> bool:
        suite = self._suite
        looked = next((look.run for look in reversed(self.state.looks) if look.run), None)
        before, after = (
            trials.task_means(run, suite.visible, self._settings)
            for run in (suite.saved(looked) if looked else suite.base_run(), self._champion_run())
        )
        alpha = levels.per_look(self._settings.looks) if suite.heldout else levels.PROMOTION
        return likely_to_pass(after - before, len(self._deciding), alpha)

    def seems_on_target(self) -> bool:
        return self._reaches(self._champion_run(), self._suite.visible)

    def is_on_target(self) -> bool:
        certified, suite = self.state.certified, self._suite
        if certified and not certified.run:
            return False
        run = suite.saved(certified.run) if certified else suite.base_run()
        reached = self._reaches(run, suite.visible) and self._reaches(run, self._deciding)
        return reached and not trials.failed(suite.alone(run))

    def diagnosis(self) -> dict[str, Any]:
        result = self._suite.alone(self._champion_run())
        (arm,), blockers = result.arms.values(), [gate.reason for gate in trials.failed(result)]
        return {"summary": result.summary, "blockers": blockers, "buckets": arm.buckets}

    def examples(self, focus: Focus | None, seed: int, count: int) -> list[dict[str, str]]:
        run, visible = self._champion_run(), self._suite.visible
        return list(islice(trials.examples(run, visible, self._settings, focus, seed), count))

    def end_if_hopeless(self) -> None:
        suite, settings = self._suite, self._settings
        split = f"The settings stand in {SETTINGS_FILE}."
        if suite.holds_out_by_default:
            split = (
                f"Since {SETTINGS_FILE} sets no `holdout`, the loop holds out "
                f"{settings.holdout:.0%} of the tasks, to tell a gain from luck."
            )
        if warnings := plan_warnings(suite.tasks, 1, settings):
            raise Ended("STUCK", " ".join([*warnings, split]))
        if suite.heldout and self.looks_left() <= 0:
            raise Ended(
                "STUCK",
                f"All {settings.looks} looks at the held-out tasks are spent. Add tasks until over "
                "half of the held-out ones are new, and start again with --restart.",
            )
        if suite.primary == "passed":
            missed = {trial.task for trial in suite.base_run().journal.trials if not trial.passed}
            warnings = plan_warnings([t for t in suite.tasks if t.name in missed], 1, settings)
            if warnings or missed.isdisjoint(self._deciding):
                seen, unseen = (len(missed & {*side}) for side in (suite.visible, suite.heldout))
                count = f"It misses {seen} visible and {unseen} held-out tasks."
                raise Ended(
                    "STUCK",
                    "The first version misses too few tasks for any gain to be told from luck. "
                    "Add tasks that it misses and use --restart, or lower `eval.target`.",
                    " ".join([count, *warnings[:1], split]),
                )
            if self._level(self._champion_run(), suite.visible) >= 1:
                reason = "It passes every visible task, so no further step can win."
                raise Ended("STUCK", f"{reason} Add tasks that it misses, and use --restart.")
        super().end_if_hopeless()

    def results(self, *, color: bool) -> Iterator[str]:
        """The look that certified the branch, whose report becomes the loop's, and the latest."""
        suite, primary = self._suite, self._suite.primary
        looks = (self.state.certified, *self.state.looks[-1:])
        shown = {look.run: look for look in looks if look and look.run}
        for name, look in shown.items():
            comparison = read_result(suite.saved(name).path).comparisons[0]
            split = comparison.heldout
            visible = split.visible if split else comparison.metrics[primary]
            sides = {"visible": visible, "held-out": split.heldout if split else None}
            rows = [Measure(side, primary, each) for side, each in sides.items() if each]
            yield f"Round {look.round}, {'certified' if look.certified else 'not certified'}:"
            table = estimate_table(metric_name(primary), rows, comparison, tasks=True)
            yield from table_lines(table, color=color)
        if shown:
            suite.saved(next(iter(shown))).show_as_newest()
            report = self.workspace.folder.path / "report.html"
            yield terminal_line(f"Report: {os.path.relpath(report)}")

    def _objection(self, run: RunFolder) -> str | None:
        """Put a look to the gate. Why it certifies nothing is said without a held-out figure."""
        earlier, tasks, rival = self.state.certified, self._deciding, None
        # Certified work must be outdone, or else any step could ride on its gain.
        if earlier and earlier.run:
            lead = self._level(run, tasks) - self._level(self._suite.saved(earlier.run), tasks)
            rival = Rival(run=earlier.run, beaten=lead > _ROUNDING or self._reaches(run, tasks))
        run.run = replace(run.run, rival=rival)
        result = self._conclude(run)
        split = result.comparisons[0].heldout
        if broken := [gate.kind for gate in trials.failed(result) if gate.kind != "promotion"]:
            return f"Against the first version it fails {listed(broken)}."
        if result.run.promotion_veto:
            return result.run.promotion_veto
        if split and not split.looked:
            return "Its gain on the visible tasks is too small to earn a look, so none was spent."
        if not result.promoted:
            return f"{'The held-out tasks' if split else 'Fresh seeds'} do not show a gain."
        if earlier and rival and not rival.beaten:
            return f"It beats the first version, but does no better than round {earlier.round}."
        return None

    def _conclude(self, run: RunFolder) -> Result:
        run.settings = replace(self._suite.settings_for(run.run.arms), arms=run.settings.arms)
        return conclude(run, root=self.workspace.file.root, hooks=self._suite.hooks)

    def _champion_run(self) -> RunFolder:
        champion = self.state.champion
        if not champion.run and champion.round:
            self.measure_champion(self.slot, remember=True)
        return self._suite.saved(champion.run) if champion.run else self._suite.base_run()

    def _level(self, run: RunFolder, tasks: Sequence[str]) -> float:
        means = trials.task_means(run, tasks, self._settings)
        return math.nan if np.isnan(means).all() else float(np.nanmean(means))

    def _reaches(self, run: RunFolder, tasks: Sequence[str]) -> bool:
        target = self.spec.target
        if target is None and self._suite.primary == "passed":
            target = 1
        return target is not None and self._level(run, tasks) >= self.sign * target - _ROUNDING
