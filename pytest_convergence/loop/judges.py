"""All that judges a change, as it was at the commit that the loop began on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_convergence.history import history_path
from pytest_convergence.loop.config import Item
from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.evals.number_eval import NumberEval
from pytest_convergence.loop.evals.pytest_eval import PytestEval
from pytest_convergence.loop.evals.suite import Suite
from pytest_convergence.loop.guards.graders import find_grading
from pytest_convergence.loop.guards.hiding import HoldoutFilter
from pytest_convergence.loop.guards.shortcuts import Shortcuts
from pytest_convergence.loop.guards.watchdog import Watchdog
from pytest_convergence.loop.roles import briefing, rubric
from pytest_convergence.loop.roles.answers import Review
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Ended, Scorecard
from pytest_convergence.model.settings import Settings
from pytest_convergence.text import listed


class Judges:
    """The eval, the rubric, the critic and the guards. `slot` serves what belongs to no round."""

    def __init__(self, slot: Slot, settings: Settings, instructions: Mapping[str, str]) -> None:
        self.slot, self.workspace, self.instructions = slot, slot.workspace, instructions
        config, state, repository = (
            slot.workspace.config,
            slot.workspace.state,
            slot.workspace.repository,
        )
        spec, file, from_top = config.eval, slot.workspace.file, repository.from_top
        suite = None
        if spec and not spec.better:
            suite = Suite(slot, spec.arm or next(iter(settings.arms), "default"))
        tasks, hidden = (suite.tasks, suite.hidden) if suite else ((), set())

        hide = [*config.hide, os.path.relpath(history_path(settings, file.parent), file.parent)]
        self.holdout = HoldoutFilter(repository, state.base, [*map(from_top, hide)], tasks, hidden)
        plugins = [name.replace(".", "/") + ".py" for name in settings.plugins]
        listed_files = repository.matching(state.base, map(from_top, settings.eval_files))
        eval_files = {*self.holdout.eval_files, *map(from_top, plugins), *listed_files}
        # Naming a file outright says that it is under test, whatever it looks like.
        system = repository.matching(state.base, map(from_top, settings.system_files))
        tests, named = self.holdout.test_modules, {*map(from_top, config.paths)}
        self.grading = grading = find_grading(repository, state.base, tests, system | named)
        for path in system:
            grading.names.pop(path, None)
        self.watchdog = Watchdog(
            repository, state.base, config, file.name, eval_files, grading.files
        )

        unseen = {(task.file, task.entry) for task in tasks if task.name in hidden}
        entries = (
            (entry, (name, entry["id"]) in unseen)
            for name in self.holdout.task_files
            for entry in self.holdout.entries(name)
        )
        protected = self.watchdog.protected(state.base)
        self.shortcuts = Shortcuts(
            repository, state.base, self.holdout, grading, protected, entries
        )
        self.evaluation: Evaluation | None = None
        if suite:
            suite.shortcuts = self.shortcuts
            self.evaluation = PytestEval(suite)
        elif spec:
            self.evaluation = NumberEval(slot, settings.looks)

    def remarks(self) -> Iterator[str]:
        """What the user may not expect of the guards."""
        free, protected = self.watchdog.scope(self.workspace.state.champion.commit)
        if protected and not free:
            yield (
                f"`paths` matches only protected files, {listed(sorted(protected))}, so workers "
                "can only add new ones. Move what they should change to a file of its own."
            )
        elif not free:
            yield "`paths` matches no committed file, so workers can only add new ones."
        if graders := sorted(protected & self.grading.files):
            yield (
                f"The eval grades with {listed(graders)}, which workers may not change. If that "
                "is wrong, name the file itself under `paths`."
            )
        if self.holdout.modules:
            yield (
                f"Workers and checks do not get {listed(sorted(self.holdout.modules))}, since "
                "held-out tasks are written there. If their data stands in other files, list "
                "those under `hide`."
            )

    def show(self, slot: Slot, commit: str) -> None:
        """Put a version in the slot's visible tree."""
        slot.visible.check_out(self.holdout.over(commit))

    def score_champion(self) -> None:
        """Run every check on the champion, and ask the critic, unless that is already done."""
        workspace, champion = self.workspace, self.workspace.state.champion
        marks = champion.scorecard
        if marks is not None and (champion.verdict or not workspace.config.critic):
            return
        if marks is None:
            self.show(self.slot, champion.commit)
            marks = dict.fromkeys(workspace.config.rubric, rubric.UNASKED)
            marks.update(rubric.checks(self.slot))
            self.require_runnable({k: v for k, v in marks.items() if v is not rubric.UNASKED})
            champion.scorecard = marks
        if workspace.config.critic and champion.verdict is None:
            answer, answered = self.review(self.slot, champion.commit, marks, {})
            champion.scorecard, champion.verdict = marks | answered, answer.verdict
        workspace.save()

    def review(
        self, slot: Slot, commit: str, marks: Scorecard, facts: Mapping[str, Any]
    ) -> tuple[Review, Scorecard]:
        self.show(slot, commit)
        facts = {"protected": self.protected, **facts}
        brief = briefing.for_critic(
            self.workspace.config, self.instructions, "review", facts, marks
        )
        answer, answered = rubric.review(slot, brief)
        self.workspace.state.critique = rubric.critique(answer)
        return answer, answered

    def draft_rubric(self) -> dict[str, Item]:
        self.show(self.slot, self.workspace.state.base)
        brief = briefing.for_critic(self.workspace.config, self.instructions, "rubric", {}, None)
        return rubric.draft(self.slot, brief)

    @property
    def protected(self) -> list[str]:
        """What a brief names, since nothing else would tell a worker."""
        graders = map(self.workspace.repository.from_root, sorted(self.grading.files))
        return [*self.workspace.config.protect, *graders]

    @staticmethod
    def require_runnable(marks: Scorecard) -> None:
        if unrun := rubric.having("not-verified", marks):
            detail = marks[unrun[0]].detail
            raise Ended("NOT_VERIFIED", f"The check {listed(unrun)} cannot run. {detail}")
