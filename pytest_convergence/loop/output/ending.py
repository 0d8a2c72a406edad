"""What the user is told when a loop ends."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.output.overview import (
    best_engine,
    rounds_table,
    scorecard_table,
    standing,
)
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.state import Ended
from pytest_convergence.loop.storage import CERTIFIED_PATCH, UNCONFIRMED_PATCH
from pytest_convergence.report.console import paint, table_lines
from pytest_convergence.report.escape import terminal_line, terminal_text

_NEXT = {
    "MAX_ROUNDS_REACHED": "To go on, run it again with a higher --max-rounds.",
    "BUDGET_SPENT": "To go on, run it again with a higher --budget or --minutes.",
    "NOT_VERIFIED": "Fix the cause, and run it again. The loop sees committed files only.",
}


class Declined(Ended):
    """Under --approve, nobody said yes. Nothing is broken."""

    def __init__(self, reason: str) -> None:
        super().__init__("NOT_VERIFIED", f"{reason} Answer y, or run it without --approve.")


def results(workspace: Workspace, evaluation: Evaluation | None, *, color: bool) -> list[str]:
    """The round log, the scorecard, the first version against the last, and the best so far."""
    state = workspace.state
    facts = [
        *standing(state, branches=not workspace.repository.is_snapshot),
        *([best_engine(state.rounds)] if state.rounds else []),
        *_handover(workspace),
    ]
    paragraphs = [
        table_lines(rounds_table(state, reasons=False), color=color),
        table_lines(scorecard_table(state), color=color),
        list(evaluation.results(color=color)) if evaluation else [],
        [*map(terminal_line, [*facts, f"State: {os.path.relpath(workspace.folder.page)}"])],
    ]
    return [line for paragraph in paragraphs if paragraph for line in ("", *paragraph)]


def verdict(workspace: Workspace, ended: Ended, *, color: bool) -> list[str]:
    step = "" if isinstance(ended, Declined) else _NEXT.get(ended.status, "")
    if ended.status == "STUCK" and workspace.state.stuck:
        step = 'To go on, run it again with --guidance "what to try".'
    line = f"{ended.status}  " + terminal_line(f"{ended.reason} {step}")
    tone = paint(line, "good" if ended.status == "APPROVED" else "bad", color=color, bold=True)
    return [*(["", terminal_text(ended.private)] if ended.private else []), "", tone]


def _handover(workspace: Workspace) -> Iterator[str]:
    state, folder = workspace.state, workspace.folder.path
    for what, branch, patch in (
        ("the changes", state.confirmed_round and state.branch, CERTIFIED_PATCH),
        ("all, the unconfirmed too", state.unconfirmed_branch, UNCONFIRMED_PATCH),
    ):
        if branch and workspace.repository.is_snapshot:
            yield f"To take {what}: git apply {shlex.quote(os.path.relpath(folder / patch))}"
        elif branch:
            yield f"To take {what}: git merge {branch}"
