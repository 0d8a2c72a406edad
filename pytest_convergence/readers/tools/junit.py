"""JUnit XML. A test case is a task."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.files import Located, check_size, where
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tools.naming import numbered
from pytest_convergence.text import counted, quoted

MAX_DEPTH = 100
_MESSAGE_CHARS = 2_000
_GATE = re.compile(r"verified\[")
# What Go, Jest, Surefire and Gradle record in the place of tests that could not be started.
_STAND_IN = re.compile(
    r"::(\[(build|setup) failed]|TestMain|initializationError|)$|^Test suite failed to run::"
)
_STATUSES = {
    **dict.fromkeys(("notrun", "disabled", "skipped"), "void"),
    **dict.fromkeys(("fail", "failed"), "missed"),
}
# Surefire keeps the failed attempts of a test that passed in the end as `flaky...` elements.
_ENDINGS = {
    "failure": "missed",
    "flakyFailure": "missed",
    "rerunFailure": "missed",
    "error": "errored",
    "flakyError": "errored",
    "rerunError": "errored",
    "skipped": "void",
}
# A case that is retried ends as its worst attempt: no retry turns a miss into a pass.
_BEST_FIRST = ("passed", "void", "missed", "errored")


_Name = tuple[str, str]  # a case's short name, and its name with every suite around it


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    failures_before: int
    cases: dict[_Name, list[Located]] = field(default_factory=lambda: defaultdict(list))
    failed: set[int] = field(default_factory=set)  # its own cases that have a <failure>


class _Cases:
    """Collects the test cases as the parser meets them, and keeps none of their output."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.rows: dict[_Name, list[Located]] = defaultdict(list)
        self.retried = 0
        self._open: list[_Element] = []
        self._failures = 0
        self._name = ""
        self._row: dict[str, Any] = {}
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.EntityDeclHandler = lambda *_: self._refuse("it declares entities")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag not in ("testsuites", "testsuite"):
            self._refuse("its root is not <testsuites> or <testsuite>")
        if len(self._open) > MAX_DEPTH:
            self._refuse(f"it is nested over {MAX_DEPTH} levels deep")
        if tag == "testcase":
            self._begin_case(attributes)
        elif tag in _ENDINGS and self._open[-1].tag == "testcase":
            self._end_as(_ENDINGS[tag], attributes.get("message"))
            if tag == "failure":
                self._open[-2].failed.add(id(self._row))
        elif tag in ("error", "failure"):
            self.source.cut = "a whole test suite ended in an error"
        self._open.append(_Element(tag, attributes, self._failures))

    def _end(self, tag: str) -> None:
        element = self._open.pop()
        attributes = element.attributes
        if self.parser.CharacterDataHandler:
            self.parser.CharacterDataHandler = None
            self._row["message"] = self._row["message"].strip() or attributes.get("type")
        if tag == "testcase" and (outcome := _STATUSES.get(attributes.get("status", ""))):
            self._end_as(outcome, f"Its status is {attributes['status']}.")
        if tag == "testsuite":
            self._check_suite(element)
        self._take_cases(element)

    def _check_suite(self, suite: _Element) -> None:
        """Its `tests` is no use here: subtests add to that, and retries may not."""
        stated = _count(suite, "failures") + _count(suite, "errors")
        if stated > self._failures - suite.failures_before:
            self.source.cut = "a test suite counts failures that none of its cases shows"
        # A case that was retried may count once, or not at all.
        once = sum(len(r) == 1 and id(r[0][1]) in suite.failed for r in suite.cases.values())
        if "failures" in suite.attributes and stated < once:
            self.source.check_figure("a suite's failures", stated, once)

    def _take_cases(self, suite: _Element) -> None:
        """A suite that ran all its cases several times has seeds. Any other repeat is a retry."""
        counts = list(map(len, suite.cases.values()))
        repeated = min(counts, default=0) > 1 and not 0 < _count(suite, "tests") < sum(counts)
        for name, records in suite.cases.items():
            self.retried += len(records) > 1 and not repeated
            self.rows[name] += records if repeated else [max(records, key=_badness)]

    def _begin_case(self, attributes: dict[str, str]) -> None:
        group, name = attributes.get("classname", ""), attributes.get("name", "")
        if group == "convergence" and _GATE.match(name):
            self._refuse("it is of a run of evals, whose misses it hides. Give the results folder")
        if not group and not name:
            self.source.cut = "a test case has no name, as when pytest is interrupted"
        suites = [e.attributes.get("name", "") for e in self._open if e.tag == "testsuite"]
        self._name = f"{group or ''.join(suites[-1:])}::{name}"
        parts = dict.fromkeys([attributes.get("file"), *suites, group])
        key = self._name.strip(":"), "::".join(filter(None, [*parts, name]))
        self._row = {"arm": self.source.arm, "outcome": "passed"}
        with suppress(KeyError, ValueError):
            self._row["latency_ms"] = 1000 * max(0, float(attributes["time"]))
        if group or name:
            self._open[-1].cases[key].append((self.parser.CurrentLineNumber, self._row))

    def _end_as(self, outcome: str, message: str | None) -> None:
        if outcome != "void":
            self._failures += 1
            if message == "collection failure" or _STAND_IN.search(self._name):
                self.source.cut = f"tests could not be started: {quoted(self._name.strip(':'))}"
        if _BEST_FIRST.index(outcome) > _BEST_FIRST.index(self._row["outcome"]):
            self._row |= {"outcome": outcome, "message": message or ""}
            # Jest gives the message only as the element's text.
            self.parser.CharacterDataHandler = None if message else self._add_to_message

    def _add_to_message(self, text: str) -> None:
        if len(self._row["message"]) < _MESSAGE_CHARS:
            self._row["message"] += text

    def _refuse(self, reason: str) -> None:
        place = where(self.source.path, self.parser.CurrentLineNumber)
        raise InputError(f"{place}: this is not read as JUnit XML, because {reason}.")


def read(source: Source) -> None:
    check_size(source.path)
    cases = _Cases(source)
    try:
        # In one piece: fed in several, older parsers take quadratic time over a long attribute.
        cases.parser.Parse(source.path.read_bytes(), True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(
            f"{source.path} is not valid XML ({error}). Was the run that wrote it cut short?"
        ) from None
    # A suite's name may change from run to run, so it is used only to tell namesakes apart.
    namesakes = Counter(short for short, _ in cases.rows)
    source.add(
        numbered(
            (line, row | {"task": short if namesakes[short] == 1 else full})
            for (short, full), records in cases.rows.items()
            for line, row in records
        )
    )
    if cases.retried:
        count = counted(cases.retried, "case")
        source.notes.append(f"Recorded more than once, and taken at the worst result: {count}.")


def _count(suite: _Element, name: str) -> int:
    text = suite.attributes.get(name, "").strip()
    return int(text) if text.isdecimal() else 0


def _badness(record: Located) -> int:
    return _BEST_FIRST.index(record[1]["outcome"])
