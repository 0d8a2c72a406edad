"""Play rounds, and test their sum, until the loop ends."""

from __future__ import annotations

import os
from typing import NoReturn

import msgspec
import yaml

from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.evals.pytest_eval import PytestEval
from pytest_convergence.loop.evals.rules import look_now
from pytest_convergence.loop.evals.suite import Suite
from pytest_convergence.loop.guards.watchdog import Watchdog
from pytest_convergence.loop.output import terminal
from pytest_convergence.loop.output.overview import look_line, round_line
from pytest_convergence.loop.output.terminal import Declined, say
from pytest_convergence.loop.roles import rubric
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.search.rounds import play_rounds
from pytest_convergence.loop.search.stalls import pivot, repeated_crash, stall
from pytest_convergence.loop.state import Ended
from pytest_convergence.text import counted, listed, quoted

_LOOK_ALLOWANCE = 1.25  # times what the last look is expected to take


class Driver:
    def __init__(self, workspace: Workspace, *, approve: bool) -> None:
        self._workspace, self._state, self._approve = workspace, workspace.state, approve
        self._slot = Slot(workspace)  # the first worker's, and for all that belongs to no round
        self._evaluation: Evaluation | None = None

    def run(self) -> Ended:
        workspace, state = self._workspace, self._state
        terminal.introduce(workspace)
        ended = (
            self._search() if self._agrees("Start?") else Declined("The start was not approved.")
        )
        state.status, state.reason = ended.status, ended.reason
        terminal.show_results(workspace, self._evaluation)
        if ended.status == "APPROVED" and not self._agrees(f"{ended.reason} Accept the result?"):
            ended = Declined(f"{ended.reason} But the result was not accepted.")
            state.status, state.reason = ended.status, ended.reason
        terminal.show_verdict(workspace, ended)
        return ended

    def _agrees(self, question: str) -> bool:
        answer = self._workspace.ask(f"{question} [y/N]") if self._approve else "y"
        return (answer or "").lower() in ("y", "yes")

    def _search(self) -> Ended:
        self._state.status, self._state.reason = None, ""
        try:
            self._prepare()
            try:
                self._play()
            except Ended as ended:
                # What cannot run now can be mended, and the loop then goes on from here.
                if ended.status not in ("APPROVED", "NOT_VERIFIED"):
                    self._last_look()
                raise
        except Ended as ended:
            return ended

    def _prepare(self) -> None:
        workspace, state, spec = self._workspace, self._state, self._workspace.config.eval
        workspace.publish()
        suite = Suite(self._slot) if spec and not spec.better else None
        tasks, hidden = (suite.tasks, suite.hidden) if suite else ((), set())
        workspace.watchdog = Watchdog(
            workspace.repository, state.base, workspace.file, tasks, hidden
        )
        if suite:
            self._evaluation = PytestEval(suite)
        elif spec:
            from pytest_convergence.loop.evals.number_eval import NumberEval  # it loads scipy

            self._evaluation = NumberEval(self._slot)
        elif not workspace.config.rubric:
            self._draft_rubric()
        say(*workspace.watchdog.remarks(state.champion.commit))
        if self._evaluation and not state.rounds:
            say(*self._evaluation.introduce())

    def _draft_rubric(self) -> None:
        items, file = rubric.draft(self._slot), self._workspace.folder.path / "rubric.yaml"
        text = yaml.safe_dump(msgspec.to_builtins(items), sort_keys=False, allow_unicode=True)
        self._workspace.folder.write(file, text)
        self._workspace.use_rubric(items)
        change = f"To change it, edit {os.path.relpath(file)} and pass it with --rubric."
        say(*(f"The critic's rubric: {quoted(n)}. {item.ask}" for n, item in items.items()), change)
        if not self._agrees("Use this rubric?"):
            raise Ended("NOT_VERIFIED", f"The rubric was not approved. {change}")

    def _play(self) -> NoReturn:
        workspace, state, config = self._workspace, self._state, self._workspace.config
        slots, resumed_after = [self._slot], len(state.rounds)
        while True:
            rubric.score_champion(self._slot)
            if self._evaluation:
                self._look_if_due(self._evaluation)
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
            if self._evaluation:
                self._end_if_hopeless(self._evaluation)
            if stalled:
                state.pivot = pivot(self._slot, self._evaluation, stalled, approve=self._approve)
                state.draft = None
                workspace.save()
                say(f"{stalled} Pivot: {state.pivot.action}.")
            slots += [Slot(workspace) for _ in range(len(slots), min(left, config.workers))]
            before = len(state.rounds)
            try:
                play_rounds(slots[:left], self._evaluation)
            finally:
                say(*map(round_line, state.rounds[before:]))

    def _look_if_due(self, evaluation: Evaluation) -> None:
        workspace, state = self._workspace, self._state
        if state.awaits_look and (
            state.open_look
            or look_now(
                looks_left=evaluation.looks_left(),
                looks_taken=len(state.looks),
                on_target=evaluation.seems_on_target() and not self._objection(),
                likely=evaluation.likely_to_pass,
            )
        ):
            self._look(evaluation)
        usd, seconds = evaluation.look_cost() if state.awaits_look else (0, 0)
        workspace.reserved_usd = _LOOK_ALLOWANCE * usd
        workspace.reserved_seconds = _LOOK_ALLOWANCE * seconds

    def _last_look(self) -> None:
        if self._evaluation and self._state.awaits_look and self._evaluation.looks_left() > 0:
            try:
                self._look(self._evaluation)
            except Ended as cut:
                say(f"What was kept could not be tested. {cut.reason}")
            else:
                self._end_if_done()

    def _look(self, evaluation: Evaluation) -> None:
        workspace, state = self._workspace, self._state
        workspace.reserved_usd = workspace.reserved_seconds = 0
        look = evaluation.look()
        state.looks, state.open_look = [*state.looks, look], None
        workspace.save()
        workspace.publish()
        say(look_line(state, look))

    def _objection(self) -> str | None:
        """What keeps the champion from approval, the eval aside."""
        champion = self._state.champion
        if failing := rubric.having("fail", champion.scorecard):
            return f"the rubric fails on {listed(failing)}"
        if self._workspace.config.critic and champion.verdict != "PASS":
            return "the critic objects"
        return None

    def _end_if_done(self) -> None:
        config, champion = self._workspace.config, self._state.champion
        if self._state.confirmed.round != champion.round or self._objection():
            return
        if self._evaluation and not self._evaluation.is_on_target():
            return
        if unasked := rubric.having("not-verified", champion.scorecard):
            reason = f"All else passes, but only a critic can answer {listed(unasked)}."
            raise Ended("NOT_VERIFIED", reason)
        met = ["the eval reaches its target"] * bool(config.eval)
        met += ["every rubric item passes"] * bool(config.rubric)
        accepted = " The critic accepts it." * bool(config.critic)
        raise Ended("APPROVED", f"{' and '.join(met).capitalize()}.{accepted}")

    def _end_if_hopeless(self, evaluation: Evaluation) -> None:
        try:
            evaluation.end_if_hopeless()
        except Ended as ended:
            if ended.status != "STUCK" or not self._objection() or not evaluation.seems_on_target():
                raise
            raise Ended(
                "STUCK",
                f"The eval reaches its target, but {self._objection()}. With an eval, only a gain "
                "on it keeps a change, and no more can be shown. Take what was kept, and finish "
                "with a loop that has no `eval`.",
            ) from None
