"""One round: a worker proposes a change, and it is kept or reverted."""

from __future__ import annotations

import time

from pytest_convergence.history import log
from pytest_convergence.loop import rubric
from pytest_convergence.loop.answers import last_words
from pytest_convergence.loop.diagnosis import OTHER_RUNS, diagnose, pick_engine, worker_brief
from pytest_convergence.loop.evaluation import Evaluation, blockers, new_collapses
from pytest_convergence.loop.judging import Judges
from pytest_convergence.loop.measuring import Unmeasured
from pytest_convergence.loop.overview import lessons
from pytest_convergence.loop.repeats import Repeats
from pytest_convergence.loop.state import Champion, Ended, Reverted, Round, Scorecard
from pytest_convergence.loop.workspace import Workspace
from pytest_convergence.model.result import Result
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import clip, listed, one_line, quoted

REVIEW_EVERY = 5  # rounds between summings-up, and the most that one measurement serves
_NOTE_CHARS = 300
_CRITIC_PATCH_CHARS = 60_000


def recover(workspace: Workspace, suite: str | None) -> None:
    """Keep a change that the gate promoted just before the loop was killed."""
    if not workspace.state.at_gate:
        return
    record, champion = workspace.state.at_gate
    for entry in log.last(workspace.history, OTHER_RUNS, suite=suite):
        if entry.promoted and entry.commit == champion.commit:
            record.outcome, record.run = "kept", entry.run
            _enter(workspace, record, champion)
            break
    workspace.state.at_gate = None


def _enter(workspace: Workspace, record: Round, champion: Champion) -> None:
    state = workspace.state
    state.rounds, state.champion, state.at_gate = [*state.rounds, record], champion, None
    if len(state.rounds) % REVIEW_EVERY == 0:
        state.lessons = lessons(state.rounds)
    workspace.save()
    workspace.publish()


class Attempt:
    """Each step raises Reverted to end the round, or Ended to end the loop."""

    def __init__(self, judges: Judges, repeats: Repeats) -> None:
        self._judges, self._repeats = judges, repeats
        self._workspace = workspace = judges.workspace
        self._state = state = workspace.state
        self._champion = state.champion
        self._began = time.monotonic(), state.spent_usd
        workspace.round = len(state.rounds) + 1
        workspace.breaches.clear()
        if judges.evaluation and len(state.rounds) - state.champion.measured_after >= REVIEW_EVERY:
            judges.champion_run(fresh=True)
        self._diagnosis = diagnose(judges)
        self.record = Round(
            round=workspace.round,
            engine=pick_engine(workspace.config, state, self._diagnosis.focus),
            parent=state.champion.round,
            outcome="unfinished",
            focus=self._diagnosis.focus,
        )

    def play(self) -> None:
        """Play the round and log it. Nothing of it counts until the state is saved."""
        champion = self._champion
        try:
            champion = self._judge(self._propose())
            self.record.outcome = "kept"
        except Reverted as reverted:
            self.record.outcome, self.record.reason = reverted.outcome, reverted.reason
        except Ended:
            if self.record.commit:
                self._log(champion)
            raise
        self._log(champion)

    def _log(self, champion: Champion) -> None:
        state = self._state
        self.record.seconds = round(time.monotonic() - self._began[0], 2)
        self.record.cost_usd = round(state.spent_usd - self._began[1], 6)
        _enter(self._workspace, self.record, champion)

    def _propose(self) -> str:
        """Have the worker make its change, and return it as a commit on the champion."""
        judges, record, champion = self._judges, self.record, self._champion.commit
        workspace, repository = self._workspace, self._workspace.repository
        judges.show(champion)
        done = workspace.consult(record.engine, worker_brief(judges, record, self._diagnosis))
        record.note = one_line(clip(Secrets().mask(last_words(done.stdout)), _NOTE_CHARS))
        self._refuse_breaches()
        if not done.started:
            raise Ended("NOT_VERIFIED", f"The worker {quoted(record.engine)} {done.failure}.")
        if done.code != 0:
            reason = f"The worker {done.failure}."
            raise Reverted("timed-out" if done.code is None else "crashed", reason)

        changes = judges.watchdog.inspect(workspace.visible, judges.veil.over(champion))
        if not changes:
            raise Reverted("empty", "The worker changed nothing.")
        record.files = tuple(one_line(entry.path) for entry in changes[:20])
        record.tree = repository.edited(champion, changes)
        message = f"Loop round {record.round} ({record.engine})\n\n{record.note}\n"
        record.commit = commit = repository.commit(record.tree, message, champion)
        # The ref keeps a change that loses from git's garbage collection.
        ref = f"refs/convergence/{workspace.folder.name}/{commit}"
        repository.ask("update-ref", ref, commit)
        workspace.folder.keep(record.round, "change.patch", workspace.patch(commit))
        record.same_as = self._repeats.earlier(record, self._state.rounds)
        if record.same_as is not None:
            earlier = f"round {record.same_as}" if record.same_as else "the first version"
            raise Reverted("repeat", f"It is the same as {earlier}, or nearly.")
        return commit

    def _judge(self, commit: str) -> Champion:
        """The new champion, if the change earns it."""
        judges, record, evaluation = self._judges, self.record, self._judges.evaluation
        marks = self._check(commit)
        facts = {"patch": clip(self._workspace.patch(commit), _CRITIC_PATCH_CHARS)}
        if evaluation:
            run = self._measure(commit)
            seen = self._compare(evaluation, run)
            facts["measured"] = record.reason
        if self._workspace.config.critic:
            answer, answered = judges.review(commit, marks, facts)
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
        new = Champion(commit=commit, round=record.round, scorecard=marks, verdict=record.critic)
        if evaluation:
            new.run = run.path.name
            self._state.at_gate = record, new
            self._workspace.save()
            self._promote(evaluation, run, seen)
        else:
            self._require_progress(marks)
        return new

    def _check(self, commit: str) -> Scorecard:
        workspace = self._workspace
        marks = dict.fromkeys(workspace.config.rubric, rubric.UNASKED)
        if len(marks) > len(workspace.config.questions):
            self._judges.show(commit)
        for name, mark in rubric.checks(workspace):
            marks[name] = mark
            self._note_marks(marks)
            if mark.status == "not-verified":
                # Either the change broke the check, or the check is broken whatever is checked.
                self._judges.show(self._champion.commit)
                self._judges.require_runnable({name: rubric.check(workspace, name)})
                raise Reverted("broken", f"With it, {quoted(name)} cannot run. {mark.detail}")
            if self.record.regressed:
                self._state.critique = f"The last change broke {name}:\n{mark.detail}"
                self._refuse_regressions()
        return marks

    def _note_marks(self, marks: Scorecard) -> None:
        record, passing = self.record, rubric.having("pass", self._champion.scorecard)
        record.marks = {k: mark.status for k, mark in marks.items() if mark is not rubric.UNASKED}
        record.regressed = tuple(k for k in passing if record.marks.get(k, "pass") != "pass")
        if record.focus and record.focus.by == "item" and record.focus.name in record.marks:
            record.misses = 1, int(record.marks[record.focus.name] != "pass")

    def _refuse_regressions(self) -> None:
        if self.record.regressed:
            raise Reverted("regressed", f"It broke {listed(self.record.regressed)}.")

    def _refuse_breaches(self) -> None:
        if touched := sorted(self._workspace.breaches):
            raise Reverted("rejected", f"It touched {' and '.join(touched)}.")

    def _require_progress(self, marks: Scorecard) -> None:
        before = rubric.having("pass", self._champion.scorecard)
        passing = rubric.having("pass", marks)
        if gained := [name for name in passing if name not in before]:
            self.record.reason = f"It fixed {listed(gained)}: {len(passing)} of {len(marks)} pass."
        elif len(passing) == len(marks) and self.record.critic == "PASS":
            self.record.reason = "The critic now accepts it."
        else:
            raise Reverted("no-gain", f"No more items pass: {len(passing)} of {len(marks)}.")

    def _measure(self, commit: str) -> RunFolder:
        evaluation = self._judges.evaluation
        assert evaluation
        try:
            run = self._judges.measure(commit, "eval")
        except Unmeasured as flaw:
            # This ends the loop if the champion fares no better, so an outage blames no change.
            self._judges.champion_run(fresh=True)
            errors = evaluation.visible({"it": flaw.run}).arms["it"].errors if flaw.run else ()
            cause = f" Most often: {quoted(errors[0].name, 200)}." if errors else ""
            raise Reverted("broken", flaw.reason + cause) from None
        if set(run.tasks) != set(evaluation.base.tasks):
            raise Reverted("rejected", "With it, the eval's tasks are no longer the same.")
        return run

    def _compare(self, evaluation: Evaluation, run: RunFolder) -> Result:
        """Against the champion, on the visible tasks.

        One unlucky measurement of the champion would flatter every change. So a change that comes
        out ahead, or seems to collapse, is compared again with a measurement made for it alone.
        """
        record, name = self.record, f"round-{self.record.round}"
        ours, theirs = (
            evaluation.sign * evaluation.level(each, hidden=False)
            for each in (run, self._judges.champion_run())
        )
        for fresh in (True,) if ours > theirs else (False, True):
            control = self._judges.champion_run(fresh=fresh)
            seen = evaluation.visible({"champion": control, name: run})
            comparison = seen.comparisons[0]
            record.gain = evaluation.sign * (comparison.metrics[seen.primary].delta or 0)
            record.collapsed = new_collapses(seen)
            if record.gain <= 0 and not record.collapsed:
                break
        record.reason = evaluation.describe(comparison)
        if record.focus and record.focus.by != "item":
            before, after = (len(evaluation.misses(each, record.focus)) for each in (control, run))
            record.misses = before, after
        return seen

    def _promote(self, evaluation: Evaluation, run: RunFolder, seen: Result) -> None:
        record = self.record
        arms = {"champion": self._judges.champion_run(), f"round-{record.round}": run}
        result = evaluation.decide(arms)
        record.run = result.run.id
        if result.promoted:
            return
        split = result.comparisons[0].heldout
        if failed := blockers(seen):
            why = f"It fails {listed([gate.name.partition('[')[0] for gate in failed])}."
            self._state.critique = "\n".join(f"{gate.name}: {gate.reason}" for gate in failed)
        elif split and split.looked:
            why = "That earned a look, but the promotion gate did not pass."
        else:
            why = "That is not shown to be a gain."
        raise Reverted("no-gain", f"{record.reason} {why}")
