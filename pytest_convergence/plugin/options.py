"""The command line: long options, and short forms that yield to whoever else owns them."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pytest

PREFIX = "--convergence-"

_FLAG: dict[str, Any] = {"action": "store_true"}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "arms": ("Run each eval in these arms and compare them, the control first", {"metavar": "A,B"}),
    "against": ("Compare the working tree with where it left this git ref", {"metavar": "REF"}),
    "seeds": ("Repetitions of each task in each arm; 3 by default", {"metavar": "N", "type": int}),
    "gate": ("What passes: promote (the default), no-regression or none", {"metavar": "MODE"}),
    "shadow": ("Decide and report, but let no gate change the exit code", _FLAG),
    "jobs": ("Run this many trials at once", {"metavar": "N", "type": int}),
    "overlap": ("Keep this many trials in flight in one process", {"metavar": "N", "type": int}),
    "margin": ("Pass only once a loss of this size is ruled out", {"metavar": "SHARE"}),
    "reuse": ("Use the model's answers from earlier runs too", _FLAG),
    "fresh": ("Send every model call: share and reuse none", _FLAG),
    "early-stop": ("Stop once the rest of the plan cannot plausibly change the decision", _FLAG),
    "no-confirm": ("Do not run suspected breaks again on fresh seeds", _FLAG),
    "budget": ("Start no trial once this much is spent", {"metavar": "USD", "type": float}),
    "resume": ("Run only the trials that the last run lacks", _FLAG),
    "baseline": ("Take the control's trials from this saved run", {"metavar": "PATH"}),
    "shard": ("Run one part of the tasks, for `convergence merge` to gate", {"metavar": "I/N"}),
    "controller": ("Let the controller skip arms that the history shows to be weak", _FLAG),
    "out": ("The results folder; convergence-results by default", {"metavar": "DIR"}),
    "timeout": (
        "Count a trial that takes longer as errored",
        {"metavar": "SECONDS", "type": float},
    ),
    "retries": ("Retries after a connection error, 429 or 5xx", {"metavar": "N", "type": int}),
    "eval-files": (
        "More files that both sides take from the working tree",
        {"metavar": "PATTERN", "action": "append"},
    ),
    "install": ("Always give the commit an environment, built so", {"metavar": "COMMAND"}),
    "note": ("Add a sentence to the reports", {"metavar": "TEXT", "action": "append"}),
}
# Other plugins give these short names a meaning that people know.
_LONG_ONLY = ("out", "timeout", "retries", "eval-files", "install", "note")
_SHORT_FORMS = frozenset(f"--{name}" for name in _OPTIONS if name not in _LONG_ONLY)
_VALUED = [name for name, (_, details) in _OPTIONS.items() if "metavar" in details]
_WITH_VALUE = {PREFIX + name for name in _VALUED} | _SHORT_FORMS & {f"--{name}" for name in _VALUED}
_DEFAULTS = ("seeds", "gate", "margin", "early-stop", "budget")
_SELECTING = ("--", "--shard", "--resume", "--lf", "--last-failed", "--settings")
_SELECTING_BY_VALUE = ("-k", "-m", "--deselect")


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("convergence", "comparing the arms of an eval")
    for name, (meaning, details) in _OPTIONS.items():
        short = f" (or --{name})" if name not in _LONG_ONLY else ""
        group.addoption(PREFIX + name, default=None, help=f"{meaning}{short}.", **details)
    # For the processes that we start ourselves.
    group.addoption(f"{PREFIX}settings", help=argparse.SUPPRESS)  # JSON, which wins over the rest
    group.addoption(f"{PREFIX}worker", type=int, help=argparse.SUPPRESS)  # its channel
    group.addoption(f"{PREFIX}in-commit", action="store_true", help=argparse.SUPPRESS)


def value_in(args: Sequence[str], name: str) -> str | None:
    """An option's last value, before pytest has parsed them."""
    forms = (f"{PREFIX}{name}", *([] if name in _LONG_ONLY else [f"--{name}"]))
    parts = (arg.partition("=") for arg in reversed(with_values_attached(args)))
    return next((value for option, _, value in parts if option in forms), None)


def compares(args: Sequence[str]) -> bool:
    return any(value_in(args, name) is not None for name in ("arms", "against"))


def needing_arms(config: pytest.Config) -> list[str]:
    """The options that were given, and do nothing in a run without arms.

    Some may stand in `addopts` for every run, and count only where they were typed.
    """
    typed = {str(arg).partition("=")[0] for arg in config.invocation_params.args}
    names = ["resume", "baseline", "shard", "controller"]
    names += [name for name in _DEFAULTS if {f"--{name}", PREFIX + name} & typed]
    return [name for name in names if config.getoption(PREFIX + name)]


def without_selection(args: Sequence[str], paths: Collection[str]) -> tuple[str, ...]:
    """The arguments, less the test `paths` and whatever else chooses which trials run."""
    kept, rest = [], iter(with_values_attached(args))
    for arg in rest:
        name = arg.partition("=")[0].replace(PREFIX, "--")
        if arg in _SELECTING_BY_VALUE:
            next(rest, None)
        elif not (arg in paths or name in _SELECTING or arg.startswith(_SELECTING_BY_VALUE)):
            kept.append(arg)
    return tuple(kept)


def uses_short_forms(args: Sequence[str]) -> bool:
    return any(arg.partition("=")[0] in _SHORT_FORMS for arg in args)


def lengthened(args: Sequence[str], parser: pytest.Parser) -> list[str]:
    """The arguments with each short form spelled out, unless a plugin or a conftest defines it."""
    _, unknown = parser.parse_known_and_unknown_args(args)
    ours = _SHORT_FORMS & {arg.partition("=")[0] for arg in unknown}
    return [PREFIX + arg[2:] if arg.partition("=")[0] in ours else arg for arg in args]


def with_values_attached(args: Sequence[str], only_paths_in: Path | None = None) -> list[str]:
    """`--baseline PATH` as `--baseline=PATH`, so that the value is not taken for a test path."""
    attached: list[str] = []
    for arg in args:
        is_value = attached and attached[-1] in _WITH_VALUE and not arg.startswith("-")
        # `Path.exists` would raise for a value that is too long for a path.
        if is_value and (only_paths_in is None or os.path.exists(only_paths_in / arg)):  # noqa: PTH110
            attached[-1] += f"={arg}"
        else:
            attached.append(arg)
    return attached


def misread_arguments(config: pytest.Config, args: Sequence[str]) -> tuple[list[str], str] | None:
    """The arguments and PYTEST_ADDOPTS to start again with, if pytest took a value for a test path.

    It seeks its root before any plugin has declared which options take a value, so that
    `--baseline ../main/out` would give the other checkout's settings, code and task names.
    """
    if not any(arg.startswith(PREFIX) or arg.partition("=")[0] == "--arms" for arg in args):
        return None
    typed = [str(arg) for arg in config.invocation_params.args]
    given = [typed, shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    attached = [with_values_attached(each, config.invocation_params.dir) for each in given]
    return (attached[0], shlex.join(attached[1])) if attached != given else None
