"""One round: a worker makes a change, and it is judged against the champion."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from pytest_convergence.loop.evals.base import Unmeasured
from pytest_convergence.loop.judges import Judges
from pytest_convergence.loop.roles import briefing, rubric
from pytest_convergence.loop.roles.answers import last_words, read_proposals
from pytest_convergence.loop.running.commands import Finished
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.search import planning
from pytest_convergence.loop.search.ideas import best_idea
from pytest_convergence.loop.state import Champion, Ended, Reverted, Round, Scorecard
from pytest_convergence.loop.versions.repeats import Repeats
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import clip, listed, one_line, quoted

_NOTE_CHARS = 300
_CRITIC_PATCH_CHARS = 60_000


class Attempt:
    """Each step raises Reverted to end the round, or Ended to end the loop."""

    def __init__(self, judges: Judges, repeats: Repeats, slot: Slot, busy: Collection[str]) -> None:
        """`busy` has the engines of the attempts already planned to run beside this one."""
        self._judges, self._repeats, self._slot = judges, repeats, slot
        self._workspace = workspace = judges.workspace
        self._state = state = workspace.state
        diagnosis = planning.diagnose(judges, len(busy))
        self.start = planning.pick_start(judges, len(busy))
        self.record = Round(
            round=len(state.rounds) + len(busy) + 1,
            engine=planning.pick_engine(workspace.config, state, diagnosis.focus, busy),
            parent=self.start.round,
            outcome="unfinished",
            focus=diagnosis.focus,
        )
        self._facts, self._patches = planning.worker_facts(
            judges, self.record, self.start, diagnosis
        )
        self.marks: Scorecard = {}  # of the worker's own version, as far as it was checked
        self._marks: Scorecard = {}  # of the version in hand
        self.winner: Champion | None = None
        self.ended: Ended | None = None

    def play(self) -> None:
        """The outcome of a winner stays `unfinished` until it is kept."""
        with self._logged():
            commit = self._propose()
            try:
                self.winner = self._judge(commit)
            except Reverted as lost:
                self.marks = self._marks
                if lost.outcome not in ("no-gain", "regressed") or not self._wins_alone(commit):
                    raise

    def follow(self, champion: Champion) -> None:
        """Another attempt won first. Put this change on top of it, and judge the two together."""
        assert self.winner
        repository, won, self.winner = self._workspace.repository, self.winner, None
        with self._logged():
            # Its whole difference from the old champion, with any draft that it built on.
            old = repository.ask("merge-base", won.commit, champion.commit)
            whole = repository.commit(repository.tree_of(won.commit), self._message, old)
            commit = repository.cherry_pick(whole, champion.commit)
            if not commit:
                raise Reverted("conflict", f"It won, but it conflicts with round {champion.round}.")
            if repository.tree_of(commit) == repository.tree_of(champion.commit):
                raise Reverted("repeat", f"Round {champion.round} made the same change.")
            try:
                self.winner = self._judge(self._stored(commit))
            except Reverted as lost:
                reason = f"It won alone, but not on top of round {champion.round}. {lost.reason}"
                raise Reverted(lost.outcome, reason) from None
            self.record.reason = f"Combined with round {champion.round}. {self.record.reason}"

    @contextmanager
    def _logged(self) -> Iterator[None]:
        slot = self._slot
        slot.round, began, spent = self.record.round, time.monotonic(), slot.spent_usd
        try:
            yield
        except Reverted as reverted:
            self.record.outcome, self.record.reason = reverted.outcome, reverted.reason
        except Ended as ended:
            self.ended = ended
        record = self.record
        record.seconds = round(record.seconds + time.monotonic() - began, 2)
        record.cost_usd = round(record.cost_usd + slot.spent_usd - spent, 6)

    @property
    def _message(self) -> str:
        return f"Loop round {self.record.round} ({self.record.engine})\n\n{self.record.note}\n"

    def _propose(self) -> str:
        """Have the worker make its change, and return it as a commit."""
        judges, record, start = self._judges, self.record, self.start.commit
        workspace, repository = self._workspace, self._workspace.repository
        wanted = workspace.config.ideas(record.engine)
        done = self._work("propose" if wanted else "build", ideas_wanted=wanted)
        proposals = []
        with suppress(ValueError):
            proposals = read_proposals(done.stdout)[:wanted]
        # A worker that proposes nothing, such as a script, may have made its change at once.
        if proposals:
            idea = best_idea(judges, self._slot, record, proposals, self._facts)
            record.idea = idea.id
            self._work("build", "build", idea=idea.proposal)
            record.note = record.note or one_line(clip(idea.proposal.change, _NOTE_CHARS))

        changes = judges.watchdog.inspect(self._slot.visible, judges.holdout.over(start))
        if not changes:
            # Settling again for a version that was not kept counts toward an oscillation.
            record.same_as = None if self.start.kind == "champion" else self.start.round
            raise Reverted("empty", "The worker changed nothing.")
        record.files = tuple(one_line(entry.path) for entry in changes[:20])
        commit = self._stored(
            repository.commit(repository.edited(start, changes), self._message, start)
        )
        record.same_as = self._repeats.earlier(record, self._state.rounds)
        if record.same_as is not None:
            earlier = f"round {record.same_as}" if record.same_as else "the first version"
            raise Reverted("repeat", f"It is the same as {earlier}, or nearly.")
        return commit

    def _work(self, task: str, label: str = "", **more: object) -> Finished:
        record, instructions = self.record, self._judges.instructions[self.record.engine]
        self._judges.show(self._slot, self.start.commit)
        brief = briefing.brief("worker", instructions, {**self._facts, "task": task, **more})
        done = self._slot.consult(record.engine, brief | self._patches, label)
        record.note = one_line(clip(Secrets().mask(last_words(done.stdout)), _NOTE_CHARS))
        self._refuse_breaches()
        if not done.started:
            raise Ended("NOT_VERIFIED", f"The worker {quoted(record.engine)} {done.failure}.")
        if done.code != 0:
            reason = f"The worker {done.failure}."
            raise Reverted("timed-out" if done.code is None else "crashed", reason)
        return done

    def _stored(self, commit: str) -> str:
        workspace, record = self._workspace, self.record
        record.commit, record.tree = commit, workspace.repository.tree_of(commit)
        # The ref keeps a change that loses from git's garbage collection.
        ref = f"refs/convergence/{workspace.folder.name}/{commit}"
        workspace.repository.ask("update-ref", ref, commit)
        workspace.folder.keep(record.round, "change.patch", workspace.patch(commit))
        return commit

    def _wins_alone(self, commit: str) -> bool:
        """A sound change must not sink with the unkept work that it was made on."""
        champion, repository = self._state.champion.commit, self._workspace.repository
        if not self._judges.evaluation or self.start.commit == champion:
            return False
        alone = repository.cherry_pick(commit, champion)
        if not alone or repository.tree_of(alone) == repository.tree_of(champion):
            return False
        as_made = replace(self.record)
        try:
            self.winner = self._judge(alone)
        except Reverted:
            self.record = as_made
            return False
        self._stored(alone)
        self.record.parent = self._state.champion.round
        return True

    def _judge(self, commit: str) -> Champion:
        """The new champion, if the change earns it."""
        judges, record, evaluation = self._judges, self.record, self._judges.evaluation
        self._marks = {}
        judges.shortcuts.refuse(commit)
        marks = self._check(commit)
        new = Champion(commit=commit, round=record.round)
        patch = self._workspace.patch(commit, self._state.champion.commit)
        facts = {"patch": clip(patch, _CRITIC_PATCH_CHARS)}
        if evaluation:
            try:
                evaluation.step(self._slot, record, new)
            except Unmeasured as flaw:
                # This ends the loop if the champion fares no better, so an outage blames no change.
                evaluation.measure_champion(self._slot, remember=False)
                raise Reverted("broken", flaw.reason) from None
            finally:
                self._refuse_breaches()
            facts["measured"] = record.reason
        if self._workspace.config.critic:
            answer, answered = judges.review(self._slot, commit, marks, facts)
            record.critic = answer.verdict
            marks |= answered
            self._note_marks(marks)
            unfinished = len(rubric.having("pass", marks)) < len(marks)
            # A step toward an unfinished rubric may need more work. A last step may not.
            if answer.verdict == "FAIL" or (answer.verdict == "REVISE" and not unfinished):
                said = f": {quoted(answer.summary, 200)}" if answer.summary else ""
                raise Reverted("vetoed", f"The critic said {answer.verdict}{said}.")
            self._refuse_regressions()
        self._refuse_breaches()
        if not evaluation:
            self._require_progress(marks)
        new.scorecard, new.verdict = marks, record.critic
        return new

    def _check(self, commit: str) -> Scorecard:
        config, slot = self._workspace.config, self._slot
        marks = dict.fromkeys(config.rubric, rubric.UNASKED)
        if len(marks) > len(config.questions):
            self._judges.show(slot, commit)
        for name, mark in rubric.checks(slot):
            marks[name] = mark
            self._note_marks(marks)
            if mark.status == "not-verified":
                # Either the change broke the check, or the check is broken whatever is checked.
                self._judges.show(slot, self._state.champion.commit)
                self._judges.require_runnable({name: rubric.check(slot, name)})
                raise Reverted("broken", f"With it, {quoted(name)} cannot run. {mark.detail}")
            if self.record.regressed:
                self._state.critique = f"The last change broke {name}:\n{mark.detail}"
                self._refuse_regressions()
        return marks

    def _note_marks(self, marks: Scorecard) -> None:
        record, passing = self.record, rubric.having("pass", self._state.champion.scorecard)
        self._marks = {name: mark for name, mark in marks.items() if mark is not rubric.UNASKED}
        record.marks = {name: mark.status for name, mark in self._marks.items()}
        record.regressed = tuple(k for k in passing if record.marks.get(k, "pass") != "pass")
        if record.focus and record.focus.by == "item" and record.focus.name in record.marks:
            record.misses = 1, int(record.marks[record.focus.name] != "pass")

    def _refuse_regressions(self) -> None:
        if self.record.regressed:
            raise Reverted("regressed", f"It broke {listed(self.record.regressed)}.")

    def _refuse_breaches(self) -> None:
        if touched := sorted(self._workspace.breaches):
            who = "It" if self._slot.alone else "It, or an attempt beside it,"
            raise Reverted("rejected", f"{who} touched {' and '.join(touched)}.")

    def _require_progress(self, marks: Scorecard) -> None:
        before = rubric.having("pass", self._state.champion.scorecard)
        passing = rubric.having("pass", marks)
        if gained := [name for name in passing if name not in before]:
            self.record.reason = f"It fixed {listed(gained)}: {len(passing)} of {len(marks)} pass."
        elif len(passing) == len(marks) and self.record.critic == "PASS":
            self.record.reason = "The critic now accepts it."
        else:
            raise Reverted("no-gain", f"No more items pass: {len(passing)} of {len(marks)}.")
