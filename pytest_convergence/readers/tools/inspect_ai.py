"""Logs of Inspect, as JSON or as an .eval archive. A sample is a task, and an epoch is a seed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any

from msgspec import Struct, field

from pytest_convergence.errors import InputError
from pytest_convergence.readers.parsing.files import at_path
from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools import results
from pytest_convergence.readers.tools.epochs import apply_reducers, by_task, reducer
from pytest_convergence.readers.tools.results import Result
from pytest_convergence.text import quoted

NAME = "an Inspect log"
SIGNS = ["eval.model status", "eval.model samples"]
_CURE = "Run `inspect score` with a scorer that gives numbers, booleans or the grades C, P and I."
_HEADERS = ("header.json", "_journal/start.json")  # only a finished log has the first
_SAMPLE = re.compile(r"samples/.*_epoch_\d+(/sample)?\.json", re.DOTALL)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_NO_GRADE = "Grade not found in model output"  # older versions score this as incorrect
_BULKY = ("events", "messages", "attachments", "store", "output", "timelines")


class _Spec(Struct):
    task: str = ""
    model: str = ""
    config: dict[str, Any] | None = None
    model_roles: dict[str, Any] | None = None


class _Metric(Struct):
    value: float | None = None


class _Figures(Struct):
    name: str = ""
    scorer: str = ""
    reducer: str | None = None
    params: dict[str, Any] | None = None
    metrics: dict[str, _Metric] = {}


class _Totals(Struct):
    total_samples: int = 0
    early_stopping: Any = None
    scores: list[_Figures] = []


class _Header(Struct):
    eval: _Spec
    status: str = "started"
    results: _Totals | None = None


class _Score(Struct):
    value: Any = None
    explanation: str | None = None


class _Usage(Struct):
    total_tokens: float = 0
    total_cost: float | None = None


class _Message(Struct):
    role: str = ""
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(Struct):
    message: _Message


class _Output(Struct):
    model: str = ""
    choices: list[_Choice] = []
    completion: str = ""


class _Sample(Struct):
    id: int | str
    epoch: int = 1
    input: str | list[_Message] = ""
    target: str | list[str] = ""
    choices: list[str] | None = None
    messages: list[_Message] = []
    output: _Output = field(default_factory=_Output)
    scores: dict[str, _Score] | None = None
    score: _Score | None = None  # in version 1
    model_usage: dict[str, _Usage] = {}
    working_time: float | None = None  # without waiting for rate limits
    total_time: float | None = None
    error: dict[str, Any] | str | None = None
    invalidation: Any = None


def read(source: Source, log: dict[str, Any]) -> None:
    _add(source, log, source.typed(log.get("samples") or [], list[dict[str, Any]]))


def read_archive(source: Source) -> None:
    from pytest_convergence.readers.parsing.archive import json_members

    source.format = NAME
    headers = dict(json_members(source.path, _HEADERS.__contains__))
    if not headers:
        raise InputError(f"{source.path} is an archive, but not {NAME}. Unpack it first.")
    header = next(headers[name] for name in _HEADERS if name in headers)
    _add(source, header, (value for _, value in json_members(source.path, _SAMPLE.fullmatch)))


def _add(source: Source, log: Any, records: Iterable[dict[str, Any]]) -> None:
    header = source.typed(log, _Header)
    source.arm, source.benchmark = header.eval.model or source.arm, header.eval.task
    samples, ungraded = [], []
    numeric: set[str] = set()
    for record in records:
        sample = source.typed(record, _Sample)
        scores = sample.scores or ({"score": sample.score} if sample.score else {})
        values = dict(_values(scores))
        numeric |= {name for name, value in values.items() if value is not None}
        ungraded.append([n for n, s in scores.items() if str(s.explanation).startswith(_NO_GRADE)])
        kept = {k: v for k, v in record.items() if source.choices.columns and k not in _BULKY}
        place = f"sample {quoted(sample.id)}, epoch {sample.epoch}"
        samples.append(Result(place, _row(sample), kept, {n: v or 0.0 for n, v in values.items()}))
    if not samples:
        raise InputError(
            f"{source.path} has no samples, and its status is {quoted(header.status)}. "
            "Run the eval to its end, without --no-log-samples."
        )
    # Inspect counts what is no number as 0. A scorer that never gives one only labels the samples.
    samples = [
        s._replace(scores={n: v for n, v in s.scores.items() if n in numeric}) for s in samples
    ]
    totals = header.results or _Totals()
    if header.status != "success":
        source.cut = f"the log's status is {quoted(header.status)}"
    elif not totals.early_stopping:
        source.check_count(totals.total_samples, len(samples), "sample")
    source.pairs_by_content = all(sample.row["input"] for sample in samples)

    scorer = results.pick_scorer(source, samples, _CURE)
    # Invalidating a sample does not change the log's figures.
    if not any(sample.row.get("outcome") == "void" for sample in samples):
        _check(source, totals, samples)
    for result, failed in zip(samples, ungraded, strict=True):
        if scorer in failed:
            result.row.update(results.judge_failure(f"{_NO_GRADE}."))
    reducers = source.typed((header.eval.config or {}).get("epochs_reducer") or ["mean"], list[str])
    reduced = apply_reducers(source, samples, reducers)
    results.add_scored(source, reduced, options=_grading_options(header, scorer))


def _grading_options(header: _Header, scorer: str) -> dict[str, Any]:
    """The scorer's arguments, and the model that has the role of grader."""
    scores = header.results.scores if header.results else []
    own = (each.params for each in scores if scorer.partition("/")[0] in (each.name, each.scorer))
    grader = at_path(header.eval.model_roles or {}, "grader.model")
    return (next(own, None) or {}) | ({"grader": grader} if grader else {})


def _check(source: Source, totals: _Totals, samples: list[Result]) -> None:
    scorer = source.scorer
    scored = by_task(sample for sample in samples if scorer in sample.scores)
    epochs = [[sample.scores[scorer] for sample in own] for own in scored]
    for figures in totals.scores:
        reduce = reducer(figures.reducer or "mean")
        if not reduce or scorer not in (figures.name, f"{figures.scorer}/{figures.name}"):
            continue
        found = [[value for value in map(reduce, epochs) if value == value]]
        if not figures.reducer:
            found.append([value for values in epochs for value in values])
        for name in figures.metrics.keys() & {"accuracy", "mean"} if found[0] else ():
            source.check_figure(f"the {name}", figures.metrics[name].value, *map(fmean, found))


def _row(sample: _Sample) -> dict[str, Any]:
    usage = sample.model_usage.values()
    costs = [each.total_cost for each in usage if each.total_cost is not None]
    seconds = sample.total_time if sample.working_time is None else sample.working_time
    calls = [call for message in sample.messages for call in message.tool_calls or ()]
    turns = [_Message(content=sample.input)] if isinstance(sample.input, str) else sample.input
    # A system prompt is the change under test, not a part of the task.
    asked = "\n".join(_text(turn) for turn in turns if turn.role != "system")
    targets = [sample.target] if isinstance(sample.target, str) else sample.target
    # A shuffle of the choices moves the target's letter.
    choices = {chr(ord("A") + index): text for index, text in enumerate(sample.choices or ())}
    expected = sorted(choices.get(target, target) for target in targets)
    row: dict[str, Any] = {
        "task": str(sample.id),
        "seed": sample.epoch,
        "fingerprint": digest([asked, expected, sorted(choices.values())]),
        "input": asked,
        "expected": " | ".join(targets),
        "output": _completion(sample.output),
        "model": sample.output.model,
        "tokens": sum(each.total_tokens for each in usage) if usage else None,
        "cost_usd": sum(costs) if costs and len(costs) == len(usage) else None,
        "latency_ms": results.milliseconds(seconds),
        "tool_calls": [{"tool": c.get("function"), "arguments": c.get("arguments")} for c in calls],
    }
    if sample.error is not None:
        message = sample.error if isinstance(sample.error, str) else sample.error.get("message")
        row |= {"outcome": "errored", "message": message}
    elif sample.invalidation:
        row |= {"outcome": "void", "message": "The sample was invalidated."}
    return row


def _completion(output: _Output) -> str | None:
    if output.completion or not output.choices:
        return output.completion or None
    return _text(output.choices[0].message)


def _text(message: _Message) -> str:
    if isinstance(message.content, list):
        return "\n".join(str(part["text"]) for part in message.content if "text" in part)
    return message.content or ""


def _values(scores: dict[str, _Score]) -> Iterator[tuple[str, float | None]]:
    """None stands for a word or a list. Several values count as scorers named `scorer/key`."""
    for scorer, score in scores.items():
        values = score.value if isinstance(score.value, dict) else {"": score.value}
        for key, value in values.items():
            if isinstance(value, str):
                value = _GRADES.get(value, _WORDS.get(value.lower(), value))
            number = None
            with suppress(TypeError, ValueError, OverflowError):
                number = float(value)
            if value is not None and number == number:
                yield f"{scorer}/{key}" if key else scorer, number
