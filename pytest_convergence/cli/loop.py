"""`convergence loop`: run or resume the loop that a file describes. Only APPROVED exits 0."""

from __future__ import annotations

import argparse
import os
import signal
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.loop.config import (
    Config,
    Item,
    Limits,
    instructions,
    load_config,
    read_rubric,
)
from pytest_convergence.loop.driver import Driver
from pytest_convergence.loop.opening import opened
from pytest_convergence.loop.output import ending
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.state import Pivot
from pytest_convergence.model.settings import Settings, checked, load_settings
from pytest_convergence.report.console import wants_color
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.text import counted, dollars, listed, quoted


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", default="loop.yaml", metavar="FILE", help="default: loop.yaml")
    add("--max-rounds", type=int, metavar="N", help="in all (30 with an eval, else 5)")
    add("--budget", type=float, metavar="USD", help="in all, for agents and evals")
    add("--minutes", type=float, metavar="N", help="in all")
    add("--rubric", metavar="FILE", help="a rubric in place of the file's, or one question")
    add("--no-critic", action="store_true", help="never call the critic")
    add("--approve", action="store_true", help="ask at the start, on a stall and at the end")
    add("--guidance", metavar="TEXT", help="give the next workers advice; lifts STUCK")
    add("--accept-changes", action="store_true", help="resume although you have edited FILE")
    add("--restart", action="store_true", help="begin anew from HEAD; the old branch stays")


def run(args: argparse.Namespace) -> int:
    if os.name != "posix":
        raise InputError("The loop needs process groups. Run it on Linux, macOS or WSL.")
    file = Path(args.file).parent.resolve() / Path(args.file).name
    written = load_config(file)
    rubric = read_rubric(args.rubric) if args.rubric else None
    config = _with_options(written, rubric, args)
    settings, briefs = load_settings(file.parent), instructions(config, file.parent)
    # Being told to stop then tidies up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with opened(
            file, written, config, settings, restart=args.restart, accept=args.accept_changes
        ) as workspace:
            rubric = rubric or workspace.state.rubric
            if rubric and rubric != workspace.state.rubric:
                workspace.use_rubric(rubric)
            elif rubric:
                workspace.config = replace(config, rubric=rubric)
            return _supervise(workspace, settings, briefs, args)
    except KeyboardInterrupt:
        _say("Interrupted. Run the same command again to resume.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _with_options(
    config: Config, rubric: dict[str, Item] | None, args: argparse.Namespace
) -> Config:
    config = replace(config, rubric=rubric or config.rubric)
    if not (config.eval or config.rubric or (config.critic and not args.no_critic)):
        raise InputError(
            f"{args.file}: nothing would judge the work. Give an `eval`, a `rubric`, or a "
            "`critic` to draft one."
        )
    if config.questions and not config.critic and not args.no_critic:
        raise InputError(
            f"{args.file}: only a critic can answer {listed(list(config.questions))}. "
            "Give a `critic` command, or make each a `run` item."
        )
    given = {"rounds": args.max_rounds, "budget": args.budget, "minutes": args.minutes}
    limits = to_builtins(config.limits) | {k: v for k, v in given.items() if v is not None}
    critic = None if args.no_critic else config.critic
    return replace(config, limits=checked(limits, Limits, "options"), critic=critic)


def _supervise(
    workspace: Workspace, settings: Settings, briefs: dict[str, str], args: argparse.Namespace
) -> int:
    state, color = workspace.state, wants_color()

    def ask(question: str) -> str | None:
        with workspace.clock_stopped():
            try:
                return input(terminal_line(question) + " ").strip()
            except EOFError:
                return None

    def agrees(question: str) -> bool:
        return not args.approve or (ask(f"{question} [y/N]") or "").lower() in ("y", "yes")

    _introduce(workspace)
    if args.guidance:
        stall = state.stuck or "The user stepped in."
        after = len(state.rounds)
        state.pivot = Pivot(after=after, stall=stall, action="reframe", guidance=args.guidance)
        state.stuck = state.draft = None
    driver = Driver(workspace, _say, ask if args.approve else None)
    if agrees("Start?"):
        ended = driver.run(settings, briefs)
    else:
        ended = ending.Declined("The start was not approved.")
    print("\n".join(ending.results(workspace, driver.evaluation, color=color)), flush=True)
    if ended.status == "APPROVED" and not agrees(f"{ended.reason} Accept the result?"):
        ended = ending.Declined(f"{ended.reason} But the result was not accepted.")
    state.status, state.reason = ended.status, ended.reason
    print("\n".join(ending.verdict(workspace, ended, color=color)))
    return int(ended.status != "APPROVED")


def _introduce(workspace: Workspace) -> None:
    config, state, repository = workspace.config, workspace.state, workspace.repository
    budget, minutes = config.limits.budget, config.limits.minutes
    limits = [
        counted(config.max_rounds, "round"),
        *([] if budget is None else [dollars(budget)]),
        *([f"{minutes:g} minutes"] if minutes else []),
    ]
    start = f"Resuming after round {len(state.rounds)}" if state.rounds else "Starting"
    _say(f"Goal: {config.goal}")
    _say(
        f"{start}, from {quoted(state.champion.commit[:10])}. Limits: {', '.join(limits)}. "
        f"Workers may change {listed(config.paths)}."
    )
    if repository.is_snapshot:
        moved = repository.head != state.base
        _say(
            "Your files have changed since this loop began. To begin from them, use --restart."
            if moved
            else "The project has no commit, so the loop works on a copy and hands over patches."
        )
    elif repository.head not in (state.base, state.champion.commit):
        _say("Your branch has moved since this loop began. To begin from there, use --restart.")
    elif not state.rounds and repository.has_uncommitted():
        _say("Your checkout has uncommitted changes, which the loop does not see.")


def _say(sentence: str) -> None:
    print(terminal_line(sentence), flush=True)
