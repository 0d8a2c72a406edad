"""Score a version against the rubric: its commands, and the critic's questions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from pytest_convergence.loop.config import Item, checked_rubric
from pytest_convergence.loop.roles.answers import Review, read_key, read_review
from pytest_convergence.loop.roles.briefing import brief
from pytest_convergence.loop.running.commands import programs
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Ended, Mark, Scorecard
from pytest_convergence.text import clip, listed, quoted

T = TypeVar("T")

UNASKED = Mark("not-verified", "The critic was not asked.")
_DETAIL_CHARS = 2_000
_TRIES = 2
_MOST_DRAFTED = 20


def having(status: str, scorecard: Scorecard | None) -> list[str]:
    return [name for name, mark in (scorecard or {}).items() if mark.status == status]


def score_champion(slot: Slot) -> None:
    """Run every check on the champion, and ask the critic, unless that is already done."""
    workspace, champion = slot.workspace, slot.workspace.state.champion
    if champion.scorecard is None:
        marks = dict(checks(slot, champion.commit, must_run=True))
        champion.scorecard = dict.fromkeys(workspace.config.rubric, UNASKED) | marks
        workspace.save()
    if workspace.config.critic and champion.verdict is None:
        answer, answered = review(slot, champion.commit, champion.scorecard, {})
        champion.scorecard, champion.verdict = champion.scorecard | answered, answer.verdict
        workspace.save()


def checks(slot: Slot, commit: str, *, must_run: bool = False) -> Iterator[tuple[str, Mark]]:
    """Each command's mark, the quickest first. A caller that stops early saves the rest."""
    commands, seconds = slot.workspace.config.checks, slot.workspace.state.check_seconds
    if commands:
        slot.show(commit)
    for name in sorted(commands, key=lambda name: seconds.get(name, 0)):
        yield name, check(slot, name, must_run=must_run)


def check(slot: Slot, name: str, *, must_run: bool) -> Mark:
    """Run one command in the visible tree, since the worker gets to read what it prints."""
    workspace, item = slot.workspace, slot.workspace.config.rubric[name]
    done = slot.run(f"check-{name}", item.run or "", slot.visible, item.timeout)
    with workspace.lock:
        workspace.state.check_seconds[name] = done.seconds
    # A program that the worker has yet to write is work to do.
    wanted = programs(item.run) & {*map(os.path.normpath, workspace.config.paths)}
    if done.code is None or not (done.started or any(each in done.stderr for each in wanted)):
        if must_run:
            raise Ended("NOT_VERIFIED", f"The check {quoted(name)} cannot run. It {done.failure}.")
        return Mark("not-verified", f"It {done.failure}.")
    if done.code:
        return Mark("fail", done.output[-_DETAIL_CHARS:] or f"It {done.fate}.")
    return Mark("pass")


def review(
    slot: Slot, commit: str, marks: Scorecard, facts: Mapping[str, Any]
) -> tuple[Review, Scorecard]:
    """The critic's verdict, and its marks. It marks questions only, never a command."""
    workspace, questions = slot.workspace, slot.workspace.config.questions

    def read(stdout: str) -> Review:
        answer = read_review(stdout)
        if missing := [name for name in questions if name not in answer.findings]:
            raise ValueError(f"it gave no finding for {listed(missing)}")
        return answer

    files = brief(workspace, "critic", {"task": "review", **facts}, marks)
    try:
        answer = answer_of(slot, "critic", commit, files, read)
    except ValueError as error:
        raise Ended("NOT_VERIFIED", f"The critic gave no verdict: {error}.") from None
    lines, answered = [f"The critic said {answer.verdict}. {answer.summary}"], {}
    for name, found in answer.findings.items():
        lines.append(f"{name}: {'passes' if found.passed else 'fails'}. {found.note}")
        if name in questions:
            status: Literal["pass", "fail"] = "pass" if found.passed else "fail"
            answered[name] = Mark(status, clip(found.note, _DETAIL_CHARS))
    critique = "\n".join(clip(line, _DETAIL_CHARS) for line in lines)
    workspace.state.critique = clip(critique, 4 * _DETAIL_CHARS)
    return answer, answered


def draft(slot: Slot) -> dict[str, Item]:
    """The critic's rubric for a bare goal. It has questions only: nobody has vetted a command."""

    def read(stdout: str) -> dict[str, Item]:
        questions = read_key("rubric", dict[str, str], stdout)
        if not 0 < len(questions) <= _MOST_DRAFTED:
            raise ValueError(f"a rubric needs 1 to {_MOST_DRAFTED} questions")
        return checked_rubric({name: {"ask": text} for name, text in questions.items()}, "rubric")

    files = brief(slot.workspace, "critic", {"task": "rubric"})
    try:
        return answer_of(slot, "critic", slot.workspace.state.base, files, read, "rubric")
    except ValueError as error:
        reason = f"The critic drafted no rubric: {str(error).rstrip('.')}. Give one with --rubric."
        raise Ended("NOT_VERIFIED", reason) from None


def answer_of(
    slot: Slot,
    role: str,
    commit: str,
    files: Mapping[str, str],
    read: Callable[[str], T],
    step: str = "",
) -> T:
    """Ask a role, and once more if its answer cannot be read. Raises ValueError after that."""
    for _ in range(_TRIES):
        done = slot.consult(role, commit, files, step)
        flaw = f"it {done.failure}"
        if done.code == 0:
            try:
                return read(done.stdout)
            except ValueError as error:
                flaw = str(error)
    raise ValueError(flaw)
