"""`convergence supervise`: the four signals over the last runs of a log, or over a saved run."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.model.result import Signal
from pytest_convergence.model.settings import Settings, load_settings
from pytest_convergence.model.trials import Loader, Trial, as_is, is_heldout
from pytest_convergence.readers.agent_log import last_runs
from pytest_convergence.readers.saved import open_run
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.redaction.task_names import TaskNames
from pytest_convergence.report.console import wants_color
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.report.signals import signal_lines
from pytest_convergence.signals import SIGNALS, measure_signals
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import counted, listed, quoted

DEFAULT_WINDOW = 20


class _Findings(NamedTuple):
    subject: str
    runs: int
    signals: dict[str, Signal]
    damaged: int = 0
    notes: tuple[str, ...] = ()


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log",
        nargs="?",
        type=Path,
        default=Path("runs.jsonl"),
        help="a log with one run on each line (runs.jsonl), or the folder of a saved run",
    )
    parser.add_argument(
        "--n", type=int, help=f"how many of the last runs ({DEFAULT_WINDOW}; of a saved run, all)"
    )
    parser.add_argument("--task-type", metavar="T", help="take only runs of this task type")
    parser.add_argument("--arm", help="take only this arm (of a saved run, the candidate)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--no-color", action="store_true", help="print no colours")
    parser.add_argument(
        "--check",
        action="store_true",
        help="exit 1 if a signal fires, or if too little can be read",
    )


def run(args: argparse.Namespace) -> int:
    if args.n is not None and args.n < 1:
        raise InputError(f"--n cannot be {args.n}. Give the number of runs to look at, from 1 up.")
    settings = load_settings(Path.cwd())
    folder = open_run(args.log)
    found = _of_run(folder, args, settings) if folder else _of_log(args, settings)
    failure = _failure(found, settings)
    secrets = Secrets()
    if args.json:
        content = {
            "runs_analyzed": found.runs,
            "damaged_lines": found.damaged,
            "passed": failure is None,
            "signals": found.signals,
            "notes": found.notes,
        }
        sys.stdout.flush()
        sys.stdout.buffer.write(msgspec.json.format(secrets.encode(content)) + b"\n")
    else:
        color = wants_color() and not args.no_color
        signals = {name: secrets.scrub(signal) for name, signal in found.signals.items()}
        print(terminal_text(secrets.mask("\n".join([found.subject, *found.notes]))), end="\n\n")
        print("\n".join(signal_lines(signals, color=color)))
        if args.check:
            print(f"\nThe check fails: {failure}." if failure else "\nThe check passes.")
    return int(args.check and failure is not None)


def _of_log(args: argparse.Namespace, settings: Settings) -> _Findings:
    runs, damaged, problem, out_of_ten = last_runs(
        args.log,
        args.n or DEFAULT_WINDOW,
        lambda run: _is(run.get("task_type"), args.task_type) and _is(run.get("arm"), args.arm),
    )
    if out_of_ten and not settings.declared_range("score"):
        settings = msgspec.structs.replace(settings, score_range=(0, 10))
    notes = []
    if damaged:
        notes.append(f"Skipped {counted(damaged, 'damaged line')}. {problem}")
    if len(arms := sorted({run.arm for run in runs})) > 1:
        notes.append(f"These runs mix the arms {listed(arms)}. Pick one with --arm.")
    return _Findings(
        f"The last {counted(len(runs), 'run')}{_of_type(args)} in {quoted(args.log)}.",
        len(runs),
        _measured({"log": runs}, settings, in_log_order=True)["log"],
        damaged,
        tuple(notes),
    )


def _of_run(folder: RunFolder, args: argparse.Namespace, settings: Settings) -> _Findings:
    names = folder.run.arms
    arm = args.arm or (names[-1] if 0 < len(names) <= 2 else None)
    if arm not in names:
        raise InputError(f"Pick one of the arms of {args.log} with --arm: {listed(names, 60)}.")
    trials = [
        trial
        for trial in folder.journal.trials
        if not trial.confirmation and _is(trial.task_type, args.task_type)
    ]
    # The other arms set the scale of the scores, as they do in the run's report.
    arms = {name: [t for t in trials if t.arm == name][-(args.n or 0) :] for name in names}
    for own in arms.values():
        own.sort(key=lambda trial: trial.key)  # as in the report, whatever order they ended in
    holdout = max(settings.holdout, folder.settings.holdout)
    hidden = {
        trial.task
        for trial in trials
        if is_heldout(trial.task, cluster=trial.cluster, pinned=trial.heldout, holdout=holdout)
    }
    label = TaskNames(list({trial.task for trial in trials}), hidden).label
    signals = _measured(arms, settings, load=folder.journal.load, label=label)
    count = len(arms[arm])
    subject = f"{counted(count, 'trial')}{_of_type(args)} of {quoted(arm)} in {quoted(args.log)}."
    return _Findings(subject, count, signals[arm])


def _measured(
    arms: Mapping[str, Sequence[Trial]], settings: Settings, load: Loader = as_is, **how: Any
) -> dict[str, dict[str, Signal]]:
    """The four signals, and the user's own. Without any, the gate's code need not be loaded."""
    signals = measure_signals(arms, settings, load=load, **how)
    if settings.plugins or settings.signals.keys() - SIGNALS.keys():
        from pytest_convergence.gate.own_signals import add_own_signals
        from pytest_convergence.hooks import load_hooks

        add_own_signals(signals, arms, settings, load, load_hooks(settings.plugins, Path.cwd()))
    return signals


def _is(value: object, wanted: str | None) -> bool:
    return wanted is None or str(value).strip().casefold() == wanted.casefold()


def _of_type(args: argparse.Namespace) -> str:
    return f" of type {quoted(args.task_type)}" if args.task_type else ""


def _failure(found: _Findings, settings: Settings) -> str | None:
    """Why `--check` fails. What was not measured never counts as healthy."""
    signals = found.signals
    fired = [name for name, signal in signals.items() if signal.status == "warn"]
    unknown = [name for name, signal in signals.items() if signal.status == "unknown"]
    if fired:
        return f"{listed(fired)} fired"
    if len(unknown) == len(signals):
        return "no signal could be measured"
    # One is allowed, since the last line may be half written.
    if found.damaged > settings.most_lost(found.runs + found.damaged):
        return "too many lines are damaged, so these may not be the last runs. Mend the log"
    if required := [name for name in unknown if name in settings.signals]:
        return f"the settings name {listed(required)}, which could not be measured"
    return None
