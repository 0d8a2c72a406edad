"""The samples that lm-evaluation-harness writes with --log_samples. A document is a task."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec import Struct, field

from pytest_convergence.readers.parsing.files import Located, json_document
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tools.results import Result, add_scored, pick_scorer
from pytest_convergence.text import counted, listed, quoted

SIGNS = ["doc_id resps", "doc_id filtered_resps"]
_STAMP = r"(\d{4}-\d\d-\d\dT[\d.:-]+)"
_SAMPLES = re.compile(rf"samples_(.+)_{_STAMP}")
_SUMMARY = re.compile(rf".*_{_STAMP}")  # called `results`, or as --output_path says
_CURE = (
    "A metric of the whole corpus, such as BLEU or F1, gives none for single documents. "
    "Run a task with one such as `acc` or `exact_match`."
)


class _Sample(Struct):
    doc_id: int | str
    resps: list[Any] = []
    filter: str | None = None  # this and `metrics` are absent from older files
    metrics: list[str] | None = None
    doc_hash: str | None = None


class _Config(Struct):
    metric_list: list[dict[str, Any]] | None = None


class _Summary(Struct):
    """The summary that is written beside the samples."""

    model_name: str | None = None
    results: dict[str, dict[str, Any]] = {}
    configs: dict[str, _Config] = {}
    higher_is_better: dict[str, dict[str, Any] | None] = {}
    sizes: dict[str, dict[str, int]] = field(default_factory=dict, name="n-samples")


_NOT_METRICS = frozenset({"doc_id", "doc", "target", "arguments", "resps", "filtered_resps"})


def is_summary(value: dict[str, Any]) -> bool:
    return isinstance(value.get("results"), dict) and ("configs" in value or "versions" in value)


def samples_beside(path: Path) -> list[Path]:
    """The samples files of the run that wrote this summary."""
    named = _SUMMARY.fullmatch(path.stem) if path.suffix == ".json" else None
    return sorted(path.parent.glob(f"samples_*_{named[1]}.jsonl")) if named else []


def check_whole(sources: Sequence[Source]) -> None:
    """These files stand for a whole run, so each benchmark of its summary must be among them."""
    found = {source.benchmark for source in sources}
    stamps = {named[2]: s for s in sources if (named := _SAMPLES.fullmatch(s.path.stem))}
    for source in stamps.values():
        summary = _summary(source) or _Summary()
        if missing := [name for name in summary.sizes or summary.configs if name not in found]:
            source.cut = f"the run also has {listed(missing)}, with no samples file"


def read(source: Source, records: Iterable[Located]) -> None:
    source.format = "results of lm-eval"
    named = _SAMPLES.fullmatch(source.path.stem)
    benchmark = source.benchmark = named[1] if named else source.path.stem
    if not (summary := _summary(source)):
        source.notes.append("With no results file beside it, a higher score is taken as better.")
        summary = _Summary()
    figures = summary.results.get(benchmark, {})
    # Older files repeat each document once for each filter, in the order of the summary's keys.
    filters = dict(enumerate(dict.fromkeys(k.partition(",")[2] for k in figures if "," in k), 1))

    by_filter: dict[str, list[Result]] = defaultdict(list)
    repeats: Counter[int | str] = Counter()
    of_lists = set()
    for place, record in records:
        sample = source.typed(record, _Sample, place)
        repeats[sample.doc_id] += 1
        turn = repeats[sample.doc_id]
        row = {
            "task": str(sample.doc_id),
            "arm": summary.model_name or source.arm,
            "seed": 1,
            "model": summary.model_name,
            "fingerprint": sample.doc_hash,
            "expected": record.get("target"),
            "output": _generated(sample.resps),
        }
        names = sample.metrics or [name for name in record if name not in _NOT_METRICS]
        of_lists |= {name for name in names if isinstance(record.get(name), list)}
        scores = {name: score for name in names if (score := _score(record.get(name))) is not None}
        result = Result(place, row, record if source.choices.columns else {}, scores)
        by_filter[sample.filter or filters.get(turn, str(turn))].append(result)

    # In a folder, the filter that is asked for concerns only the benchmarks that have filters.
    wanted = () if list(by_filter) in (["none"], ["1"]) else source.choices.filters
    name = source.pick(by_filter, wanted, "filter")
    samples = by_filter[name]
    expected = summary.sizes.get(benchmark, {}).get("effective", len(repeats))
    if len(samples) < expected:
        source.cut = f"the file holds {len(samples):,} of the run's {counted(expected, 'document')}"
    scorer = pick_scorer(source, samples, _CURE)
    stated = figures.get(f"{scorer},{name}")
    if isinstance(stated, int | float) and scorer not in of_lists and _is_mean(summary, source):
        found = fmean(sample.scores[scorer] for sample in samples if scorer in sample.scores)
        source.check_figure(quoted(scorer), stated, found)
    source.pairs_by_content = True
    higher = (summary.higher_is_better.get(benchmark) or {}).get(scorer)
    # What a sample holds under `perplexity` is a log-likelihood, of which more is better.
    add_scored(source, samples, lower=higher is False and scorer != "perplexity")


def _summary(source: Source) -> _Summary | None:
    named = _SAMPLES.fullmatch(source.path.stem)
    paths = sorted(source.path.parent.glob(f"*_{named[2]}.json")) if named else []
    return source.typed(json_document(paths[0]), _Summary) if paths else None


def _is_mean(summary: _Summary, source: Source) -> bool:
    """Whether the run's figure is the mean of the documents' values, as it is by default."""
    metrics = summary.configs.get(str(source.benchmark), _Config()).metric_list or ()
    ways = {str(m.get("aggregation")) for m in metrics if m.get("metric") == source.scorer}
    return source.scorer != "perplexity" and ways <= {"mean", "nanmean", "None"}


def _generated(responses: list[Any]) -> str | None:
    """The text of a generation. A request for a likelihood has a pair of values in its place."""
    first = responses[0] if responses else None
    return first[0] if isinstance(first, list) and first and isinstance(first[0], str) else None


def _score(value: Any) -> float | None:
    """A list of booleans gives its share. Other lists are raw material for a corpus metric."""
    if isinstance(value, list) and value and all(isinstance(each, bool) for each in value):
        return fmean(value)
    return value + 0 if isinstance(value, int | float) and value == value else None
