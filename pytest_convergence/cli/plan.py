"""`convergence plan`: what a suite can detect, and what more would cost."""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_convergence.cli.compare import add_input_options, input_choices
from pytest_convergence.errors import InputError
from pytest_convergence.gate.power.sizing import MOST_SEEDS, MOST_TASKS, POWER
from pytest_convergence.hooks import load_hooks
from pytest_convergence.model.settings import Settings, load_settings
from pytest_convergence.model.trials import LARGEST
from pytest_convergence.power.assumptions import Stated
from pytest_convergence.power.pilot import Pilot
from pytest_convergence.power.plan import LOOP_HOLDOUT, make_plan
from pytest_convergence.power.wording import plan_lines
from pytest_convergence.readers import read_trials
from pytest_convergence.readers.saved import open_run
from pytest_convergence.redaction.secrets import Secrets


def _within(
    low: float, high: float, expected: str, *, whole: bool = False
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = int(text) if whole else float(text.strip("$%")) / (100 if "%" in text else 1)
            if low <= value <= high:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse


_SHARE = _within(0, 1, "a share, such as 60% or 0.6")
_CHANGE = _within(1e-9, LARGEST, "a change above zero, such as 5% or 0.05")
_MARGIN = _within(1e-4, 0.9999, "a share of the range, such as 5% or 0.05")
_DOLLARS = _within(0, LARGEST, "dollars, such as 0.02")
_POWER = _within(0.5, 0.99, "a share from 50% to 99%")
_TASKS = _within(1, MOST_TASKS, f"a whole number from 1 to {MOST_TASKS}", whole=True)
_SEEDS = _within(1, MOST_SEEDS, f"a whole number from 1 to {MOST_SEEDS}", whole=True)

_OPTIONS = {
    "what to plan for": (
        ("--gain", _CHANGE, "SIZE", "the gain to promote: 5%% or 0.05, or in a score's own units"),
        ("--fall", _CHANGE, "SIZE", "the fall to block"),
        ("--margin", _MARGIN, "SHARE", "the loss to rule out, as for pytest"),
        ("--power", _POWER, "SHARE", "the share of runs that must find it (80%%)"),
        ("--tasks", _TASKS, "N", "the tasks of the planned run (the pilot's)"),
        ("--seeds", _SEEDS, "N", "its seeds (the pilot's)"),
    ),
    "stated rates, without a pilot or where it cannot tell": (
        ("--pass-rate", _SHARE, "SHARE", "the control's pass rate"),
        ("--flaky", _SHARE, "SHARE", "the tasks that pass half of the time"),
        ("--differ", _SHARE, "SHARE", "the tasks that the candidate fixes or breaks"),
        ("--cost", _DOLLARS, "USD", "the cost of one trial"),
        ("--task-cost", _DOLLARS, "USD", "the cost of writing one new task (0)"),
    ),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="RUN",
        help="the pilot: a saved run, or files that `compare` reads (by default the newest run)",
    )
    add_input_options(parser)
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")
    for title, options in _OPTIONS.items():
        group = parser.add_argument_group(title)
        for option, kind, metavar, purpose in options:
            group.add_argument(option, type=kind, metavar=metavar, help=purpose)
    parser.set_defaults(power=POWER, task_cost=0)


def run(args: argparse.Namespace) -> int:
    root = Path.cwd()
    settings = load_settings(root)
    stated = Stated(**{each.name: getattr(args, each.name) for each in dataclasses.fields(Stated)})
    paths = args.files or _newest_run(root / settings.out, stated)
    pilot = None
    notes: list[str] = []
    if paths:
        hooks = load_hooks(settings.plugins, root)
        choices = input_choices(args)
        if saved := open_run(paths[0]):
            if settings == Settings():
                settings = saved.settings  # this folder has none, so the run is another project's
            # These two are mostly given as options, and nothing is judged here.
            as_run = replace(settings, gate=saved.settings.gate, margin=saved.settings.margin)
            trials, found, _ = read_trials(paths, as_run, choices, hooks)
            settings = as_run if settings.gate == Settings().gate else settings
        else:
            trials, found, settings = read_trials(paths, settings, choices, hooks)
        pilot = Pilot.of(trials, found.arms, settings)
        notes += found.notes
        if found.cut or found.stop:
            notes.append(f"The pilot is not whole: {found.cut or 'it stopped early'}.")

    holdout = load_settings(root, defaults={"holdout": LOOP_HOLDOUT}).holdout
    plan = make_plan(pilot, stated, settings, power=args.power, loop_holdout=holdout)
    plan = Secrets().scrub(replace(plan, notes=(*plan.notes, *notes)))
    if args.json:
        sys.stdout.flush()
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(plan)) + b"\n")
    else:
        print("\n".join(plan_lines(plan)))
    return 0


def _newest_run(out: Path, stated: Stated) -> list[Path]:
    if stated.pass_rate is not None:
        return []
    if not open_run(out):
        raise InputError(
            f"There is no saved run in {out}. Give a pilot, or state the suite: "
            "convergence plan --tasks 50 --pass-rate 60%"
        )
    return [out]
