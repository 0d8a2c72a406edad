"""Run the chosen subcommand. The exit code is 0, 1 for a failed gate, or 2 for bad input.

A subcommand is a module of this package with `configure(parser)` and `run(args) -> int`. Only the
chosen one is imported, which keeps `--help` quick.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pytest_convergence.errors import InputError
from pytest_convergence.text import one_line

_FURTHER_TOOLS = {
    "loop": "let a worker improve the system while the gate checks it",
    "controller": "decide which arms are worth tonight's budget",
    "supervise": "check a log of an agent's runs for collapse",
}
COMMANDS = {
    "init": "write a first eval, settings and a workflow into this project",
    "report": "draw a saved run again, in any format",
    "plan": "say what a suite can detect, and what more would cost",
    "compare": "gate results from files: our runs, tables, or other tools' logs",
    "merge": "gate the union of a run's shards",
    "comment": "post the report on the pull request",
    "history": "show the champions, the archive and the looks left",
    **_FURTHER_TOOLS,
}
_DESCRIPTION = """Tell an eval gain from noise, and catch collapse. The evals run in pytest:

  pytest evals --against main
  pytest evals --arms control,candidate --seeds 3"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    further = (f"    {name:<12}{purpose}" for name, purpose in _FURTHER_TOOLS.items())
    parser = argparse.ArgumentParser(
        prog="convergence",
        description=_DESCRIPTION,
        epilog="\n".join(["further tools:", *further]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for name, purpose in COMMANDS.items():
        listed: dict[str, Any] = {} if name in _FURTHER_TOOLS else {"help": purpose}
        subparser = subparsers.add_parser(name, description=purpose, **listed)
        if arguments[:1] == [name]:
            command = import_module(f"pytest_convergence.cli.{name}")
            command.configure(subparser)
    args = parser.parse_args(arguments)
    try:
        code = int(command.run(args))
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        from pytest_convergence.report.escape import terminal_text

        message = f"convergence {args.command}: {one_line(str(error))}"
        print(terminal_text(message), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
