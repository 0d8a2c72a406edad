"""Logs of Inspect, as JSON or as an .eval archive. A sample is a task, and an epoch is a seed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any

from msgspec import Struct, field

from pytest_convergence.errors import InputError
from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools.epochs import apply_reducers, reducer
from pytest_convergence.readers.tools.marks import Marked, add_marked, judge_failure, pick_scorer
from pytest_convergence.readers.tools.naming import chosen_columns
from pytest_convergence.text import quoted

_WHAT = "an Inspect log"
_CURE = "Run `inspect score` with a scorer that gives numbers, booleans or the grades C, P and I."
_HEADERS = ("header.json", "_journal/start.json")  # only a finished log has the first
_SAMPLE = re.compile(r"samples/.*_epoch_\d+(/sample)?\.json", re.DOTALL)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_NO_GRADE = "Grade not found in model output"  # older versions score this as incorrect
_BULKY = ("events", "messages", "attachments", "store", "output", "timelines")


class _Config(Struct):
    epochs_reducer: list[str] | None = None


class _Spec(Struct):
    task: str = ""
    model: str = ""
    config: _Config = field(default_factory=_Config)


class _Metric(Struct):
    value: float | None = None


class _Figures(Struct):
    name: str = ""
    scorer: str = ""
    reducer: str | None = None
    metrics: dict[str, _Metric] = {}


class _Results(Struct):
    total_samples: int = 0
    early_stopping: Any = None
    scores: list[_Figures] = []


class _Header(Struct):
    eval: _Spec
    status: str = "started"
    results: _Results | None = None


class _Score(Struct):
    value: Any = None
    explanation: str | None = None


class _Usage(Struct):
    total_tokens: float = 0
    total_cost: float | None = None


class _Call(Struct):
    function: str = ""
    arguments: Any = None


class _Message(Struct):
    role: str = ""
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct):
    message: _Message


class _Output(Struct):
    model: str = ""
    choices: list[_Choice] = []
    completion: str = ""


class _Error(Struct):
    message: str = ""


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
    error: _Error | str | None = None
    invalidation: Any = None


def recognises(value: dict[str, Any]) -> bool:
    spec = value.get("eval")
    return isinstance(spec, dict) and "model" in spec and bool(value.keys() & {"status", "samples"})


def read(source: Source, log: dict[str, Any]) -> None:
    _add(source, log, source.shaped(log.get("samples") or [], list[dict[str, Any]], _WHAT))


def read_archive(source: Source) -> None:
    from pytest_convergence.readers.parsing.archive import json_members

    headers = dict(json_members(source.path, _HEADERS.__contains__))
    if not headers:
        raise InputError(f"{source.path} is an archive, but not {_WHAT}. Unpack it first.")
    header = next(headers[name] for name in _HEADERS if name in headers)
    _add(source, header, (value for _, value in json_members(source.path, _SAMPLE.fullmatch)))


def _add(source: Source, log: Any, records: Iterable[dict[str, Any]]) -> None:
    header = source.shaped(log, _Header, _WHAT)
    samples, kept, ungraded = [], [], []
    for record in records:
        sample = source.shaped(record, _Sample, _WHAT)
        samples.append(_marked(sample, header.eval.model or source.arm))
        kept.append({k: v for k, v in record.items() if source.choices.columns and k not in _BULKY})
        scores = (sample.scores or {}).items()
        ungraded.append([n for n, s in scores if (s.explanation or "").startswith(_NO_GRADE)])
    if not samples:
        raise InputError(
            f"{source.path} has no samples, and its status is {quoted(header.status)}. "
            "Run the eval to its end, without --no-log-samples."
        )
    results = header.results or _Results()
    if header.status != "success":
        source.cut = f"the log's status is {quoted(header.status)}"
    elif not results.early_stopping:
        source.check_count(results.total_samples, len(samples), "sample")
    source.benchmark = header.eval.task
    source.pairs_by_content = all(sample.row["input"] for sample in samples)

    scorer = pick_scorer(source, _without_labels(samples), _CURE)
    # Invalidating a sample does not change the log's figures.
    if not any(sample.row.get("outcome") == "void" for sample in samples):
        _check(source, results, samples, scorer)
    for marked, chosen, failed in zip(samples, chosen_columns(source, kept), ungraded, strict=True):
        marked.row.update(chosen | (judge_failure(f"{_NO_GRADE}.") if scorer in failed else {}))
    reducers = header.eval.config.epochs_reducer or ["mean"]
    add_marked(source, apply_reducers(source, samples, scorer, reducers), scorer)


def _check(source: Source, results: _Results, samples: list[Marked], scorer: str) -> None:
    epochs = defaultdict(list)
    for _, row, marks in sorted(samples, key=lambda sample: sample.row["seed"]):
        if scorer in marks:
            epochs[row["task"]].append(marks[scorer])
    for figures in results.scores:
        reduce = reducer(figures.reducer or "mean")
        if not reduce or scorer not in (figures.name, f"{figures.scorer}/{figures.name}"):
            continue
        found = [[value for value in map(reduce, epochs.values()) if value == value]]
        if not figures.reducer:
            found.append([value for values in epochs.values() for value in values])
        for name in figures.metrics.keys() & {"accuracy", "mean"} if found[0] else ():
            source.check_figure(f"the {name}", figures.metrics[name].value, *map(fmean, found))


def _marked(sample: _Sample, arm: str) -> Marked:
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
    row = {
        "task": str(sample.id),
        "arm": arm,
        "seed": sample.epoch,
        "fingerprint": digest([asked, expected, sorted(choices.values())]),
        "input": asked,
        "expected": " | ".join(targets),
        "output": _completion(sample.output),
        "model": sample.output.model,
        "tokens": sum(each.total_tokens for each in usage) if usage else None,
        "cost_usd": sum(costs) if costs and len(costs) == len(usage) else None,
        "latency_ms": None if seconds is None else 1000 * max(0, seconds),
        "tool_calls": [{"tool": c.function, "arguments": c.arguments} for c in calls],
    }
    if sample.error is not None:
        message = sample.error if isinstance(sample.error, str) else sample.error.message
        row |= {"outcome": "errored", "message": message}
    elif sample.invalidation:
        row |= {"outcome": "void", "message": "The sample was invalidated."}
    scores = sample.scores or ({"score": sample.score} if sample.score else {})
    return Marked(f"sample {quoted(sample.id)}, epoch {sample.epoch}", row, dict(_marks(scores)))


def _completion(output: _Output) -> str | None:
    if output.completion or not output.choices:
        return output.completion or None
    return _text(output.choices[0].message)


def _text(message: _Message) -> str:
    if isinstance(message.content, list):
        return "\n".join(str(part["text"]) for part in message.content if "text" in part)
    return message.content or ""


class _NoNumber(float):
    """The 0 that Inspect makes of a word that it does not know, or of a list."""


def _marks(scores: dict[str, _Score]) -> Iterator[tuple[str, float]]:
    """A scorer that gives several values counts as one scorer for each, named `scorer/key`."""
    for scorer, score in scores.items():
        values = score.value if isinstance(score.value, dict) else {"": score.value}
        for key, value in values.items():
            if isinstance(value, str):
                value = _GRADES.get(value, _WORDS.get(value.lower(), value))
            mark: float = _NoNumber()
            with suppress(TypeError, ValueError, OverflowError):
                mark = float(value)
            if value is not None and mark == mark:
                yield f"{scorer}/{key}" if key else scorer, mark


def _without_labels(samples: list[Marked]) -> list[Marked]:
    """A scorer that never gives a number labels the samples, and cannot judge them."""
    return [
        sample._replace(marks={n: m for n, m in sample.marks.items() if type(m) is not _NoNumber})
        for sample in samples
    ]
