"""Play rounds, and test their sum, until the loop ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn

from pytest_convergence.loop.evals.base import Evaluation, Unmeasured
from pytest_convergence.loop.evals.rules import look_now
from pytest_convergence.loop.judges import Judges
from pytest_convergence.loop.output.overview import look_line, round_line
from pytest_convergence.loop.roles import rubric
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.search.pivots import Ask, pivot
from pytest_convergence.loop.search.rounds import play_rounds
from pytest_convergence.loop.search.stalls import repeated_crash, stall
from pytest_convergence.loop.state import Ended
from pytest_convergence.loop.versions.repeats import Repeats
from pytest_convergence.model.settings import Settings
from pytest_convergence.text import counted, listed, quoted

Say = Callable[[str], None]

_LOOK_ALLOWANCE = 1.25  # times what the last look is expected to take


class Driver:
    def __init__(self, workspace: Workspace, say: Say, ask: Ask | None) -> None:
        self._workspace, self._state, self._say, self._ask = workspace, workspace.state, say, ask
        self.evaluation: Evaluation | None = None

    def run(self, settings: Settings, instructions: Mapping[str, str]) -> Ended:
        self._state.status, self._state.reason = None, ""
        try:
            slot = Slot(self._workspace)
            if not self._workspace.config.eval and not self._workspace.config.rubric:
                self._draft_rubric(slot, settings, instructions)
            judges = Judges(slot, settings, instructions)
            self.evaluation = judges.evaluation
            self._prepare(judges)
            try:
                self._play(judges)
            except Ended as ended:
                # What cannot run now can be mended, and the loop then goes on from here.
                if ended.status not in ("APPROVED", "NOT_VERIFIED"):
                    self._last_look()
                raise
        except Ended as ended:
            self._state.status, self._state.reason = ended.status, ended.reason
            return ended

    def _draft_rubric(self, slot: Slot, settings: Settings, briefs: Mapping[str, str]) -> None:
        workspace = self._workspace
        items = Judges(slot, settings, briefs).draft_rubric()
        file = workspace.folder.keep_rubric(items)
        for name, item in items.items():
            self._say(f"The critic's rubric: {quoted(name)}. {item.ask}")
        change = f"To change it, edit {file} and pass it with --rubric."
        self._say(change)
        workspace.use_rubric(items)
        if self._ask and (self._ask("Use this rubric? [y/N]") or "").lower() not in ("y", "yes"):
            raise Ended("NOT_VERIFIED", f"The rubric was not approved. {change}")

    def _prepare(self, judges: Judges) -> None:
        self._workspace.publish()
        for remark in judges.remarks():
            self._say(remark)
        if self.evaluation and not self._state.rounds:
            for line in self.evaluation.introduce():
                self._say(line)

    def _play(self, judges: Judges) -> NoReturn:
        workspace, state, config = self._workspace, self._state, self._workspace.config
        repeats, resumed_after = Repeats(workspace.repository, state.base), len(state.rounds)
        slots = [judges.slot]
        while True:
            judges.score_champion()
            self._look_if_due()
            self._end_if_done()
            if state.stuck:
                raise Ended("STUCK", state.stuck)
            if crash := repeated_crash(state.rounds[resumed_after:]):
                raise Ended("NOT_VERIFIED", crash)
            stalled, left = stall(state), config.max_rounds - len(state.rounds)
            # With no round left, a first stall has no use for its pivot.
            if left <= 0 and not (stalled and state.pivot_is_spent):
                rounds = counted(len(state.rounds), "round")
                raise Ended("MAX_ROUNDS_REACHED", f"The target is not reached after {rounds}.")
            self._end_if_hopeless()
            if stalled:
                self._pivot(judges, stalled)
            slots += [Slot(workspace) for _ in range(len(slots), min(left, config.workers))]
            before = len(state.rounds)
            try:
                play_rounds(judges, repeats, slots[:left])
            finally:
                for record in state.rounds[before:]:
                    self._say(round_line(record))

    def _look_if_due(self) -> None:
        workspace, state, evaluation = self._workspace, self._state, self.evaluation
        if not evaluation:
            return
        if state.awaits_look and (
            state.open_look
            or look_now(
                looks_left=evaluation.looks_left(),
                looks_taken=len(state.looks),
                on_target=evaluation.seems_on_target() and not self._objections(),
                likely=evaluation.likely_to_pass,
            )
        ):
            self._look(evaluation)
        usd, seconds = evaluation.look_cost() if state.awaits_look else (0, 0)
        workspace.reserved_usd = _LOOK_ALLOWANCE * usd
        workspace.reserved_seconds = _LOOK_ALLOWANCE * seconds

    def _last_look(self) -> None:
        if self.evaluation and self._state.awaits_look and self.evaluation.looks_left() > 0:
            try:
                self._look(self.evaluation)
            except Ended as cut:
                self._say(f"What was kept could not be tested. {cut.reason}")
            else:
                self._end_if_done()

    def _look(self, evaluation: Evaluation) -> None:
        workspace, state = self._workspace, self._state
        workspace.reserved_usd = workspace.reserved_seconds = 0
        try:
            look = evaluation.look()
        except Unmeasured as flaw:
            raise flaw.ending() from None
        state.looks, state.open_look = [*state.looks, look], None
        workspace.save()
        workspace.publish()
        self._say(look_line(state, look))

    def _objections(self) -> str | None:
        """What keeps the champion from approval, the eval aside."""
        champion = self._state.champion
        if failing := rubric.having("fail", champion.scorecard):
            return f"the rubric fails on {listed(failing)}"
        if self._workspace.config.critic and champion.verdict != "PASS":
            return "the critic objects"
        return None

    def _end_if_done(self) -> None:
        config, champion = self._workspace.config, self._state.champion
        if (self.evaluation and not self.evaluation.is_on_target()) or self._objections():
            return
        if unasked := rubric.having("not-verified", champion.scorecard):
            reason = f"All else passes, but only a critic can answer {listed(unasked)}."
            raise Ended("NOT_VERIFIED", reason)
        met = ["the eval reaches its target"] * bool(config.eval)
        met += ["every rubric item passes"] * bool(config.rubric)
        accepted = " The critic accepts it." * bool(config.critic)
        raise Ended("APPROVED", f"{' and '.join(met).capitalize()}.{accepted}")

    def _end_if_hopeless(self) -> None:
        if not self.evaluation or not (obstacle := self.evaluation.obstacle()):
            return
        if (objection := self._objections()) and self.evaluation.seems_on_target():
            raise Ended(
                "STUCK",
                f"The eval reaches its target, but {objection}. With an eval, only a gain on it "
                "keeps a change, and no more can be shown. Take what was kept, and finish with a "
                "loop that has no `eval`.",
            )
        raise obstacle

    def _pivot(self, judges: Judges, stalled: str) -> None:
        state = self._state
        try:
            state.pivot, state.draft = pivot(judges, stalled, self._ask), None
        except Ended as ended:
            if ended.status == "STUCK":
                state.stuck = ended.reason
            raise
        self._workspace.save()
        self._say(f"{stalled} Pivot: {state.pivot.action}.")
