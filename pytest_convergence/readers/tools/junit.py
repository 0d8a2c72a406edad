"""JUnit XML. A test case is a task."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.files import check_size
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tools.results import Result, add, milliseconds
from pytest_convergence.text import clip, counted, quoted

MAX_DEPTH = 100
_MESSAGE_CHARS = 2_000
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
    **dict.fromkeys(("failure", "flakyFailure", "rerunFailure"), "missed"),
    **dict.fromkeys(("error", "flakyError", "rerunError"), "errored"),
    "skipped": "void",
}
# A case that is retried ends as its worst attempt: no retry turns a miss into a pass.
_BADNESS = {"passed": 0, "void": 1, "missed": 2, "errored": 3}

_Name = tuple[str, str]  # a case's short name, and its name with every suite around it


def read(source: Source) -> None:
    root = _parsed(source)
    cases, retried = [], 0
    for suite, path in _suites(root, ()):
        attempts: dict[_Name, list[Element]] = defaultdict(list)
        for case in suite.findall("testcase"):
            if case.get("classname") or case.get("name"):
                attempts[_name(case, path)].append(case)
            else:
                source.cut = "a test case has no name, as when pytest is interrupted"
        _check(source, suite, list(attempts.values()))
        # A suite that ran all its cases several times has seeds. Any other repeat is a retry.
        counts = list(map(len, attempts.values()))
        seeded = min(counts, default=0) > 1 and not 0 < _count(suite, "tests") < sum(counts)
        retried += 0 if seeded else len(counts) - counts.count(1)
        for name, elements in attempts.items():
            own = [_result(source, case, name[0]) for case in elements]
            worst = max(own, key=lambda result: _BADNESS[result.row["outcome"]])
            cases += [(name, result) for result in (own if seeded else [worst])]
    # A suite's name may change from run to run, so it is used only to tell namesakes apart.
    namesakes = Counter(short for short, _ in {name for name, _ in cases})
    for (short, full), result in cases:
        result.row["task"] = short.strip(":") if namesakes[short] == 1 else full
    add(source, [result for _, result in cases])
    if retried:
        count = counted(retried, "case")
        source.notes.append(f"Recorded more than once, and taken at the worst result: {count}.")
    if source.trials and any(suite.get("name") == "pytest" for suite in root.iter("testsuite")):
        source.ends_at_failure = source.trials[-1].outcome in ("missed", "errored")


def _parsed(source: Source) -> Element:
    check_size(source.path)
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if not depth and tag not in ("testsuites", "testsuite"):
            _refuse(source, "its root is not <testsuites> or <testsuite>")
        if depth > MAX_DEPTH:
            _refuse(source, f"it is nested over {MAX_DEPTH} levels deep")
        depth += 1
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    parser.EntityDeclHandler = lambda *_: _refuse(source, "it declares entities")
    try:
        # In one piece: fed in several, older parsers take quadratic time over a long attribute.
        parser.Parse(source.path.read_bytes(), True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(
            f"{source.path} is not valid XML ({error}). Was the run that wrote it cut short?"
        ) from None
    return builder.close()


def _suites(element: Element, path: tuple[str, ...]) -> Iterator[tuple[Element, tuple[str, ...]]]:
    """Whatever may hold cases, with the names of the suites around them."""
    path = (*path, element.get("name", "")) if element.tag == "testsuite" else path
    for child in element:
        if child.tag != "testcase" or child.find("testcase") is not None:
            yield from _suites(child, path)
    yield element, path


def _name(case: Element, path: tuple[str, ...]) -> _Name:
    group, name = case.get("classname", ""), case.get("name", "")
    parts = dict.fromkeys([case.get("file"), *path, group])
    return f"{group or ''.join(path[-1:])}::{name}", "::".join(filter(None, [*parts, name]))


def _endings(case: Element) -> list[tuple[str, str | None]]:
    """Each outcome other than a pass that it records, and why. Jest says why only as text."""
    endings = [
        (_ENDINGS[e.tag], e.get("message") or (e.text or "").strip() or e.get("type"))
        for e in case
        if e.tag in _ENDINGS
    ]
    if (status := case.get("status", "")) in _STATUSES:
        endings.append((_STATUSES[status], f"Its status is {status}."))
    return endings


def _result(source: Source, case: Element, name: str) -> Result:
    if name.startswith("convergence::verified["):
        _refuse(source, "it is of a run of evals, whose misses it hides. Give the results folder")
    outcome, why = max([("passed", None), *_endings(case)], key=lambda end: _BADNESS[end[0]])
    if outcome in ("missed", "errored") and (why == "collection failure" or _STAND_IN.search(name)):
        source.cut = f"tests could not be started: {quoted(name.strip(':'))}"
    row: dict[str, Any] = {"outcome": outcome, "message": why and clip(why, _MESSAGE_CHARS)}
    with suppress(KeyError, ValueError):
        row["latency_ms"] = milliseconds(float(case.attrib["time"]))
    return Result(f"test case {quoted(name)}", row, case.attrib)


def _check(source: Source, suite: Element, attempts: list[list[Element]]) -> None:
    """A suite's `tests` is no use here: subtests add to that, and retries may not."""
    if suite.tag != "testcase" and any(child.tag in ("error", "failure") for child in suite):
        source.cut = "a whole test suite ended in an error"
    if suite.tag != "testsuite":
        return
    stated = _count(suite, "failures") + _count(suite, "errors")
    if stated > sum(end != "void" for case in suite.iter("testcase") for end, _ in _endings(case)):
        source.cut = "a test suite counts failures that none of its cases shows"
    # A case that was retried may count once, or not at all.
    once = sum(len(each) == 1 and each[0].find("failure") is not None for each in attempts)
    if "failures" in suite.attrib and stated < once:
        source.check_figure("a suite's failures", stated, once)


def _count(suite: Element, name: str) -> int:
    text = suite.get(name, "").strip()
    return int(text) if text.isdecimal() else 0


def _refuse(source: Source, reason: str) -> NoReturn:
    raise InputError(f"{source.path} is not read as JUnit XML, because {reason}.")
