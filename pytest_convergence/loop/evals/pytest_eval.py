"""An eval that is a run of pytest: steps on the visible tasks, looks at the held-out ones.

Whatever may reach a brief is worked out from the visible trials alone, so no wording of the
gate's can give a held-out task away.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from pytest_convergence.assessment import plan_warnings
from pytest_convergence.conclude import conclude
from pytest_convergence.gate import levels
from pytest_convergence.history import with_history
from pytest_convergence.loop.evals import diagnosis, trials
from pytest_convergence.loop.evals.base import (
    Evaluation,
    Findings,
    Unmeasured,
    described,
    loss_reason,
)
from pytest_convergence.loop.evals.rules import likely_to_pass, weigh_step
from pytest_convergence.loop.evals.suite import Suite
from pytest_convergence.loop.output.looks import look_lines
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.running.workspace import cost_of
from pytest_convergence.loop.state import Champion, Ended, Focus, Look, Reverted, Round
from pytest_convergence.model.result import Result
from pytest_convergence.model.run import Rival
from pytest_convergence.model.settings import SETTINGS_FILE
from pytest_convergence.power.plan import certifiable_gain
from pytest_convergence.report.cells import metric_name
from pytest_convergence.stats import Floats
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import counted, listed, number, points

_MOST_SLICES = 10
# With nothing held out the gate keeps no count, and tests each look at its usual level.
_UNCOUNTED_LOOKS = round(levels.SEARCH / levels.PROMOTION)


class PytestEval(Evaluation):
    def __init__(self, suite: Suite) -> None:
        super().__init__(suite.slot)
        self._suite, self._settings, self.sign = suite, suite.settings, suite.sign
        self._counts_passes = suite.primary == "passed"
        self._deciding = suite.heldout or suite.visible  # the tasks that a look rests on
        if suite.rate and (self.spec.target or 0) > 1:
            raise Ended("NOT_VERIFIED", "`eval.target` is above 1. For 90% of trials, write 0.9.")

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
        suite, arms = self._suite, ("champion", f"round-{record.round}")
        kept: RunFolder | None = None

        def sides(run: RunFolder, first_seed: int = 0) -> tuple[Floats, Floats]:
            before, after = trials.values(run, suite.visible, self._settings, first_seed)
            return before, after

        def measure(seeds: int) -> tuple[Floats, Floats]:
            nonlocal kept
            # The planned seeds come first, where stored answers can serve the champion.
            fresh = slot.fresh_seeds(seeds) if kept else None
            against = self.state.champion.commit
            kept = suite.measure(slot, "eval", arms, change.commit, against, fresh, into=kept)
            return sides(kept, fresh[0] if fresh else 0)

        wins, gain = weigh_step(measure, self._settings.seeds, self._settings.max_seeds)
        assert kept
        record.gain = gain.size
        record.run = change.run = kept.path.name
        name = f"Visible {metric_name(suite.primary)}"
        record.reason = described(name, gain, suite.sign, rate=suite.rate)
        lifted = trials.lifted_slices(suite.visible_tasks, *sides(kept))
        record.slices = dict(list(lifted.items())[:_MOST_SLICES])
        record.misses = (
            diagnosis.misses_in(kept, record.focus, self._settings.seeds) or record.misses
        )

        result = suite.assess(kept, fresh_only=wins)
        record.collapsed = trials.new_collapses(result)
        broken = trials.failed(result)
        if broken and (wins or record.collapsed):
            self.state.critique = "\n".join(f"{gate.kind}: {gate.reason}" for gate in broken)
            kinds = listed([gate.kind for gate in broken])
            raise Reverted("regressed", f"{record.reason} It fails {kinds}. {broken[0].reason}")
        if not wins:
            raise Reverted("no-gain", f"{record.reason} {loss_reason(gain)}")

    def measure_champion(self, slot: Slot, *, remember: bool) -> None:
        champion, seeds = self.state.champion, slot.fresh_seeds(self._settings.seeds)
        try:
            run = self._suite.measure(
                slot, "eval-champion", ["champion"], champion.commit, None, seeds
            )
        except Unmeasured as flaw:
            raise flaw.ending() from None
        except Reverted as flaw:
            raise Unmeasured(flaw.reason).ending() from None
        if remember:
            champion.run = run.path.name
            self.workspace.save()

    def look(self) -> Look:
        suite, state, champion = self._suite, self.state, self.state.champion
        look = Look(round=champion.round, commit=champion.commit)
        if not state.open_look:
            arms, seeds = (
                ("baseline", f"round-{look.round}"),
                self.slot.fresh_seeds(self._settings.seeds),
            )
            try:
                run = suite.measure(
                    self.slot, "look", arms, look.commit, state.base, seeds, whole=True
                )
            except Reverted as flaw:
                look.reason = flaw.reason
                return look
            except Unmeasured as flaw:
                self.measure_champion(self.slot, remember=False)
                look.reason = f"On all the tasks it cannot be measured. {flaw.reason}"
                return look
            # The gate charges nothing for a second sight of the same run, should a kill follow.
            state.open_look = run.path.name
            self.workspace.save()
        run = suite.saved(state.open_look)
        look.run = run.path.name
        run.run = replace(run.run, rival=self._rival(run))
        objection = self._objection(self._conclude(run), run)
        look.certified = not objection
        where = "the held-out tasks" if suite.heldout else "fresh seeds"
        look.reason = objection or f"It beats the first version on {where}."
        return look

    def looks_left(self) -> int:
        if not self._suite.heldout:
            return _UNCOUNTED_LOOKS - len(self.state.looks)
        base = self._suite.base_run()
        budget = with_history(self.workspace.history, base.run, self._settings, base.tasks).ladder
        assert budget
        return budget.looks_allowed - budget.looks_used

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
        state, suite = self.state, self._suite
        if state.confirmed_round != state.champion.round:
            return False
        if state.certified and not state.certified.run:
            return False
        run = suite.saved(str(state.certified.run)) if state.certified else suite.base_run()
        reached = self._reaches(run, suite.visible) and self._reaches(run, self._deciding)
        return reached and not trials.failed(suite.alone(run))

    def findings(self) -> Findings:
        result = self._suite.alone(self._champion_run())
        buckets = result.arms["champion"].buckets
        reasons = [gate.reason for gate in trials.failed(result)]
        facts: dict[str, Any] = {"summary": result.summary, "blockers": reasons, "buckets": buckets}
        return Findings([Focus(each.by, each.name) for each in buckets], {"diagnosis": facts})

    def examples(self, focus: Focus | None, seed: int, count: int) -> list[dict[str, str]]:
        return diagnosis.examples(self._suite, self._champion_run(), focus, seed, count)

    def look_cost(self) -> tuple[float, float]:
        return 2 * cost_of(self._suite.base_run().journal), 2 * self.state.eval_seconds

    def obstacle(self) -> Ended | None:
        suite, settings = self._suite, self._settings
        if warnings := plan_warnings(suite.tasks, 1, settings):
            return Ended("STUCK", " ".join([*warnings, self._split]))
        if suite.heldout and self.looks_left() <= 0:
            return Ended(
                "STUCK",
                f"All {settings.looks} looks at the held-out tasks are spent. Add tasks until over "
                "half of the held-out ones are new, and start again with --restart.",
            )
        if not self._counts_passes:
            return super().obstacle()
        missed = {trial.task for trial in suite.base_run().journal.trials if not trial.passed}
        held = len(missed.intersection(self._deciding))
        warnings = plan_warnings([t for t in suite.tasks if t.name in missed], 1, settings)
        if warnings or not held:
            count = f"It misses {len(missed & {*suite.visible})} visible and "
            count += f"{len(missed & {*suite.heldout})} held-out tasks."
            return Ended(
                "STUCK",
                "The first version misses too few tasks for any gain to be told from luck. "
                "Add tasks that it misses and use --restart, or lower `eval.target`.",
                " ".join([count, *warnings[:1], self._split]),
            )
        if self._level(self._champion_run(), suite.visible) >= 1:
            reason = "It passes every visible task, so no further step can win."
            return Ended("STUCK", f"{reason} Add tasks that it misses, and use --restart.")
        return super().obstacle()

    def results(self, *, color: bool) -> Iterator[str]:
        return look_lines(self._suite, color=color)

    @property
    def _split(self) -> str:
        """Whoever never set `holdout` has to be told where the held-out tasks come from."""
        if not self._suite.holds_out_by_default:
            return f"The settings stand in {SETTINGS_FILE}."
        return (
            f"Since {SETTINGS_FILE} sets no `holdout`, the loop holds out "
            f"{self._settings.holdout:.0%} of the tasks, to tell a gain from luck."
        )

    def _objection(self, result: Result, run: RunFolder) -> str | None:
        """Why a look certifies nothing, with no figure of the held-out tasks."""
        split, earlier = result.comparisons[0].heldout, self.state.certified
        if broken := trials.failed(result, but=["promotion"]):
            return f"Against the first version it fails {listed([gate.kind for gate in broken])}."
        if result.run.promotion_veto:
            return result.run.promotion_veto
        if split and not split.looked:
            return "Its gain on the visible tasks is too small to earn a look, so none was spent."
        if not result.promoted:
            return f"{'The held-out tasks' if split else 'Fresh seeds'} do not show a gain."
        if earlier and run.run.rival and not run.run.rival.beaten:
            return f"It beats the first version, but does no better than round {earlier.round}."
        return None

    def _rival(self, run: RunFolder) -> Rival | None:
        """Certified work must be outdone, or else any step could ride on its gain."""
        earlier, tasks = self.state.certified, self._deciding
        if not earlier or not earlier.run:
            return None
        ahead = self._level(run, tasks) > self._level(self._suite.saved(earlier.run), tasks) + 1e-9
        return Rival(run=earlier.run, beaten=ahead or self._reaches(run, tasks))

    def _conclude(self, run: RunFolder) -> Result:
        run.settings = replace(self._suite.settings_for(run.run.arms), arms=run.settings.arms)
        return conclude(run, root=self.workspace.file.parent, hooks=self._suite.hooks)

    def _champion_run(self) -> RunFolder:
        champion = self.state.champion
        if not champion.run and not champion.round:
            return self._suite.base_run()
        if not champion.run:
            self.measure_champion(self.slot, remember=True)
        return self._suite.saved(str(champion.run))

    def _level(self, run: RunFolder, tasks: Sequence[str]) -> float:
        means = trials.task_means(run, tasks, self._settings)
        return math.nan if np.isnan(means).all() else float(np.nanmean(means))

    def _reaches(self, run: RunFolder, tasks: Sequence[str]) -> bool:
        target = 1 if self.spec.target is None and self._counts_passes else self.spec.target
        return target is not None and self._level(run, tasks) >= self._suite.sign * target - 1e-9
