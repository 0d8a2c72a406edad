"""How an exception ends a trial: missed, errored or void, and with which words."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pytest

from pytest_convergence.model.trials import Outcome
from pytest_convergence.plugin import private
from pytest_convergence.plugin.execute.faults import is_out_of_quota, is_transient
from pytest_convergence.plugin.execute.recorder import Judging
from pytest_convergence.plugin.execute.timeouts import TrialTimeout
from pytest_convergence.text import clip

_MAX_TEXT_CHARS = 100_000
_MAX_FRAMES = 8
_EXPLANATION = re.compile(r"^assert ", re.MULTILINE)
_MACHINERY = re.compile(
    r"[/\\](_pytest|pluggy|pytest_convergence|pytest_asyncio|asyncio)[/\\]|contextlib.py"
)

_statements: dict[tuple[object, int], str] = {}


class Ending(NamedTuple):
    outcome: Outcome
    message: str | None = None
    fault: BaseException | None = None  # a passing fault, after which the trial may be retried
    frames: str = ""  # where it errored, for the terminal
    is_transient: bool = False  # --resume runs it again
    is_skip: bool = False
    by_judge: bool = False
    stops_run: str | None = None  # why no further trial can succeed


_PASSED = Ending("passed")
_NO_QUOTA = "the provider says that the account is out of quota; add credit, then use --resume"


def ending_of(error: BaseException, when: str, config: pytest.Config, judge: Judging) -> Ending:
    endings = []
    for leaf in _leaves(error):
        ending = _ending(leaf, when, config)
        by_judge = judge.caused(leaf) or (isinstance(leaf, TrialTimeout) and judge.was_interrupted)
        if by_judge and ending.outcome != "missed" and not ending.is_skip:
            message = f"The judge failed: {ending.message}"
            ending = ending._replace(outcome="void", message=message, by_judge=True)
        endings.append(ending)
    return decisive(endings)


def decisive(endings: Sequence[Ending]) -> Ending:
    """An error outweighs the rest. A miss is never voided or retried for what came with it."""
    if not endings:
        return _PASSED
    first = min(endings, key=lambda each: ("errored", "missed", "void").index(each.outcome))
    return first._replace(stops_run=next((e.stops_run for e in endings if e.stops_run), None))


def _ending(error: BaseException, when: str, config: pytest.Config) -> Ending:
    unittest = sys.modules.get("unittest")
    if isinstance(error, pytest.skip.Exception) or (
        unittest and isinstance(error, unittest.SkipTest)
    ):
        return Ending("void", _text(error) or "skipped", is_skip=True)
    if isinstance(error, pytest.fail.Exception):
        if isinstance(error, TrialTimeout):
            return Ending("errored", _text(error), frames=_frames(error))
        if private.is_scope_mismatch(error):
            return Ending("errored", _scope_mismatch(_text(error)), frames=_frames(error))
        if when == "call" or isinstance(error, pytest.xfail.Exception):
            return Ending("missed", _text(error) or "failed")
    elif isinstance(error, AssertionError):
        message = _assertion_text(error)
        if when == "call":
            return Ending("missed", message)
        place = "`prefer`" if when == "prefer" else "a fixture"
        return Ending("errored", f"AssertionError in {place}: {message}", frames=_frames(error))
    message = f"{type(error).__name__}: {_text(error)}".removesuffix(": ")
    transient = config.hook.pytest_convergence_retry(error=error)
    if transient is None and is_out_of_quota(error):
        return Ending("void", message, is_transient=True, stops_run=_NO_QUOTA)
    if not (is_transient(error) if transient is None else transient):
        return Ending("errored", message, frames=_frames(error))
    if when == "teardown":
        return Ending("void", message)
    return Ending("void", message, error, is_transient=True)


def _scope_mismatch(text: str) -> str:
    """pytest's words, unless they name one of our fixtures by its inner name."""
    if not (ours := re.search(r"fixture _convergence_(\w+)", text)):
        return text
    return (
        f"A fixture that outlives the trial asked for `{ours[1]}`. Such a fixture can take only "
        "`arm` and `seed`, as arguments, and cannot be reached through `getfixturevalue`."
    )


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        for member in error.exceptions:  # type: ignore[attr-defined]
            yield from _leaves(member)
    else:
        yield error


def _text(error: BaseException) -> str:
    if isinstance(error, pytest.FixtureLookupError):
        return f"there is no fixture {error.argname!r}"
    try:
        return clip(str(error), _MAX_TEXT_CHARS)
    except Exception:
        return "(its text cannot be shown)"


def _assertion_text(error: AssertionError) -> str:
    """The author's message, else the statement. pytest's explanation would quote fixture values."""
    message = _EXPLANATION.split(_text(error), maxsplit=1)[0].strip()
    last = error.__traceback__
    if message or last is None:
        return message or "assertion failed"
    while last.tb_next:
        last = last.tb_next
    place = last.tb_frame.f_code, last.tb_lineno
    if place not in _statements:
        entry = pytest.ExceptionInfo.from_exception(error).traceback[-1]
        source = entry.getsource() and entry.statement
        _statements[place] = " ".join(str(source or "assertion failed").split())
    return _statements[place]


def _frames(error: BaseException) -> str:
    """The user's part of the traceback, without any values."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _MACHINERY.search(frame.f_code.co_filename)
    ]
    return "".join(traceback.StackSummary.extract(iter(frames[-_MAX_FRAMES:])).format())
