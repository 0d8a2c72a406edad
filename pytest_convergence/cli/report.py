"""`convergence report`: draw a saved run again. Its trials and result are never changed."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.result import Result
from pytest_convergence.model.settings import load_settings
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.console import wants_color
from pytest_convergence.report.formats import FORMATS, render
from pytest_convergence.report.terminal import summary_lines
from pytest_convergence.store.folder import MANIFEST, TRIALS, RunFolder, read_result

_UNRECORDED = (
    "This run ended before its look at the held-out tasks was on record. Finish it with --resume, "
    "or merge its shards."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        nargs="?",
        type=Path,
        metavar="RUN",
        help="a results folder, a run's folder or id, or a report.json (default: the newest run)",
    )
    parser.add_argument(
        "--format",
        choices=("terminal", *FORMATS),
        help="default: what the name of the output file says, else terminal",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write here, not to stdout"
    )
    parser.add_argument(
        "--details", action="store_true", help="in the terminal, add the figures and every gate"
    )
    parser.add_argument(
        "--max-bytes", type=int, metavar="N", help="drop rows until the markdown fits this size"
    )


def run(args: argparse.Namespace) -> int:
    name = args.format or _format_of(args.output)
    if args.max_bytes is not None and (name != "md" or args.max_bytes < 1):
        raise InputError("--max-bytes takes a positive size, and only with --format md.")
    result, folder = _saved(_locate(args.run))
    if name == "terminal":
        color = args.output is None and wants_color()
        content = "\n".join(
            [*summary_lines(result, color=color, details=args.details), ""]
        ).encode()
    else:
        [content] = render([name], result, folder, max_bytes=args.max_bytes)

    if args.output:
        _write(args.output, content)
    elif name == "terminal":
        sys.stdout.write(content.decode())
    else:
        # A redirected report is UTF-8, whatever the terminal is.
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
    return int(result.blocks)


def _write(output: Path, content: bytes) -> None:
    is_result = output.name == "report.json" and output.with_name(MANIFEST).is_file()
    if is_result or output.name in (TRIALS, MANIFEST):
        raise InputError(f"{output} is where a run is saved. Choose another name.")
    # The newest run's reports are hard links to those in its own folder, which must stay.
    if output.is_file() and output.lstat().st_nlink > 1:
        output.unlink()
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(content)


def _format_of(output: Path | None) -> str:
    if output is None:
        return "terminal"
    name = output.suffix.lower().removeprefix(".")
    if name not in FORMATS:
        raise InputError(f"{output} does not end in .md, .html or .json. Give --format.")
    return name


def _locate(given: Path | None) -> Path:
    if given is not None and given.exists():
        return given
    out = Path(load_settings(Path.cwd()).out)
    path = out / "runs" / given if given else out
    if not path.exists():
        raise InputError(
            f"There is no saved run at {given or out}. Run the evals first, or give their folder."
        )
    return path


def _saved(path: Path) -> tuple[Result, RunFolder | None]:
    """The run's result, with its folder where the trials are at hand too."""
    home = path if path.is_dir() else path.parent
    folder = RunFolder.open(home) if (home / MANIFEST).is_file() else None
    is_report = path.is_file() and path.suffix.lower() == ".json" and path.name != MANIFEST
    if is_report or (folder is None and (path / "report.json").is_file()):
        result = read_result(path)
    elif path.is_file() and path.name not in (MANIFEST, TRIALS, "report.md", "report.html"):
        raise InputError(f"{path} is not a saved run. To gate it, use `convergence compare`.")
    else:
        folder = folder or RunFolder.open(path)
        reported = (folder.path / "report.json").is_file()
        result = read_result(folder.path) if reported else _judged(folder)
    has_trials = folder and folder.run.id == result.run.id and (folder.path / TRIALS).is_file()
    return Secrets().scrub(result), folder if has_trials else None


def _judged(folder: RunFolder) -> Result:
    """The result of a run that wrote none, such as a killed one or a shard."""
    from pytest_convergence.assessment import assess
    from pytest_convergence.history import history_path, with_history
    from pytest_convergence.hooks import load_hooks

    # A downloaded run must not choose which modules are imported, or which files are read.
    root, settings, journal = Path.cwd(), folder.settings, folder.journal
    here = load_settings(root)
    run = with_history(history_path(here, root), folder.run, settings, folder.tasks, journal.trials)
    # Nothing is added to the history, so this must not be a free look at the held-out tasks.
    if settings.holdout or any(trial.heldout for trial in journal.trials):
        run = replace(run, promotion_veto=run.promotion_veto or _UNRECORDED)
    hooks = load_hooks(here.plugins, root)
    return assess(journal.trials, settings, run, load=journal.load, hooks=hooks)
