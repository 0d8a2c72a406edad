"""Score a version against the rubric: its commands, and the critic's questions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from pytest_convergence.loop.config import Item, checked_rubric
from pytest_convergence.loop.roles.answers import Review, read_key, read_review
from pytest_convergence.loop.running.commands import programs
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Ended, Mark, Scorecard
from pytest_convergence.text import clip, listed

T = TypeVar("T")

MAX_DETAIL_CHARS = 2_000
UNASKED = Mark("not-verified", "The critic was not asked.")
_TRIES = 2
_MOST_DRAFTED = 20


def check(slot: Slot, name: str) -> Mark:
    """Run one command in the visible tree, since the worker gets to read what it prints."""
    workspace = slot.workspace
    item = workspace.config.rubric[name]
    done = slot.run(f"check-{name}", item.run or "", slot.visible, timeout=item.timeout)
    with workspace.lock:
        workspace.state.check_seconds[name] = done.seconds
    # A program that the worker has yet to write is work to do.
    wanted = programs(item.run) & {*map(os.path.normpath, workspace.config.paths)}
    if done.code is None or not (done.started or any(each in done.stderr for each in wanted)):
        return Mark("not-verified", f"It {done.failure}.")
    if done.code:
        return Mark("fail", done.output[-MAX_DETAIL_CHARS:] or f"It {done.fate}.")
    return Mark("pass")


def checks(slot: Slot) -> Iterator[tuple[str, Mark]]:
    """Each command's mark, the quickest first. A caller that stops early saves the rest."""
    workspace = slot.workspace
    names = [name for name, item in workspace.config.rubric.items() if item.run]
    for name in sorted(names, key=lambda name: workspace.state.check_seconds.get(name, 0)):
        yield name, check(slot, name)


def review(slot: Slot, brief: Mapping[str, str]) -> tuple[Review, Scorecard]:
    """The critic's verdict, and its marks. It marks questions only, never a command."""
    questions = slot.workspace.config.questions

    def read(stdout: str) -> Review:
        answer = read_review(stdout)
        if missing := [name for name in questions if name not in answer.findings]:
            raise ValueError(f"it gave no finding for {listed(missing)}")
        return answer

    try:
        answer = answer_of(slot, "critic", brief, read)
    except ValueError as error:
        raise Ended("NOT_VERIFIED", f"The critic gave no verdict: {error}.") from None
    return answer, {
        name: Mark("pass" if found.passed else "fail", clip(found.note, MAX_DETAIL_CHARS))
        for name, found in answer.findings.items()
        if name in questions
    }


def draft(slot: Slot, brief: Mapping[str, str]) -> dict[str, Item]:
    """The critic's rubric for a bare goal. It has questions only: nobody has vetted a command."""

    def read(stdout: str) -> dict[str, Item]:
        questions = read_key("rubric", dict[str, str], stdout)
        if not 0 < len(questions) <= _MOST_DRAFTED:
            raise ValueError(f"a rubric needs 1 to {_MOST_DRAFTED} questions")
        return checked_rubric({name: {"ask": text} for name, text in questions.items()}, "rubric")

    try:
        return answer_of(slot, "critic", brief, read, "rubric")
    except ValueError as error:
        reason = f"The critic drafted no rubric: {str(error).rstrip('.')}. Give one with --rubric."
        raise Ended("NOT_VERIFIED", reason) from None


def answer_of(
    slot: Slot, role: str, brief: Mapping[str, str], read: Callable[[str], T], task: str = ""
) -> T:
    """Ask a role, and once more if its answer cannot be read. Raises ValueError after that."""
    for _ in range(_TRIES):
        done = slot.consult(role, brief, task)
        flaw = f"it {done.failure}"
        if done.code == 0:
            try:
                return read(done.stdout)
            except ValueError as error:
                flaw = str(error)
    raise ValueError(flaw)


def critique(answer: Review) -> str:
    findings = (
        f"{name}: {'passes' if found.passed else 'fails'}. {found.note}"
        for name, found in answer.findings.items()
    )
    lines = [f"The critic said {answer.verdict}. {answer.summary}", *findings]
    return clip("\n".join(clip(line, MAX_DETAIL_CHARS) for line in lines), 4 * MAX_DETAIL_CHARS)


def having(status: str, scorecard: Scorecard | None) -> list[str]:
    return [name for name, mark in (scorecard or {}).items() if mark.status == status]
