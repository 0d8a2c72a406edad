"""Play rounds until the loop ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn

from pytest_convergence.loop import rubric
from pytest_convergence.loop.evaluation import blockers
from pytest_convergence.loop.judging import Judges
from pytest_convergence.loop.overview import round_line
from pytest_convergence.loop.pivots import Ask, pivot
from pytest_convergence.loop.repeats import Repeats
from pytest_convergence.loop.rounds import Attempt, recover
from pytest_convergence.loop.stalls import stall
from pytest_convergence.loop.state import Ended
from pytest_convergence.loop.workspace import Workspace
from pytest_convergence.model.settings import Settings
from pytest_convergence.text import counted, listed

Say = Callable[[str], None]


class Driver:
    def __init__(self, workspace: Workspace, say: Say, ask: Ask | None) -> None:
        self._workspace, self._say, self._ask = workspace, say, ask
        self.judges: Judges | None = None  # None: the eval could not be run even once

    def run(self, settings: Settings, instructions: Mapping[str, str]) -> Ended:
        state = self._workspace.state
        state.status, state.reason = None, ""
        try:
            recover(self._workspace, settings.suite)
            self.judges = Judges(self._workspace, settings, instructions)
            self._prepare(self.judges)
            self._play(self.judges)
        except Ended as ended:
            state.status, state.reason = ended.status, ended.reason
            return ended

    def _prepare(self, judges: Judges) -> None:
        self._workspace.publish()
        free, protected = judges.watchdog.scope(self._workspace.state.champion.commit)
        if protected and not free:
            self._say(
                f"`paths` matches only protected files, {listed(sorted(protected))}, so workers "
                "can only add new ones. Move what they should change to a file of its own."
            )
        elif not free:
            self._say("`paths` matches no committed file, so workers can only add new ones.")
        if judges.veil.modules:
            self._say(
                f"Workers and checks do not get {listed(sorted(judges.veil.modules))}, since "
                "held-out tasks are written there. If their data stands in other files, list "
                "those under `hide`."
            )
        if judges.evaluation and not self._workspace.state.rounds:
            judges.evaluation.freeze()
            seen = judges.evaluation.alone(judges.evaluation.base)
            hidden = counted(len(judges.evaluation.hidden), "more is", "more are")
            self._say(f"{seen.summary} {hidden} held out, to confirm each gain.")
            for gate in blockers(seen):
                self._say(f"Nothing can be kept until this is fixed: {gate.reason}")

    def _play(self, judges: Judges) -> NoReturn:
        workspace, state = self._workspace, self._workspace.state
        repeats = Repeats(workspace.repository, state.base)
        while True:
            judges.score_champion()
            self._end_if_done(judges)
            if state.stuck:
                raise Ended("STUCK", state.stuck)
            stalled = stall(state)
            # With no round left, a first stall has no use for its pivot.
            if len(state.rounds) >= workspace.config.max_rounds and not (stalled and state.pivot):
                rounds = counted(len(state.rounds), "round")
                raise Ended("MAX_ROUNDS_REACHED", f"The target is not reached after {rounds}.")
            self._end_if_hopeless(judges)
            if stalled:
                self._pivot(judges, stalled)
            attempt = Attempt(judges, repeats)
            attempt.play()
            self._say(round_line(attempt.record))

    def _end_if_done(self, judges: Judges) -> None:
        config, champion = self._workspace.config, self._workspace.state.champion
        if config.eval and not self._on_target(judges):
            return
        if rubric.having("fail", champion.scorecard):
            return
        if unasked := rubric.having("not-verified", champion.scorecard):
            reason = f"All else passes, but only a critic can answer {listed(unasked)}."
            raise Ended("NOT_VERIFIED", reason)
        if config.critic and champion.verdict != "PASS":
            return
        met = ["the eval reaches its target"] * bool(config.eval)
        met += ["every rubric item passes"] * bool(config.rubric)
        accepted = " The critic accepts it." * bool(config.critic)
        raise Ended("APPROVED", f"{' and '.join(met).capitalize()}.{accepted}")

    def _end_if_hopeless(self, judges: Judges) -> None:
        if not judges.evaluation:
            return
        obstacle = judges.evaluation.obstacle()
        shortfall = judges.evaluation.lack_of_headroom(judges.champion_run())
        if (obstacle or shortfall) and self._on_target(judges):
            failing = rubric.having("fail", self._workspace.state.champion.scorecard)
            left = f"the rubric fails on {listed(failing)}" if failing else "the critic objects"
            raise Ended(
                "STUCK",
                f"The eval reaches its target, but {left}. With an eval, only a gain on it keeps "
                "a change, and no more can be shown. Take what was kept, and finish with a loop "
                "that has no `eval`.",
            )
        if obstacle:
            raise Ended("STUCK", obstacle)
        if shortfall:
            raise Ended(
                "STUCK",
                "The best version misses too few tasks for any further gain to be told from luck. "
                "Add tasks that it misses and use --restart, or lower `eval.target`.",
                shortfall,
            )

    def _on_target(self, judges: Judges) -> bool:
        evaluation, spec = judges.evaluation, self._workspace.config.eval
        assert evaluation
        assert spec
        judges.base_run()
        judges.champion_run()
        run = judges.saved(str(self._workspace.state.champion.first_run))
        if evaluation.primary == "passed" and (spec.target or 0) > 1:
            raise Ended("NOT_VERIFIED", "`eval.target` is above 1. For 90% of trials, write 0.9.")
        return evaluation.reaches(run, spec.target) and not blockers(evaluation.alone(run))

    def _pivot(self, judges: Judges, stalled: str) -> None:
        state = self._workspace.state
        try:
            state.pivot = pivot(judges, stalled, self._ask)
        except Ended as ended:
            if ended.status == "STUCK":
                state.stuck = ended.reason
            raise
        self._workspace.save()
        self._say(f"{stalled} Pivot: {state.pivot.action}.")
