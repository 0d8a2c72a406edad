"""What is known of the champion, and whether a change may take its place."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from pytest_convergence.history import history_path
from pytest_convergence.loop import briefing, rubric
from pytest_convergence.loop.answers import Review
from pytest_convergence.loop.evaluation import Evaluation
from pytest_convergence.loop.hiding import HoldoutFilter
from pytest_convergence.loop.measuring import Unmeasured, measure
from pytest_convergence.loop.state import Ended, Scorecard
from pytest_convergence.loop.watchdog import Watchdog
from pytest_convergence.loop.workspace import Workspace
from pytest_convergence.model.settings import Settings
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import listed

_REMEMBERED_RUNS = 6


class Judges:
    """The eval, the rubric and the watchdog, as they were at the commit that the loop began on."""

    def __init__(
        self, workspace: Workspace, settings: Settings, instructions: Mapping[str, str]
    ) -> None:
        self.workspace, self.instructions = workspace, instructions
        config, state, repository = workspace.config, workspace.state, workspace.repository
        self._arm = (config.eval and config.eval.arm) or next(iter(settings.arms), "default")
        self._runs: dict[str, RunFolder] = {}
        self.evaluation = Evaluation(workspace, self.base_run()) if config.eval else None

        root = workspace.file.parent
        hide = [*config.hide, os.path.relpath(history_path(settings, root), root)]
        tasks = self.evaluation.base.tasks if self.evaluation else ()
        hidden = self.evaluation.hidden if self.evaluation else ()
        self.veil = HoldoutFilter(
            repository, state.base, [*map(repository.from_top, hide)], tasks, hidden
        )
        plugins = [name.replace(".", "/") + ".py" for name in settings.plugins]
        eval_files = {*self.veil.eval_files, *map(repository.from_top, plugins)}
        self.watchdog = Watchdog(repository, state.base, config, workspace.file.name, eval_files)

    def show(self, commit: str) -> None:
        """Put a version in the visible tree."""
        self.workspace.visible.check_out(self.veil.over(commit))

    def measure(self, commit: str, name: str) -> RunFolder:
        spec = self.workspace.config.eval
        assert spec
        return self._remember(measure(self.workspace, spec, self._arm, commit, name))

    def base_run(self) -> RunFolder:
        state = self.workspace.state
        if not state.base_run:
            state.base_run = self._sound_run(state.base, "eval-baseline")
            if state.champion.round == 0:
                state.champion.first_run = state.champion.run = state.base_run
            self.workspace.save()
        return self.saved(state.base_run)

    def champion_run(self, *, fresh: bool = False) -> RunFolder:
        """The champion's latest run. A new champion is measured before anything rests on it."""
        champion = self.workspace.state.champion
        if fresh or not champion.first_run or not champion.run:
            champion.run = self._sound_run(champion.commit, "eval-champion")
            champion.first_run = champion.first_run or champion.run
            champion.measured_after = len(self.workspace.state.rounds)
            self.workspace.save()
        return self.saved(champion.run)

    def saved(self, run: str) -> RunFolder:
        known = self._runs.pop(run, None)
        return self._remember(known or RunFolder.open(self.workspace.folder.path / "runs" / run))

    def score_champion(self) -> None:
        """Run every check on the champion, and ask the critic, unless that is already done."""
        workspace, champion = self.workspace, self.workspace.state.champion
        marks = champion.scorecard
        if marks is None:
            self.show(champion.commit)
            marks = dict.fromkeys(workspace.config.rubric, rubric.UNASKED)
            marks.update(rubric.checks(workspace))
            self.require_runnable({k: v for k, v in marks.items() if v is not rubric.UNASKED})
            champion.scorecard = marks
        if workspace.config.critic and champion.verdict is None:
            answer, answered = self.review(champion.commit, marks, {})
            champion.scorecard, champion.verdict = marks | answered, answer.verdict
        workspace.save()

    def review(
        self, commit: str, marks: Scorecard, facts: Mapping[str, Any]
    ) -> tuple[Review, Scorecard]:
        workspace = self.workspace
        self.show(commit)
        facts = {**briefing.aims(workspace.config, marks), **facts}
        brief = briefing.brief("critic", self.instructions["critic"], facts)
        answer, answered = rubric.review(workspace, brief)
        workspace.state.critique = rubric.critique(answer)
        return answer, answered

    @staticmethod
    def require_runnable(marks: Scorecard) -> None:
        if unrun := rubric.having("not-verified", marks):
            detail = marks[unrun[0]].detail
            raise Ended("NOT_VERIFIED", f"The check {listed(unrun)} cannot run. {detail}")

    def _remember(self, run: RunFolder) -> RunFolder:
        """Keep the runs that were used last, since reading one takes time."""
        self._runs = dict([*self._runs.items(), (run.path.name, run)][-_REMEMBERED_RUNS:])
        return run

    def _sound_run(self, commit: str, name: str) -> str:
        try:
            return self.measure(commit, name).path.name
        except Unmeasured as flaw:
            reason = f"The best version so far cannot be measured. {flaw.reason}"
            raise Ended("NOT_VERIFIED", reason, flaw.private) from None
