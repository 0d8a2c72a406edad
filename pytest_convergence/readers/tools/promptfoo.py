"""Results of promptfoo, versions 1 to 3. An arm is a provider and a prompt together."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, field

from pytest_convergence.readers.parsing.files import Located, at_path
from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools import results

NAME = "results of promptfoo"
SIGNS = ["version stats results.*.prompt"]
SIGNS_OF_A_RESULT = ["success prompt promptIdx"]
_ERROR = 2  # of `failureReason`; `error` alone does not tell, since a failed assertion sets it too
_FIT_TO_TYPE = re.compile(r"[^,{}\n]{1,60}")
# Older versions do not mark a grader's failure, and only give its provider's error as the reason.
_GRADERS_ERROR = re.compile(r"API (call )?error\b|Could not extract JSON from llm-rubric")
_LABELS = ("description", "metric")  # of an assertion; they do not change what passes
_JUDGING = ("provider", "rubricPrompt")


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
    threshold: float | None = None
    options: dict[str, Any] | None = None


class _Grading(Struct, rename="camel"):
    passed: bool = field(default=True, name="pass")
    reason: Any = None
    metadata: dict[str, Any] | None = None
    component_results: list[_Grading | None] | None = None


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
    grading_result: _Grading | None = None
    failure_reason: int | None = None
    error: Any = None
    score: float | None = None
    named_scores: dict[str, Any] | None = None
    latency_ms: float | None = None
    cost: float | None = None

    @property
    def column(self) -> tuple[int, str, str]:
        return self.prompt_idx or 0, self.provider.label or self.provider.id, self.prompt.name


class _Stats(Struct):
    successes: int | None = None
    failures: int = 0
    errors: int = 0


def read(source: Source, summary: dict[str, Any]) -> None:
    stats = source.typed(summary["stats"], _Stats)
    records = source.typed(summary["results"], list[dict[str, Any]])
    stated = (stats.successes or 0) + stats.failures + stats.errors
    source.check_count(stated, len(records), "result")
    passed = sum(bool(record.get("success")) for record in records)
    source.check_figure("`successes`", stats.successes, passed)
    # Versions 1 and 2 give the order of the columns only in their table.
    head = source.typed(at_path(summary, "table.head.prompts") or [], list[_Prompt | str])
    read_results(source, ((f"result {n}", each) for n, each in enumerate(records, 1)), head)


def read_results(
    source: Source, records: Iterable[Located], head: Sequence[_Prompt | str] = ()
) -> None:
    source.format = NAME
    found = [(source.typed(record, _Result, place), place, record) for place, record in records]
    # Results are saved as they finish. The control is the first column of the configuration.
    order = [("", p) if isinstance(p, str) else (p.provider or "", p.name) for p in head]
    rank = {column: index for index, column in enumerate(order)}
    found.sort(key=lambda r: (rank.get(r[0].column[1:], 0), r[0].column[0], r[0].test_idx))
    arms = _arm_names([result.column for result, _, _ in found], source.arm)
    trials = [
        results.Result(place, {"arm": arms[result.column], **_row(result)}, record)
        for result, place, record in found
    ]
    results.add(source, trials)
    source.scoring = "beside"
    if all(r.grading_result and r.grading_result.reason == "No assertions" for r, _, _ in found):
        source.notes.append("No test has an assertion, so every answer passes.")


def _row(result: _Result) -> dict[str, Any]:
    response, test = result.response or _Response(), result.test_case
    if result.failure_reason is None:
        errored = not result.grading_result and (response.error or response.output is None)
    else:
        errored = result.failure_reason == _ERROR
    parts = [test.options or {}, *(test.assertions or ())]
    judges = [[_provider_id(part.get(key)) for key in _JUDGING] for part in parts]
    row = {
        **_case(result).row(filter(any, judges)),
        "metrics": results.own_metrics(result.named_scores or {}),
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
    checks = list(_checks(result.grading_result))
    if broken := list(filter(_grader_failed, checks)):
        row |= {"score": None, "metrics": None}
        # Another assertion's failure settles it, unless a threshold weighs them all together.
        others = any(not check.passed and not _grader_failed(check) for check in checks)
        if not result.success and not (others and test.threshold is None):
            row |= results.judge_failure(broken[0].reason)
    return row


def _checks(grading: _Grading | None) -> Iterator[_Grading]:
    """The results of single assertions, out of any sets that hold them."""
    if grading and not grading.component_results:
        yield grading
    for part in (grading and grading.component_results) or ():
        yield from _checks(part)


def _grader_failed(check: _Grading) -> bool:
    marked = (check.metadata or {}).get("graderError")
    return bool(marked or (not check.passed and _GRADERS_ERROR.match(str(check.reason))))


def _provider_id(value: Any) -> Any:
    """A provider that was loaded is saved with its state, which differs from run to run."""
    return value.get("id") or value.get("modelName") if isinstance(value, dict) else value


def _case(result: _Result) -> results.Case:
    test = result.test_case
    variables = ", ".join(
        f"{name}={results.as_input(value)}"
        for name, value in sorted((test.vars or result.vars or {}).items())
        if not name.startswith("_") and name != "sessionId"  # these are set anew by each run
    )
    checks = [
        {key: value for key, value in each.items() if key not in _LABELS + _JUDGING}
        for each in test.assertions or ()
    ]
    rest = digest([sorted(map(digest, checks)), test.threshold])
    return results.Case(str(test.description or ""), variables, rest)


def _arm_names(found: Iterable[tuple[int, str, str]], unnamed: str) -> dict[Any, str]:
    """As much of the provider and the prompt as tells the columns apart, short enough to type."""
    columns = list(dict.fromkeys(found))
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
    return names | {
        column: f"{names[column]}#{column[0] + 1}" for column in results.ambiguous(names)
    }
