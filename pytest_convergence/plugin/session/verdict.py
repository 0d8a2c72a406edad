"""The end of a run of pytest: its gates as tests, its summary and its exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import pytest

from pytest_convergence.model.result import Finding, Gate
from pytest_convergence.plugin import private, reports
from pytest_convergence.report.escape import terminal_line, terminal_text
from pytest_convergence.store.folder import RunFolder, writing_to
from pytest_convergence.text import counted, listed, one_line, quoted

_ENDED_EARLY = (
    "\nconvergence: os._exit ended pytest before the verdict. With --jobs 2, an eval that calls it "
    "costs only one trial."
)


def give_verdict(folder: RunFolder, session: pytest.Session, *, color: bool) -> list[str]:
    """Gate the run, log each gate as a test, and return the summary."""
    config, out = session.config, folder.path.parent.parent
    here = config.invocation_params.dir
    shown = out.relative_to(here) if out.is_relative_to(here) else out
    if folder.run.shard:
        with writing_to(out):
            folder.show_as_newest()
        gate = _shard_gate(folder, *folder.run.shard)
        _log_gates(session, [gate], shadow=folder.settings.shadow)
        return [terminal_line(f"{gate.reason} It is saved in {quoted(shown)}.")]

    from pytest_convergence.conclude import conclude
    from pytest_convergence.github.actions import announce
    from pytest_convergence.report.terminal import summary_lines

    result = conclude(folder, root=config.rootpath, hooks=config.hook)
    _log_gates(session, result.gates, shadow=folder.settings.shadow)
    return [*summary_lines(result, color=color, reports=shown), *announce(result, out)]


def guard_exit_code(config: pytest.Config, earned: Callable[[], int | None]) -> None:
    """Code that ends or replaces pytest's own process must not turn the run green.

    `earned` gives the run's exit code once it has a verdict. Forked processes are left alone.
    """
    patch, pid, leave = pytest.MonkeyPatch(), os.getpid(), os._exit

    def exiting(status: int) -> NoReturn:
        if os.getpid() != pid or status % 256:
            leave(status)
        if (code := earned()) is not None:
            leave(code)
        with suppress(Exception):
            if capture := config.pluginmanager.get_plugin("capturemanager"):
                capture.suspend_global_capture()
            print(_ENDED_EARLY, file=sys.stderr, flush=True)
        leave(pytest.ExitCode.INTERRUPTED)

    def executing(execute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if os.getpid() == pid:
            raise RuntimeError("os.exec would replace pytest itself. Use subprocess.run.")
        return execute(*args, **kwargs)

    patch.setattr(os, "_exit", exiting)
    for name in ("execv", "execve"):  # which the other forms call
        patch.setattr(os, name, partial(executing, getattr(os, name)))
    config.add_cleanup(patch.undo)


def _log_gates(session: pytest.Session, gates: Sequence[Gate], *, shadow: bool) -> None:
    session.testscollected += len(gates)
    for gate in gates:
        blocks = not gate.passed and gate.blocking and not shadow
        nodeid = reports.GATE_PREFIX + terminal_text(one_line(gate.name))
        setup, call, teardown = reports.made_up(nodeid)
        call.user_properties.append(("reason", gate.reason))
        if blocks:  # the run's summary gives the reason, so pytest only names the gate
            private.fail_quietly(call, terminal_text(gate.reason))
        elif not gate.passed:
            why = "in shadow" if shadow else "but another candidate was promoted"
            reports.set_status(call, reports.WAIVED, f"failed, {why}. {gate.reason}")
        reports.log_test(session.config.hook, [setup, call, teardown])


def _shard_gate(folder: RunFolder, index: int, count: int) -> Gate:
    """A shard is too small to judge, but it can be seen to be broken."""
    run, ran = folder.run, [trial for trial in folder.journal.trials if not trial.reused]
    gate = partial(Gate, name=f"shard[{index}/{count}]", kind="verified")
    if run.cut:
        reason = f"The shard is not whole, because {run.cut}. Continue it with --resume."
        return gate(passed=False, reason=reason)
    if len(ran) > 1 and all(trial.outcome in ("errored", "void") for trial in ran):
        holdout = folder.settings.holdout
        shown = {task.name for task in folder.tasks if not task.is_hidden(holdout)}
        cause = next((f" One said {quoted(t.message)}." for t in ran if t.task in shown), "")
        reason = f"All {len(ran):,} trials errored or were void.{cause} Fix the cause."
        return gate(passed=False, reason=reason)
    if run.failures:
        reason = f"{listed([each.name for each in run.failures])} failed outside the trials."
        return gate(kind="failures", passed=False, reason=reason)
    reason = (
        f"Shard {index} of {count} ran {counted(len(ran), 'trial')}, and gives no verdict: gate "
        "all the shards with `convergence merge`."
    )
    return gate(passed=True, reason=reason, findings=(Finding(kind="shard", fails=False),))
