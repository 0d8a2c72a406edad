"""`convergence merge`: gate the union of a run's shards."""

from __future__ import annotations

import argparse
from pathlib import Path

import msgspec

from pytest_convergence.cli.verdict import add_gate_options, finish, gate_overrides
from pytest_convergence.errors import InputError
from pytest_convergence.hooks import load_hooks
from pytest_convergence.model.settings import load_settings, overridden
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.store.merge import find_shards, merged_run, merged_trials
from pytest_convergence.text import listed


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        nargs="+",
        type=Path,
        metavar="FOLDER",
        help="the results folder of each shard, or a folder that holds them all",
    )
    add_gate_options(parser)


def run(args: argparse.Namespace) -> int:
    root = Path.cwd()
    # The shards say how to judge. Where to write, and what to import, is this machine's to say.
    here = load_settings(root)
    shards = find_shards(args.folders, here)
    first = next(iter(shards.values()))
    if foreign := [name for name in first.settings.plugins if name not in here.plugins]:
        raise InputError(
            f"The shards ran with the plugins {listed(foreign)}, which this project's settings do "
            "not name. Merge in a checkout of the project, or add them under `plugins`."
        )
    local = {"out": here.out, "history": here.history, "plugins": here.plugins}
    settings = overridden(msgspec.to_builtins(first.settings), local | gate_overrides(args))
    hooks = load_hooks(settings.plugins, root)
    folder = RunFolder.create(
        root / settings.out, merged_run(shards), settings, first.tasks, trials=merged_trials(shards)
    )
    return finish(folder, args, hooks)
