"""`convergence controller`: decide which candidates are worth tonight's budget."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pytest_convergence.controller.decision import SENTINEL, decide, recall
from pytest_convergence.controller.experience import rungs_of
from pytest_convergence.errors import InputError
from pytest_convergence.hooks import load_hooks
from pytest_convergence.model.settings import Settings, load_settings

if TYPE_CHECKING:
    from pytest_convergence.controller.decision import Inputs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arms",
        metavar="A,B",
        default="",
        help="tonight's arms, the control first (default: the settings', else the newest run's)",
    )
    parser.add_argument(
        "--strategy", metavar="NAME", help="epsilon-greedy (default), ucb1, thompson, or your own"
    )
    parser.add_argument(
        "--sentinel",
        type=Path,
        default=Path(SENTINEL),
        metavar="FILE",
        help="the controller is active while this file exists (default: %(default)s)",
    )
    parser.add_argument("--history", metavar="FILE", help="the history, if not the settings'")
    parser.add_argument("--suite", metavar="NAME", help="the suite, if not the settings'")
    parser.add_argument("--out", metavar="DIR", help="the results folder, which takes the logs")
    training = parser.add_argument_group("a training loop's files, in place of the history")
    training.add_argument("--results", type=Path, metavar="TSV", help="its results.tsv")
    training.add_argument(
        "--evals",
        type=Path,
        metavar="DIR",
        help="where each run's scores by tier are (default: evals/ beside the results)",
    )
    training.add_argument(
        "--ladder",
        type=Path,
        metavar="YAML",
        help="the rungs and their recipes (default: ladder.yaml beside the results, if it exists)",
    )


def run(args: argparse.Namespace) -> int:
    root = Path.cwd()

    def settings() -> Settings:
        keys = ("strategy", "history", "suite", "out")
        return load_settings(root, {key: getattr(args, key) for key in keys})

    def out() -> Path:
        with suppress(InputError):
            return root / settings().out
        return root / str(args.out or Settings().out)

    decision = decide(lambda: _inputs(args, root, settings()), sentinel=args.sentinel, out=out)
    # GitHub reads `##[` anywhere in a line as a workflow command.
    print(json.dumps(msgspec.structs.asdict(decision)).replace("##[", "#\\u0023["))
    return 0


def _inputs(args: argparse.Namespace, root: Path, settings: Settings) -> Inputs:
    arms = list(dict.fromkeys(filter(None, map(str.strip, args.arms.split(",")))))
    if args.results or args.evals or args.ladder:
        from pytest_convergence.controller.training import from_training

        results = args.results or Path("results.tsv")
        beside = results.with_name("ladder.yaml")
        experience = from_training(
            results,
            args.evals or results.with_name("evals"),
            args.ladder or (beside if beside.exists() else None),
            rungs_of((arms or list(settings.arms))[1:], settings.recipes),
        )
    else:
        experience = recall(root, settings, arms)
    return experience, settings.strategy, load_hooks(settings.plugins, root)
