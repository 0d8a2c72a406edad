"""`convergence compare`: gate results that are already in files."""

from __future__ import annotations

import argparse
import csv
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.cli.verdict import add_gate_options, finish, gate_overrides
from pytest_convergence.commits.git import current_commit
from pytest_convergence.errors import InputError
from pytest_convergence.hooks import load_hooks
from pytest_convergence.model.rows import gc_paused
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings, load_settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers import Choices, read_trials
from pytest_convergence.readers.parsing.cells import as_names
from pytest_convergence.readers.saved import open_run
from pytest_convergence.store.folder import MANIFEST, REPORTS, TRIALS, RunFolder
from pytest_convergence.text import quoted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="one file with several arms, or a file or run folder for each arm, the control first",
    )
    add_input_options(parser)
    add_gate_options(parser)
    parser.add_argument(
        "--allow-missing-control",
        action="store_true",
        help="if the first of two files does not exist yet, gate the second one by itself",
    )


def add_input_options(parser: argparse.ArgumentParser) -> None:
    """The options that settle what files of results leave open."""
    parser.add_argument(
        "--arms",
        type=lambda text: as_names(next(csv.reader([text], skipinitialspace=True), [])),
        metavar="A,B",
        help="the arms to take, the control first; with one file for each arm, their names",
    )
    parser.add_argument(
        "--rows",
        metavar="PATH",
        help="where the rows are: a dotted path in JSON, or a sheet's name",
    )
    for option, metavar, purpose in (
        ("--column", "FIELD=NAME", "read a field from a column of another name: task=question_id"),
        ("--scorer", "NAME", "which of a tool's scorers, metrics or rewards decides"),
        ("--filter", "NAME", "the filter of lm-eval to take"),
    ):
        parser.add_argument(option, action="append", default=[], metavar=metavar, help=purpose)


def input_choices(args: argparse.Namespace) -> Choices:
    columns = {}
    for pair in args.column:
        field, _, title = (part.strip() for part in pair.partition("="))
        if not field or not title:
            raise InputError(f"--column {quoted(pair)} needs the form task=question_id.")
        columns[field] = title
    return Choices(
        arms=tuple(args.arms or ()),
        columns=columns,
        rows=args.rows,
        scorers=tuple(args.scorer),
        filters=tuple(args.filter),
    )


@gc_paused()
def run(args: argparse.Namespace) -> int:
    root = Path.cwd()
    settings = load_settings(root, gate_overrides(args))
    hooks = load_hooks(settings.plugins, root)
    out, paths, choices = root / settings.out, args.files, input_choices(args)
    _refuse_replacing(paths, out)

    first_run = len(paths) == 2 and _is_missing(paths[0])
    if first_run and not args.allow_missing_control:
        raise InputError(
            f"{paths[0]} does not exist, or is an empty folder. Check the path. If no baseline "
            "has been saved yet, --allow-missing-control gates the other file by itself."
        )
    if first_run:
        choices = dataclasses.replace(choices, arms=choices.arms[1:], one_arm_each=True)
    trials, found, settings = read_trials(
        paths[1:] if first_run else paths, settings, choices, hooks
    )

    if first_run:
        note = f"There is no control at {quoted(paths[0])}, so nothing was compared."
        found = replace(found, notes=(note, *found.notes))
    elif not found.cut and _lacks_an_arm(found, args, settings):
        only = quoted(found.arms[0])
        found = replace(
            found, cut=f"there is no arm but {only}; to gate it alone, name it in --arms"
        )
    found = replace(found, commit=found.commit or current_commit(root))
    folder = RunFolder.create(out, found, settings, trials=_handed_over(trials))
    return finish(folder, args, hooks)


def _lacks_an_arm(found: Run, args: argparse.Namespace, settings: Settings) -> bool:
    """Whether a comparison is expected of a file with one arm. A saved run knows its own arms."""
    if len(found.arms) > 1 or args.arms or found.id or settings.gate == "none":
        return False
    return args.gate is not None or (len(settings.arms) > 1 and found.arms[0] in settings.arms)


def _is_missing(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _handed_over(trials: list[Trial]) -> Iterator[Trial]:
    """The trials, each let go once it is saved, so that their text is not kept for the gate."""
    trials.reverse()
    while trials:
        yield trials.pop()


def _refuse_replacing(paths: Sequence[Path], out: Path) -> None:
    """The newest run's files are replaced in `out`. That loses nothing only if `runs/` has them."""
    replaced = {out.resolve(), *(out.resolve() / name for name in (MANIFEST, TRIALS, *REPORTS))}
    for path in paths:
        if path.exists() and path.resolve() in replaced:
            saved = open_run(path.resolve())
            if not saved or saved.path == out.resolve():
                raise InputError(
                    f"The results would replace {path}, which has no other copy. "
                    "Send them to another folder with --out."
                )
