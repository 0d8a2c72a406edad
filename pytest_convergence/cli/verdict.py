"""What the subcommands that gate a run share: their options, and how they end."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any, get_args

import pluggy

from pytest_convergence.conclude import conclude
from pytest_convergence.github.actions import announce
from pytest_convergence.model.settings import GateMode
from pytest_convergence.report.console import wants_color
from pytest_convergence.report.terminal import summary_lines
from pytest_convergence.store.folder import RunFolder


def add_gate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gate",
        choices=get_args(GateMode),
        help="pass only a better candidate (the default), any that is not worse, or any sound run",
    )
    parser.add_argument(
        "--margin",
        metavar="SHARE",
        help="pass only if a loss of this size, such as 5%%, is ruled out",
    )
    parser.add_argument(
        "--shadow", action="store_true", default=None, help="report, but exit 0 on a failed gate"
    )
    parser.add_argument("--out", metavar="DIR", help="where results go (convergence-results)")
    parser.add_argument("--json", action="store_true", help="print report.json, not the summary")


def gate_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that these options gave."""
    given = {"gate": args.gate, "margin": args.margin, "shadow": args.shadow, "out": args.out}
    return {name: value for name, value in given.items() if value is not None}


def finish(folder: RunFolder, args: argparse.Namespace, hooks: pluggy.HookRelay) -> int:
    """Gate the run, print the outcome, and return the exit code."""
    result = conclude(folder, root=Path.cwd(), hooks=hooks)
    reports = Path(folder.settings.out)
    if args.json:
        sys.stdout.flush()
        sys.stdout.buffer.write((folder.path / "report.json").read_bytes())
    else:
        print("\n".join(summary_lines(result, color=wants_color(), reports=reports)))
    # The runner reads workflow commands from both streams, and --json must stay JSON.
    for line in announce(result, reports):
        print(line, file=sys.stderr if args.json else sys.stdout)
    return int(result.blocks)
