"""`convergence loop`: run or resume the loop that a file describes. Only APPROVED exits 0."""

from __future__ import annotations

import argparse
import os
import signal
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.loop.config import Config, Limits, LoopFile, load_config, read_rubric
from pytest_convergence.loop.driver import Driver
from pytest_convergence.loop.opening import opened
from pytest_convergence.loop.output.terminal import say
from pytest_convergence.loop.state import Pivot
from pytest_convergence.model.settings import checked, load_settings
from pytest_convergence.text import listed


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
    path = Path(args.file).parent.resolve() / Path(args.file).name
    written = load_config(path)
    config = _with_options(written, args)
    file = LoopFile(path, written, config, load_settings(path.parent))
    # Being told to stop then tidies up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with opened(file, restart=args.restart, accept=args.accept_changes) as workspace:
            state = workspace.state
            if args.rubric and config.rubric != state.rubric:
                workspace.use_rubric(config.rubric)
            if args.guidance:
                stall = state.stuck or "The user stepped in."
                state.pivot = Pivot(len(state.rounds), stall, "reframe", args.guidance)
                state.stuck = state.draft = None
            return int(Driver(workspace, approve=args.approve).run().status != "APPROVED")
    except KeyboardInterrupt:
        say("Interrupted. Run the same command again to resume.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _with_options(config: Config, args: argparse.Namespace) -> Config:
    given = {"rounds": args.max_rounds, "budget": args.budget, "minutes": args.minutes}
    limits = to_builtins(config.limits) | {k: v for k, v in given.items() if v is not None}
    config = replace(
        config,
        limits=checked(limits, Limits, "options"),
        rubric=read_rubric(args.rubric) if args.rubric else config.rubric,
        critic=None if args.no_critic else config.critic,
    )
    if not (config.eval or config.rubric or config.critic):
        raise InputError(
            f"{args.file}: nothing would judge the work. Give an `eval`, a `rubric`, or a "
            "`critic` to draft one."
        )
    if config.questions and not config.critic and not args.no_critic:
        raise InputError(
            f"{args.file}: only a critic can answer {listed(config.questions)}. "
            "Give a `critic` command, or make each a `run` item."
        )
    return config
