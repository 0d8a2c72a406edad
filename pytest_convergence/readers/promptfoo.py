"""Results of promptfoo, versions 1 to 3. An arm is a provider and a prompt together."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field

from pytest_convergence.model.rows import FIELDS
from pytest_convergence.model.trials import BUILT_IN_FLAGS
from pytest_convergence.readers.files import Located, Place, where
from pytest_convergence.readers.source import Source, digest, shaped
from pytest_convergence.text import clip, counted, one_line

K = TypeVar("K", bound=Hashable)

_WHAT = "results of promptfoo"
_ERROR = 2  # of `failureReason`; `error` alone does not tell, since a failed assertion sets it too
_FIT_TO_TYPE = re.compile(r"[^,{}\n]{1,60}")
_LONGEST_NAME = 100


class _Provider(Struct):
    id: str = ""
    label: str | None = None


class _Prompt(Struct):
    raw: Any = ""
    label: str | None = None
    display: str | None = None  # the label, in version 1
    provider: str | None = None  # only in a table's head

    @property
    def name(self) -> str:
        return self.label or self.display or str(self.raw)


class _Test(Struct):
    description: Any = None
    vars: dict[str, Any] | None = None
    assertions: list[dict[str, Any]] | None = field(default=None, name="assert")


class _Response(Struct, rename="camel"):
    output: Any = None
    error: Any = None
    cached: bool | None = None
    token_usage: dict[str, Any] | None = None


class _Result(Struct, rename="camel"):
    success: bool
    prompt: _Prompt
    provider: _Provider = field(default_factory=_Provider)
    prompt_idx: int | None = None
    test_idx: int = 0  # differs between repeats of one test, so it only orders them
    test_case: _Test = field(default_factory=_Test)
    vars: dict[str, Any] | None = None
    response: _Response | None = None
    grading_result: dict[str, Any] | None = None
    failure_reason: int | None = None
    error: Any = None
    score: float | None = None
    named_scores: dict[str, Any] | None = None
    latency_ms: float | None = None
    cost: float | None = None

    @property
    def column(self) -> tuple[int, str, str]:
        return self.prompt_idx or 0, self.provider.label or self.provider.id, self.prompt.name


class _Head(Struct):
    prompts: list[_Prompt | str] = []


class _Table(Struct):
    head: _Head = field(default_factory=_Head)


class _Stats(Struct):
    successes: int = 0
    failures: int = 0
    errors: int = 0


class _Summary(Struct):
    results: list[dict[str, Any]]
    stats: _Stats = field(default_factory=_Stats)
    table: _Table = field(default_factory=_Table)  # before version 3


def summary_in(value: dict[str, Any]) -> dict[str, Any] | None:
    """The results with their totals, which a file holds at its top or one level down."""
    for summary in (value, value.get("results")):
        if isinstance(summary, dict) and {"results", "stats", "version"} <= summary.keys():
            return summary
    return None


def is_result(value: dict[str, Any]) -> bool:
    return {"success", "prompt", "promptIdx"} <= value.keys()


def read_summary(source: Source, value: dict[str, Any]) -> None:
    summary = shaped(value, _Summary, source.path, _WHAT)
    total = summary.stats.successes + summary.stats.failures + summary.stats.errors
    if len(summary.results) < total:
        source.cut = f"the file holds {len(summary.results):,} of {counted(total, 'result')}"
    records = ((f"result {number}", each) for number, each in enumerate(summary.results, 1))
    read(source, records, summary.table.head.prompts)


def read(source: Source, records: Iterable[Located], head: Sequence[_Prompt | str] = ()) -> None:
    results: list[tuple[Place, _Result]] = [
        (place, shaped(record, _Result, where(source.path, place), _WHAT))
        for place, record in records
    ]
    # Results are saved as they finish. The control is the first column of the configuration.
    order = [("", p) if isinstance(p, str) else (p.provider or "", p.name) for p in head]
    rank = {column: index for index, column in enumerate(order)}
    results.sort(key=lambda r: (rank.get(r[1].column[1:], 0), r[1].column[0], r[1].test_idx))

    arms = _arm_names([result.column for _, result in results], source.arm)
    tests = [_test_of(result) for _, result in results]
    tasks = _task_names(tests)
    repeats: Counter[tuple[str, str]] = Counter()
    for (place, result), test in zip(results, tests, strict=True):
        task, arm = tasks[test], arms[result.column]
        repeats[task, arm] += 1
        key = {"task": task, "arm": arm, "seed": repeats[task, arm], "fingerprint": test[2]}
        source.add(place, _row(result) | key)
    source.scoring = "beside"
    if all((r.grading_result or {}).get("reason") == "No assertions" for _, r in results):
        source.notes.append("No test has an assertion, so every answer passes.")


def _row(result: _Result) -> dict[str, Any]:
    response = result.response or _Response()
    if result.failure_reason is None:
        errored = not result.grading_result and (response.error or response.output is None)
    else:
        errored = result.failure_reason == _ERROR
    return {
        # A named score is better when higher, whatever our own field of that name means.
        "metrics": {
            name: value
            for name, value in (result.named_scores or {}).items()
            if name not in FIELDS and name not in BUILT_IN_FLAGS
        },
        "outcome": "passed" if result.success else "errored" if errored else "missed",
        "message": str(result.error or response.error or "") if not result.success else None,
        "output": response.output,
        "score": result.score,
        "model": result.provider.id,
        # A price that is not known is saved as 0, and a cached answer's time is the cache's.
        "cost_usd": result.cost or None,
        "latency_ms": None if response.cached else result.latency_ms,
        "tokens": (response.token_usage or {}).get("total") or None,
    }


def _test_of(result: _Result) -> tuple[str, str, str | None]:
    """A test's description, its variables, and a digest of its assertions."""
    test = result.test_case
    variables = ", ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value, sort_keys=True)}"
        for name, value in sorted((test.vars or result.vars or {}).items())
        if not name.startswith("_") and name != "sessionId"  # these are set anew by each run
    )
    checks = [(each.get("type"), each.get("value")) for each in test.assertions or ()]
    return str(test.description or ""), variables, digest(checks) if checks else None


def _task_names(tests: Iterable[tuple[str, str, str | None]]) -> dict[Any, str]:
    """Names that are the same in another file with these tests, in whatever order."""
    names = {test: test[0] or test[1] or "test" for test in tests}
    shared = _shared(names)
    names |= {test: f"{test[0]}: {test[1]}" for test in shared if test[0] and test[1]}
    for test, name in names.items():
        if len(name) > _LONGEST_NAME or one_line(name) != name:
            names[test] = f"{clip(one_line(name[:400]), _LONGEST_NAME)} #{digest(name)[:8]}"
    return names | {test: f"{names[test]} #{digest(test)[:8]}" for test in _shared(names)}


def _arm_names(results: Iterable[tuple[int, str, str]], unnamed: str) -> dict[Any, str]:
    """As much of the provider and the prompt as tells the columns apart, short enough to type."""
    columns = list(dict.fromkeys(results))
    prompts = {
        label: label if _FIT_TO_TYPE.fullmatch(label) else f"prompt-{number}"
        for number, label in enumerate(dict.fromkeys(column[2] for column in columns), 1)
    }
    one_provider = len({column[1] for column in columns}) == 1
    names = {}
    for column in columns:
        provider, prompt = column[1] or unnamed, prompts[column[2]]
        both = f"{provider}/{prompt}"
        names[column] = provider if len(prompts) == 1 else prompt if one_provider else both
    return names | {column: f"{names[column]}#{column[0] + 1}" for column in _shared(names)}


def _shared(names: Mapping[K, str]) -> list[K]:
    counts = Counter(names.values())
    return [key for key, name in names.items() if counts[name] > 1]
