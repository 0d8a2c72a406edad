"""Tell what a file or folder holds, and hand it to the reader of that format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import plain
from pytest_convergence.model.settings import Settings
from pytest_convergence.readers import inspect_ai, junit, lm_eval, promptfoo, saved, swebench, tidy
from pytest_convergence.readers.files import (
    Located,
    check_regular,
    json_values,
    open_text,
    records,
    where,
)
from pytest_convergence.readers.source import Choices, Source
from pytest_convergence.text import encodable

if TYPE_CHECKING:
    import pluggy

_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".gz")
# Tools that write one file for each benchmark or suite of a run.
_IN_FOLDERS = ("*.eval", "????-??-??T*.json", "samples_*.jsonl", "*/samples_*.jsonl", "*.xml")
_BESIDE_JUNIT = ("failsafe-summary.xml", "testng-results.xml", "testng-failed.xml", "coverage.xml")


def read_path(
    path: Path, settings: Settings, choices: Choices, hooks: pluggy.HookRelay | None
) -> list[Source]:
    """The trials under one path: one source for each file that it stands for."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    name = encodable(path.resolve().name if path.is_dir() else path.stem)
    sources = list(_sources(Source(path, settings, name), choices, hooks))
    # Among many suites, one may be empty, but not for having broken off.
    for source in sources:
        if not source.trials and (source.cut or not any(each.trials for each in sources)):
            why = f", because {source.cut}" if source.cut else ""
            raise InputError(f"{source.path} holds no trials{why}. Check the run that wrote it.")
    return [source for source in sources if source.trials]


def _sources(source: Source, choices: Choices, hooks: pluggy.HookRelay | None) -> Iterator[Source]:
    path = source.path
    if hooks and (rows := hooks.pytest_convergence_read(path=path)) is not None:
        tidy.read_records(source, _own_rows(path, rows), choices)
    elif folder := saved.open_run(path):
        saved.read(source, folder)
    elif files := _files_behind(path):
        for file in files:
            yield from _sources(Source(file, source.settings, source.arm), choices, hooks)
        return
    else:
        _read_file(source, choices)
    yield source


def _files_behind(path: Path) -> list[Path]:
    if not path.is_dir():
        return lm_eval.samples_beside(path) if path.match("results_*.json") else []
    for pattern in _IN_FOLDERS:
        if files := sorted(
            f for f in path.glob(pattern) if f.is_file() and f.name not in _BESIDE_JUNIT
        ):
            return files
    raise InputError(
        f"{path} is a folder, but holds no saved run, Inspect logs, lm-eval samples or JUnit XML. "
        "Name the files in it."
    )


def _read_file(source: Source, choices: Choices) -> None:
    path, suffix = source.path, source.path.suffix.lower()
    check_regular(path)
    if suffix in _NOT_TEXT:
        raise InputError(f"{path} is not text. Unpack it, or save it as CSV, in UTF-8.")
    if suffix in (".eval", ".zip"):
        return inspect_ai.read_archive(source, choices)
    if suffix == ".xml":
        return junit.read(source)
    with open_text(path) as file:
        start = file.read(1000).lstrip()[:1]
    if suffix in _JSON or (suffix not in _TABLES and start in ("{", "[")):
        return _read_json(source, choices)
    return junit.read(source) if start == "<" else tidy.read_table(source, choices)


def _read_json(source: Source, choices: Choices) -> None:
    values = json_values(source.path)
    head = list(islice(values, 2))
    if len(head) == 1 and isinstance(document := head[0][1], dict):
        if inspect_ai.recognises(document):
            return inspect_ai.read_json(source, document, choices)
        if summary := promptfoo.summary_in(document):
            return promptfoo.read_summary(source, summary)
        if swebench.recognises(document):
            return swebench.read(source, document)
        if lm_eval.is_summary(document):
            raise lm_eval.no_samples(source.path)
        head = [(1, _rows_within(document))]
    found = records(source.path, chain(head, values))
    first = next(found, None)
    if first is None:
        return None
    found = chain([first], found)
    if lm_eval.recognises(first[1]) and not choices.columns:
        return lm_eval.read(source, found, choices)
    if promptfoo.is_result(first[1]):
        return promptfoo.read(source, found)
    return tidy.read_records(source, found, choices)


def _rows_within(document: dict[str, Any]) -> Any:
    """The list of rows in `{"trials": [...]}` and the like, else the document as the only row."""
    keys = [k for k in ("trials", "rows", "results", "data") if isinstance(document.get(k), list)]
    return document[keys[0]] if len(keys) == 1 else document


def _own_rows(path: Path, rows: Iterable[Any]) -> Iterator[Located]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"{where(path, f'row {number}')}: pytest_convergence_read must give mappings, "
                f"not {type(row).__name__}."
            )
        yield f"row {number}", plain(row)
