"""What the controller's strategies are told, taken from a training loop's own files."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pytest_convergence.controller.experience import WINDOW, Experience, PastArm
from pytest_convergence.controller.strategies import Experiment, Rung
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Direction, Section, checked
from pytest_convergence.readers.parsing.cells import column_key
from pytest_convergence.readers.parsing.delimited import DelimitedFile
from pytest_convergence.readers.parsing.files import json_values, where
from pytest_convergence.text import listed, quoted, suggestion
from pytest_convergence.yaml_files import read_yaml

_RUNG_COLUMNS = ("rung", "arm", "name")
_NOT_METRICS = (
    *("commit", "status", "description", "recipe", "memory_gb", *_RUNG_COLUMNS),
    *("id", "run", "iteration", "experiment", "date", "time", "timestamp"),
)
_RUN_SCORES = "eval_results_full.json"
_RUN_FOLDERS = (".", "runs", "results", "outputs", "checkpoints")  # beside the results
_TIER_KEYS = ("tiers", "by_tier", "per_tier", "tier_scores")
_SCORE_KEYS = ("score", "accuracy", "pass_rate", "mean")
_STATUSES = ("keep", "discard", "crash")


class _Rung(Section, frozen=True, forbid_unknown_fields=False):
    """A training loop may keep its own settings for the rung beside these."""

    name: str | int
    recipe: str | int | None = None
    control: bool = False


class _Ladder(Section, frozen=True):
    rungs: list[_Rung | str]
    metric: str | None = None
    better: Direction | None = None


class _Row(NamedTuple):
    commit: str
    rung: str | None
    status: str
    value: float | None
    folder: str | None = None  # its rung, in that rung's newest row: a rerun overwrites the folder


def from_training(
    results: Path, scores: Path, ladder_file: Path | None, ladder: Sequence[Rung]
) -> Experience:
    """Each row is set against the last row kept before it. `ladder` serves without a file."""
    plan = _read_ladder(ladder_file) if ladder_file else _Ladder(rungs=[])
    if ladder_file:
        ladder = _candidates(plan, ladder_file)
    if not results.exists():
        return Experience([], {}, ladder, 0, "", f"There is no file {quoted(results, 300)}.")
    metric, rows = _read_rows(results, plan.metric, ladder)
    sign = {"higher": 1, "lower": -1}[plan.better] if plan.better else _inferred_sign(rows)

    start = max(0, len(rows) - WINDOW)
    kept = next((row for row in reversed(rows[:start]) if row.status == "keep"), None)
    folders = [scores, *(results.parent / name for name in _RUN_FOLDERS)]
    kept_tiers = _tiers(folders, kept) if kept else {}
    latest: Mapping[str, float] = {}
    history = []
    for row in rows[start:]:
        tiers = _tiers(folders, row)
        latest = tiers or latest
        lifts = {tier: tiers[tier] - kept_tiers[tier] for tier in tiers if tier in kept_tiers}
        gain = fmean(lifts.values()) if lifts and not sign else None
        if sign and kept and kept.value is not None and row.value is not None:
            gain = sign * (row.value - kept.value)
        first = kept is None and row.status != "crash"
        if row.rung is not None:
            history.append(Experiment(arm=row.rung, gain=0.0 if first else gain, lifts=lifts))
        if first or row.status == "keep":
            kept, kept_tiers = row, tiers or kept_tiers
    marks = ["", *(f"{count} {row.commit}" for count, row in enumerate(rows, 1))]
    past = [
        PastArm(row.rung or "", before, row.status == "keep")
        for before, row in zip(marks, rows, strict=False)
    ]
    note = ""
    if rows and ladder and not history:
        note = "No row names a rung: add a `rung` column, or begin each description with the name."
    elif history and sign:
        note = (
            f"Gains are in {quoted(metric)}, where {'higher' if sign > 0 else 'lower'} is better."
        )
    elif history and not latest:
        note = "The rows do not show which way is better: set `better` in the ladder."
    return Experience(history, latest, ladder, len(rows) - start, marks[-1], note, past)


def _read_ladder(path: Path) -> _Ladder:
    content = read_yaml(path) or []
    return checked({"rungs": content} if isinstance(content, list) else content, _Ladder, str(path))


def _candidates(plan: _Ladder, path: Path) -> list[Rung]:
    rungs = [_Rung(name=rung) if isinstance(rung, str) else rung for rung in plan.rungs]
    names = [str(rung.name) for rung in rungs]
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"{path} names a rung twice. Give each its own name.")
    return [
        Rung(name, name if rung.recipe is None else str(rung.recipe))
        for name, rung in zip(names, rungs, strict=True)
        if not rung.control and name.casefold() not in ("baseline", "control")
    ]


def _read_rows(path: Path, metric: str | None, ladder: Sequence[Rung]) -> tuple[str, list[_Row]]:
    """The metric's column, and the rows."""
    table = DelimitedFile(path, expected=("commit", "status", "description"))
    if missing := [name for name in ("commit", "status") if name not in table.columns]:
        raise InputError(
            f"{path} has no column {listed(missing)}. It needs `commit`, a metric, `status`, and "
            "`rung` or `description`."
        )
    metrics = [name for name in table.columns if name and name not in _NOT_METRICS]
    column = column_key(metric) if metric else next(iter(metrics), "")
    if metric and column not in table.columns:
        raise InputError(f"{path} has no column {quoted(metric)}. {suggestion(column, metrics)}")
    names = {rung.arm.casefold(): rung.arm for rung in ladder}
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    leading = re.compile(rf"({longest_first})(?![\w-]|\.\w)")
    rows = []
    for line, cells in table:
        status = cells["status"].casefold()
        if status not in _STATUSES:
            hint = suggestion(status, _STATUSES)
            raise InputError(f"{where(path, line)}: the status is {quoted(status)}. {hint}")
        try:
            # A crashed row holds a placeholder, which could pass for the best score.
            value = None if status == "crash" else table.number(cells.get(column, ""))
        except InputError as error:
            raise InputError(
                f"{where(path, line)}, column {quoted(column)}: {error}. Fix the cell, or name "
                "the metric's column as `metric` in the ladder."
            ) from None
        given = next(filter(None, map(cells.get, _RUNG_COLUMNS)), "").casefold()
        found = leading.match(cells.get("description", "").casefold())
        rung = names.get(given or (found[1] if found else cells["commit"].casefold()))
        first_word = re.split(r"[\s:]", cells.get("description", ""))[0]
        rows.append(_Row(cells["commit"], rung, status, value, rung or given or first_word))
    newest = {row.folder: row for row in rows}
    return column, [row if newest[row.folder] is row else row._replace(folder=None) for row in rows]


def _inferred_sign(rows: Sequence[_Row]) -> int:
    """Which way the metric improves, going by what the loop kept; 0 where that does not tell."""
    votes, best = 0, None
    for row in rows:
        if row.value is None:
            continue
        if best is not None and row.value != best:
            votes += 1 if (row.value > best) == (row.status == "keep") else -1
        if best is None or row.status == "keep":
            best = row.value
    return (votes > 0) - (votes < 0)


def _tiers(folders: Sequence[Path], row: _Row) -> dict[str, float]:
    """The scores in `<commit>.json` in the first folder, else in the run's own folder."""
    names = [name for name in (row.commit, row.folder) if name and Path(name).name == name]
    files = [folders[0] / f"{name}.json" for name in names if name == row.commit]
    files += [folder / name / _RUN_SCORES for name in names for folder in folders]
    file = next(filter(Path.is_file, files), None)
    if row.status == "crash" or not file:
        return {}
    content: Any = next((value for _, value in json_values(file)), None)
    if isinstance(content, dict):
        content = next((content[key] for key in _TIER_KEYS if key in content), content)
    if isinstance(content, dict):
        content = {tier: _score(value) for tier, value in content.items()}
    tiers = checked(content, dict[str, float | None], f"{file} must map each tier to a score")
    return {
        name: score for name, score in tiers.items() if score is not None and math.isfinite(score)
    }


def _score(value: Any) -> Any:
    if isinstance(value, dict):
        return next((value[key] for key in _SCORE_KEYS if key in value), value)
    return value
