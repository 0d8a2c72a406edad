"""One round: a worker makes a change, and it is judged against the champion."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from pytest_convergence.loop.evals.base import Evaluation, Unmeasured
from pytest_convergence.loop.guards import shortcuts
from pytest_convergence.loop.roles import rubric
from pytest_convergence.loop.roles.answers import last_words, read_proposals
from pytest_convergence.loop.roles.briefing import brief
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.search import planning
from pytest_convergence.loop.search.ideas import best_idea
from pytest_convergence.loop.search.repeats import repeated_round
from pytest_convergence.loop.state import Champion, Ended, Reverted, Round, Scorecard
from pytest_convergence.text import clip, listed, one_line, quoted

_NOTE_CHARS = 300
_CRITIC_PATCH_CHARS = 60_000


class Attempt:
    """Each step raises Reverted to end the round, or Ended to end the loop."""

    def __init__(self, slot: Slot, evaluation: Evaluation | None, busy: Collection[str]) -> None:
        """`busy` has the engines of the attempts already planned to run beside this one."""
        self._slot, self._evaluation, self._workspace = slot, evaluation, slot.workspace
        self._state, self._repository = slot.workspace.state, slot.workspace.repository
        facts = planning.diagnose(self._state, evaluation, len(busy))
        self.start = planning.pick_start(self._workspace, len(busy))
        self.record = Round(
            round=len(self._state.rounds) + len(busy) + 1,
            engine=planning.pick_engine(self._state, facts["focus"], busy),
            parent=self.start.round,
            outcome="unfinished",
            focus=facts["focus"],
        )
        sign = evaluation.sign if evaluation else 1
        own, self._patches = planning.round_facts(self._workspace, self.record, self.start, sign)
        self._facts = facts | own
        self.marks: Scorecard = {}  # as far as the change was checked
        self.winner: Champion | None = None
        self.ended: Ended | None = None

    def play(self) -> None:
        """The outcome of a winner stays `unfinished` until it is kept."""
        with self._logged():
            commit = self._propose()
            try:
                self.winner = self._judge(commit)
            except Reverted as lost:
                if lost.outcome not in ("no-gain", "regressed") or not self._wins_alone(commit):
                    raise

    def follow(self, old: str, champion: Champion) -> None:
        """Another attempt beat `old` first. Put this change on top, and judge the two together."""
        assert self.winner
        repository, won, self.winner = self._repository, self.winner, None
        with self._logged():
            if not (commit := repository.replay(old, won.commit, champion.commit)):
                raise Reverted("conflict", f"It won, but it conflicts with round {champion.round}.")
            if repository.tree_of(commit) == repository.tree_of(champion.commit):
                raise Reverted("repeat", f"Round {champion.round} made the same change.")
            self._store(commit)
            try:
                self.winner = self._judge(commit)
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

    def _propose(self) -> str:
        """Have the worker make its change, and return it as a commit."""
        record, start = self.record, self.start
        wanted = self._workspace.config.ideas(record.engine)
        said = self._work("", task="propose" if wanted else "build", ideas_wanted=wanted)
        proposals = []
        with suppress(ValueError):
            proposals = read_proposals(said)[:wanted]
        # A worker that proposes nothing, such as a script, may have made its change at once.
        if proposals:
            idea = best_idea(self._slot, record, start.commit, proposals, self._facts)
            record.idea = idea.id
            self._work("build", task="build", idea=idea.proposal)
            record.note = record.note or one_line(clip(idea.proposal.change, _NOTE_CHARS))

        tree, changed = self._workspace.watchdog.inspect(self._slot.visible, start.commit)
        if not changed:
            # Settling again for a version that was not kept counts toward an oscillation.
            record.same_as = None if start.kind == "champion" else start.round
            raise Reverted("empty", "The worker changed nothing.")
        record.files = tuple(map(one_line, changed[:20]))
        message = f"Loop round {record.round} ({record.engine})\n\n{record.note}\n"
        self._store(commit := self._repository.commit(tree, message, start.commit))
        record.same_as = repeated_round(self._repository, self._state, record)
        if record.same_as is not None:
            earlier = f"round {record.same_as}" if record.same_as else "the first version"
            raise Reverted("repeat", f"It is the same as {earlier}, or nearly.")
        return commit

    def _work(self, step: str, **facts: object) -> str:
        """Call the worker, and return what it printed."""
        record = self.record
        files = brief(self._workspace, record.engine, self._facts | facts, self.start.marks)
        done = self._slot.consult(record.engine, self.start.commit, files | self._patches, step)
        note = self._workspace.folder.secrets.mask(last_words(done.stdout))
        record.note = one_line(clip(note, _NOTE_CHARS))
        self._refuse_breaches()
        if not done.started:
            raise Ended("NOT_VERIFIED", f"The worker {quoted(record.engine)} {done.failure}.")
        if done.code != 0:
            reason = f"The worker {done.failure}."
            raise Reverted("timed-out" if done.code is None else "crashed", reason)
        return done.stdout

    def _store(self, commit: str) -> None:
        workspace, record = self._workspace, self.record
        record.commit, record.tree = commit, self._repository.tree_of(commit)
        # The ref keeps a change that loses from git's garbage collection.
        ref = f"refs/convergence/{workspace.folder.name}/{commit}"
        self._repository.ask("update-ref", ref, commit)
        workspace.folder.keep(record.round, "change.patch", workspace.patch(commit))

    def _wins_alone(self, commit: str) -> bool:
        """A sound change must not sink with the unkept work that it was made on."""
        champion, repository = self._state.champion, self._repository
        if not self._evaluation or self.start.commit == champion.commit:
            return False
        alone = repository.replay(self.start.commit, commit, champion.commit)
        if not alone or repository.tree_of(alone) == repository.tree_of(champion.commit):
            return False
        as_made = replace(self.record), self.marks
        try:
            self.winner = self._judge(alone)
        except Reverted:
            self.record, self.marks = as_made
            return False
        self._store(alone)
        self.record.parent = champion.round
        return True

    def _judge(self, commit: str) -> Champion:
        """The new champion, if the change earns it."""
        workspace, record, self.marks = self._workspace, self.record, {}
        new, facts = Champion(commit=commit, round=record.round), {}
        shortcuts.inspect_source(workspace.watchdog, commit)
        self._check(commit)
        if self._evaluation:
            try:
                self._evaluation.step(self._slot, record, new)
            except Unmeasured as flaw:
                # This ends the loop if the champion fares no better, so an outage blames no change.
                self._evaluation.measure_champion(self._slot, remember=False)
                raise Reverted("broken", flaw.cause) from None
            finally:
                self._refuse_breaches()
            facts["measured"] = record.reason
        marks = dict.fromkeys(workspace.config.rubric, rubric.UNASKED) | self.marks
        if workspace.config.critic:
            patch = workspace.patch(commit, self._state.champion.commit)
            facts["patch"] = clip(patch, _CRITIC_PATCH_CHARS)
            answer, answered = rubric.review(self._slot, commit, marks, facts)
            record.critic, marks = answer.verdict, marks | answered
            self._note(answered)
            unfinished = len(rubric.having("pass", marks)) < len(marks)
            # A step toward an unfinished rubric may need more work. A last step may not.
            if answer.verdict == "FAIL" or (answer.verdict == "REVISE" and not unfinished):
                said = f": {quoted(answer.summary, 200)}" if answer.summary else ""
                raise Reverted("vetoed", f"The critic said {answer.verdict}{said}.")
            if record.regressed:
                raise Reverted("regressed", f"It broke {listed(record.regressed)}.")
        self._refuse_breaches()
        if not self._evaluation:
            self._require_progress(marks)
        return replace(new, scorecard=marks, verdict=record.critic)

    def _check(self, commit: str) -> None:
        for name, mark in rubric.checks(self._slot, commit):
            self._note({name: mark})
            if mark.status == "not-verified":
                # Either the change broke the check, or the check is broken whatever is checked.
                self._slot.show(self._state.champion.commit)
                rubric.check(self._slot, name, must_run=True)
                raise Reverted("broken", f"With it, {quoted(name)} cannot run. {mark.detail}")
            if self.record.regressed:
                self._state.critique = f"The last change broke {name}:\n{mark.detail}"
                raise Reverted("regressed", f"It broke {quoted(name)}.")

    def _note(self, marks: Scorecard) -> None:
        record, passing = self.record, rubric.having("pass", self._state.champion.scorecard)
        self.marks |= marks
        record.marks = {name: mark.status for name, mark in self.marks.items()}
        record.regressed = tuple(k for k in passing if record.marks.get(k, "pass") != "pass")
        if record.focus and record.focus.by == "item" and record.focus.name in record.marks:
            record.misses = 1, int(record.marks[record.focus.name] != "pass")

    def _refuse_breaches(self) -> None:
        if touched := sorted(self._workspace.breaches):
            who = "It" if self._workspace.at_once == 1 else "It, or an attempt beside it,"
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
