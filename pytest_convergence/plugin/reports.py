"""Trials and gates as pytest's reports, which carry them to the terminal, JUnit and the gate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final
from warnings import WarningMessage

import msgspec
import pytest

from pytest_convergence.model.trials import Outcome, Trial
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.text import clip, one_line

GATE_PREFIX = "convergence::"
WAIVED, HELD_OUT = "waived", "heldout"

# Attributes of a report. Only text goes in them, so that any channel can carry them.
_STATUS, _PAYLOAD = "convergence_status", "convergence_trial"
_MAX_REASON_CHARS = 300
_PHASES: Final = "setup", "call", "teardown"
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


def made_up(nodeid: str, location: Location | None = None) -> list[pytest.TestReport]:
    """Reports of a setup, a call and a teardown that passed, for a test whose own never come."""
    path, _, name = nodeid.partition("::")
    where = location or (path, None, name)
    return [pytest.TestReport(nodeid, where, {}, "passed", None, when) for when in _PHASES]


def log_test(hook: Any, reports: Sequence[pytest.TestReport], *, started: bool = False) -> None:
    """Log a test from its start, unless that is logged already, to its finish."""
    test = {"nodeid": reports[-1].nodeid, "location": reports[-1].location}
    if not started:
        hook.pytest_runtest_logstart(**test)
    for report in reports:
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(**test)


def log_failed_teardown(item: pytest.Item, text: str) -> None:
    report = made_up(item.nodeid, item.location)[-1]
    report.outcome, report.longrepr = "failed", terminal_text(text)
    item.config.hook.pytest_runtest_logreport(report=report)


def log_warning(config: pytest.Config, nodeid: str, warning: WarningMessage) -> None:
    details = {"warning_message": warning, "when": "runtest", "nodeid": nodeid, "location": None}
    config.hook.pytest_warning_recorded.call_historic(kwargs=details)
