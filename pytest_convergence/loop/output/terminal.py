"""What the user is told when a loop starts, and when it ends."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from pytest_convergence.loop.evals.base import Evaluation
from pytest_convergence.loop.output import overview
from pytest_convergence.loop.running.folder import CERTIFIED_PATCH, UNCONFIRMED_PATCH
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.state import Ended
from pytest_convergence.report.console import paint, table_lines, wants_color
from pytest_convergence.report.escape import terminal_line, terminal_text
from pytest_convergence.text import counted, dollars, listed, quoted

_NEXT = {
    "MAX_ROUNDS_REACHED": "To go on, run it again with a higher --max-rounds.",
    "BUDGET_SPENT": "To go on, run it again with a higher --budget or --minutes.",
    "NOT_VERIFIED": "Fix the cause, and run it again. The loop sees committed files only.",
}


class Declined(Ended):
    """Under --approve, nobody said yes. Nothing is broken."""

    def __init__(self, reason: str) -> None:
        super().__init__("NOT_VERIFIED", f"{reason} Answer y, or run it without --approve.")


def say(*sentences: str) -> None:
    for sentence in sentences:
        print(terminal_line(sentence), flush=True)


def introduce(workspace: Workspace) -> None:
    config, state, repository = workspace.config, workspace.state, workspace.repository
    budget, minutes = config.limits.budget, config.limits.minutes
    limits = [counted(config.max_rounds, "round")]
    limits += [] if budget is None else [dollars(budget)]
    limits += [f"{minutes:g} minutes"] if minutes else []
    start = f"Resuming after round {len(state.rounds)}" if state.rounds else "Starting"
    say(
        f"Goal: {config.goal}",
        f"{start}, from {quoted(state.champion.commit[:10])}. Limits: {', '.join(limits)}. "
        f"Workers may change {listed(config.paths)}.",
    )
    if repository.is_snapshot and repository.head != state.base:
        say("Your files have changed since this loop began. To begin from them, use --restart.")
    elif repository.is_snapshot:
        say("The project has no commit, so the loop works on a copy and hands over patches.")
    elif repository.head not in (state.base, state.champion.commit):
        say("Your branch has moved since this loop began. To begin from there, use --restart.")
    elif not state.rounds and repository.ask("status", "--porcelain"):
        say("Your checkout has uncommitted changes, which the loop does not see.")


def show_results(workspace: Workspace, evaluation: Evaluation | None) -> None:
    """The round log, the scorecard, the first version against the last, and the best so far."""
    state, color = workspace.state, wants_color()
    for lines in (
        table_lines(overview.rounds_table(state, reasons=False), color=color),
        table_lines(overview.scorecard_table(state), color=color),
        list(evaluation.results(color=color)) if evaluation else [],
    ):
        if lines:
            print("", *lines, sep="\n")
    say("", *overview.standing(state, branches=not workspace.repository.is_snapshot))
    if state.rounds:
        say(overview.best_engine(state.rounds))
    say(*_handover(workspace), f"State: {os.path.relpath(workspace.folder.page)}")


def show_verdict(workspace: Workspace, ended: Ended) -> None:
    step = "" if isinstance(ended, Declined) else _NEXT.get(ended.status, "")
    if ended.status == "STUCK" and workspace.state.stuck:
        step = 'To go on, run it again with --guidance "what to try".'
    if ended.private:
        print(f"\n{terminal_text(ended.private)}")
    line = f"{ended.status}  " + terminal_line(f"{ended.reason} {step}")
    failed, color = ended.status != "APPROVED", wants_color()
    print("\n" + paint(line, "bad" if failed else "good", color=color, bold=True))


def _handover(workspace: Workspace) -> Iterator[str]:
    state, folder = workspace.state, workspace.folder.path
    for what, branch, patch in (
        ("the changes", state.confirmed.round and state.branch, CERTIFIED_PATCH),
        ("all, the unconfirmed too", state.unconfirmed_branch, UNCONFIRMED_PATCH),
    ):
        if branch and workspace.repository.is_snapshot:
            yield f"To take {what}: git apply {shlex.quote(os.path.relpath(folder / patch))}"
        elif branch:
            yield f"To take {what}: git merge {branch}"
