"""Trials and gates as pytest's reports, which carry them to the terminal, JUnit and the gate."""

from __future__ import annotations

from collections import UserString
from collections.abc import Iterable, Sequence
from typing import Any, Literal
from warnings import WarningMessage

import msgspec
import pytest

from pytest_convergence.model.result import Gate
from pytest_convergence.model.trials import Outcome, Trial
from pytest_convergence.plugin import private
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.text import clip, one_line

GATE_PREFIX = "convergence::"
WAIVED, HELD_OUT = "waived", "heldout"

# Attributes of a report. Only text goes in them, so that any channel can carry them.
_STATUS, _PAYLOAD = "convergence_status", "convergence_trial"
_MAX_REASON_CHARS = 300
_MARKS = {
    "missed": ("m", "MISSED", "yellow"),
    "errored": ("e", "ERRORED", "red"),
    "void": ("v", "VOID", "cyan"),
    HELD_OUT: ("h", "HELD OUT", "blue"),
    WAIVED: ("w", "WAIVED", "yellow"),
}

Location = tuple[str, int | None, str]


class Ended(msgspec.Struct, array_like=True):
    trial: Trial
    frames: str = ""  # where it errored: shown, and never stored


class _Reason(UserString):
    """Text for JUnit and other readers, but not a `str`, which the short summary would repeat."""


def set_status(report: pytest.TestReport, status: Outcome | str, reason: str = "") -> None:
    """To pytest, whatever neither passed nor fails the run is skipped. `status_of` tells which."""
    vars(report).pop("wasxfail", None)
    if status == "passed":
        vars(report).pop(_STATUS, None)
        report.outcome, report.longrepr = "passed", None
        return
    path, line, _ = report.location
    report.outcome = "skipped"
    report.longrepr = (path, (line or 0) + 1, terminal_text(f"{status}: {reason}".rstrip(": ")))
    setattr(report, _STATUS, status)


def status_of(report: object) -> tuple[str, str, tuple[str, dict[str, bool]] | str] | None:
    status = getattr(report, _STATUS, None)
    if status is None:
        return None
    if hasattr(report, "context"):  # a subtest, which counts through its trial
        return "", "", ""
    letter, word, color = _MARKS[status]
    return status, letter, (word, {color: True})


def carry(report: pytest.TestReport, ended: Ended, *, hidden: bool) -> None:
    """Put a trial on a report. To show how a `hidden` one ended would be an uncounted look."""
    trial = ended.trial
    if hidden:
        set_status(report, HELD_OUT)
    else:
        set_status(report, trial.outcome, one_line(clip(trial.message or "", _MAX_REASON_CHARS)))
    setattr(report, _PAYLOAD, msgspec.json.encode(ended).decode())


def unload(report: pytest.TestReport) -> Ended | None:
    """Take the trial off its report, which pytest keeps to the end of the run."""
    payload = vars(report).pop(_PAYLOAD, None)
    return None if payload is None else msgspec.json.decode(payload, type=Ended)


def new_report(
    nodeid: str,
    when: Literal["setup", "call", "teardown"],
    failure: str | None = None,
    location: Location | None = None,
) -> pytest.TestReport:
    path, _, name = nodeid.partition("::")
    outcome: Any = "passed" if failure is None else "failed"
    longrepr = failure and terminal_text(failure)
    return pytest.TestReport(nodeid, location or (path, None, name), {}, outcome, longrepr, when)


def made_up(nodeid: str, location: Location | None = None) -> list[pytest.TestReport]:
    """The reports of a test whose own will never come."""
    return [new_report(nodeid, when, None, location) for when in ("setup", "call", "teardown")]


def log_made_up(config: pytest.Config, call: pytest.TestReport) -> None:
    """Log a test that no item ran."""
    config.hook.pytest_runtest_logstart(nodeid=call.nodeid, location=call.location)
    setup, _, teardown = made_up(call.nodeid)
    log_all(config.hook, [setup, call, teardown])


def log_all(hook: Any, reports: Sequence[pytest.TestReport]) -> None:
    for report in reports:
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=reports[0].nodeid, location=reports[0].location)


def log_gates(config: pytest.Config, gates: Iterable[Gate], *, shadow: bool) -> None:
    for gate in gates:
        blocks = not gate.passed and gate.blocking and not shadow
        nodeid = GATE_PREFIX + terminal_text(one_line(gate.name))
        report = new_report(nodeid, "call", gate.reason if blocks else None)
        report.user_properties.append(("reason", gate.reason))
        if blocks:  # the run's summary gives the reason, so pytest only names the gate
            vars(report)["longrepr"] = _Reason(report.longrepr)
            private.leave_out_of_failures(report)
        elif not gate.passed:
            why = "in shadow" if shadow else "but another candidate was promoted"
            set_status(report, WAIVED, f"failed, {why}. {gate.reason}")
        log_made_up(config, report)


def log_warning(item: pytest.Item, warning: WarningMessage) -> None:
    details = {"when": "runtest", "nodeid": item.nodeid, "location": None}
    item.ihook.pytest_warning_recorded.call_historic(kwargs={"warning_message": warning, **details})
