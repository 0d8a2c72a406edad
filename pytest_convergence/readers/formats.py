"""Tell what a file or folder holds, and hand it to the reader of that format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.values import plain
from pytest_convergence.readers import saved
from pytest_convergence.readers.parsing.files import (
    JSON_SUFFIXES,
    Located,
    check_regular,
    json_values,
    open_text,
    records,
    where,
)
from pytest_convergence.readers.source import Choices, Source
from pytest_convergence.readers.tables import inputs
from pytest_convergence.readers.tools import (
    deepeval,
    harbor,
    inspect_ai,
    junit,
    lm_eval,
    promptfoo,
    pydantic_evals,
    swebench,
    terminal_bench,
)
from pytest_convergence.text import encodable

if TYPE_CHECKING:
    import pluggy


_TOOLS = (inspect_ai, promptfoo, terminal_bench, harbor, deepeval, pydantic_evals)
_ENVELOPES = ("results", "testRunData")  # in which promptfoo and deepeval may save a document
_BY_SUFFIX: dict[str, Callable[[Source], None]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), inputs.read_workbook),
    **dict.fromkeys((".eval", ".zip"), inspect_ai.read_archive),
    ".parquet": inputs.read_parquet,
    ".xml": junit.read,
}
# What a tool leaves in the folder of a run. The first that matches counts.
_IN_FOLDERS = (
    *("*.eval", "????-??-??T*.json", "samples_*.jsonl", "*/samples_*.jsonl", "*.xml"),
    *("result.json", "results.json"),
)
_BESIDE_JUNIT = ("failsafe-summary.xml", "testng-results.xml", "testng-failed.xml", "coverage.xml")


def read_path(
    path: Path, settings: Settings, choices: Choices, hooks: pluggy.HookRelay | None
) -> list[Source]:
    """The trials under one path: one source for each file that it stands for."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    name = encodable(path.resolve().name if path.is_dir() else path.stem)
    sources = list(_sources(Source(path, settings, choices, name), hooks))
    filled = [source for source in sources if source.trials]
    for source in sources:
        # Among many suites, one may be empty, but not for having broken off.
        if not source.trials and (source.cut or not filled):
            why = f", because {source.cut}" if source.cut else ""
            raise InputError(f"{source.path} holds no trials{why}. Check the run that wrote it.")
        if choices.scorers and not source.scorer:
            source.notes.append("--scorer has no effect on this format.")
    if sources[0].path != path:
        lm_eval.check_whole(sources)
    return filled


def _sources(source: Source, hooks: pluggy.HookRelay | None) -> Iterator[Source]:
    path = source.path
    if hooks and (rows := hooks.pytest_convergence_read(path=path)) is not None:
        inputs.read_records(source, _own_rows(path, rows))
    elif folder := saved.open_run(path):
        saved.read(source, folder)
    elif files := _files_behind(path):
        for file in files:
            yield from _sources(Source(file, source.settings, source.choices, source.arm), hooks)
        return
    else:
        _reader_of(path)(source)
    yield source


def _files_behind(path: Path) -> list[Path]:
    if not path.is_dir():
        return lm_eval.samples_beside(path)
    for pattern in _IN_FOLDERS:
        if files := sorted(
            f for f in path.glob(pattern) if f.is_file() and f.name not in _BESIDE_JUNIT
        ):
            return files
    raise InputError(f"{path} is a folder, but holds no run that I know. Name the files in it.")


def _reader_of(path: Path) -> Callable[[Source], None]:
    suffix = path.suffix.lower()
    check_regular(path)
    if suffix in (".numbers", ".gz"):
        raise InputError(f"{path} is not text. Unpack it, or save it as CSV, in UTF-8.")
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    with open_text(path) as file:
        start = file.read(1000).lstrip()[:1]
    if suffix in JSON_SUFFIXES or (suffix not in (".csv", ".tsv") and start in ("{", "[")):
        return _read_json
    return junit.read if start == "<" else inputs.read_text


def _read_json(source: Source) -> None:
    values = json_values(source.path)
    head = list(islice(values, 2))
    rows = records(source.path, chain(head, values))
    _, first = next(records(source.path, head), (0, {}))
    if source.choices.rows:
        inputs.read_documents(source, [document for _, document in rows])
    elif _shows(first, lm_eval.SIGNS) and "task" not in source.choices.columns:
        lm_eval.read(source, rows)
    elif _shows(first, promptfoo.SIGNS_OF_A_RESULT):
        promptfoo.read_results(source, rows)
    elif len(head) == 1 and head[0][1] is first:
        _read_document(source, first)
    else:
        inputs.read_records(source, rows)


def _read_document(source: Source, document: dict[str, Any]) -> None:
    for inner, tool in product((document, *map(document.get, _ENVELOPES)), _TOOLS):
        if _shows(inner, tool.SIGNS):
            source.format = tool.NAME
            tool.read(source, inner)
            return
    if swebench.recognises(document):
        swebench.read(source, document)
    elif lm_eval.is_summary(document):
        raise InputError(
            f"{source.path} holds only the totals of lm-eval, and no samples file stands beside "
            "it. Run lm-eval with --log_samples, and give the samples file or its folder."
        )
    else:
        inputs.read_documents(source, [document])


def _shows(value: Any, signs: Iterable[str]) -> bool:
    return any(all(_has(value, *path.split(".")) for path in sign.split()) for sign in signs)


def _has(value: Any, key: str, *rest: str) -> bool:
    if key == "*":
        return isinstance(value, list) and any(_has(entry, *rest) for entry in value)
    return isinstance(value, dict) and key in value and (not rest or _has(value[key], *rest))


def _own_rows(path: Path, rows: Iterable[Any]) -> Iterator[Located]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"{where(path, f'row {number}')}: pytest_convergence_read must give mappings, "
                f"not {type(row).__name__}."
            )
        yield f"row {number}", plain(row)
