"""`convergence history`: the champion's line, the archive, the looks left and the signals."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_convergence.errors import InputError
from pytest_convergence.history import log
from pytest_convergence.history.terminal import history_lines
from pytest_convergence.history.view import eval_histories
from pytest_convergence.model.settings import load_settings
from pytest_convergence.report.console import wants_color
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.store.files import write_whole
from pytest_convergence.text import counted, quoted, suggestion

_TERMINAL_RUNS, _PAGE_RUNS = 20, 200
_TERMINAL_EVALS, _PAGE_EVALS = 3, 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "history",
        nargs="?",
        metavar="PATH",
        help="a history or its folder (default: the settings')",
    )
    parser.add_argument("--suite", metavar="NAME", help="show only this suite")
    parser.add_argument(
        "--last",
        type=int,
        metavar="N",
        help=f"how many runs to list (default: {_TERMINAL_RUNS}; on the page, {_PAGE_RUNS})",
    )
    parser.add_argument(
        "--html",
        nargs="?",
        const="",
        metavar="FILE",
        help="also write a page with plots (default: history.html beside the history)",
    )


def run(args: argparse.Namespace) -> int:
    root = Path.cwd()
    if args.last is not None and args.last < 1:
        raise InputError(f"--last is {args.last}. Give 1 or more.")
    settings = load_settings(root, {"history": args.history})
    path = log.history_path(settings, root)
    if args.history and not path.exists():
        raise InputError(f"There is no history at {path}. Check the path.")
    entries = list(log.read(path))
    suites = {entry.suite for entry in entries if entry.suite}
    if args.suite and args.suite not in suites:
        hint = suggestion(args.suite, sorted(suites)) if suites else "Leave out --suite."
        raise InputError(f"No run belongs to the suite {quoted(args.suite)}. {hint}")
    entries = [entry for entry in entries if args.suite in (None, entry.suite)]
    if not entries:
        print(terminal_line(f"No runs yet in {path}. Each run of `pytest --arms` adds one."))
        return 0

    histories = eval_histories(entries, most=args.last or _TERMINAL_RUNS)
    blocks = ["\n".join(history_lines(s, color=wants_color())) for s in histories[:_TERMINAL_EVALS]]
    if older := histories[_TERMINAL_EVALS:]:
        blocks.append(f"Not shown: {counted(len(older), 'older eval')}. Use --suite or --html.")
    print("\n\n\n".join(blocks))
    if args.html is not None:
        from pytest_convergence.history.page import render_history

        page = Path(args.html or path.with_name("history.html"))
        if page.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--html would overwrite {page}. Give a name that ends in .html.")
        page.parent.mkdir(parents=True, exist_ok=True)
        shown = eval_histories(entries, most=args.last or _PAGE_RUNS)[:_PAGE_EVALS]
        write_whole(page, render_history(shown, page, [root / settings.out, path.parent]))
        print(terminal_line(f"Wrote {page}"))
    return 0
