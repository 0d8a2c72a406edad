"""What the tools' readers share: they give results, which become a source's trials here."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pytest_convergence.errors import InputError
from pytest_convergence.model.metrics import BUILT_IN_FLAGS
from pytest_convergence.model.rows import FIELDS, trials_from_rows
from pytest_convergence.readers.parsing.cells import as_flag, as_names
from pytest_convergence.readers.parsing.files import Place, at_path, leaves
from pytest_convergence.readers.source import Source, digest
from pytest_convergence.text import clip, one_line, quoted, suggestion

K = TypeVar("K", bound=Hashable)

_LONGEST_NAME = 100
_SET_BY_THE_TOOL = ("task", "arm", "seed", "passed", "outcome", "score")
_USERS_DATA = ("", "metadata.", "doc.", "vars.", "testCase.metadata.", "inputs.")


class Result(NamedTuple):
    """A trial as a tool gives it. Its row may lack `arm` and `seed`; `task` may be a `Case`."""

    place: Place
    row: dict[str, Any]
    record: dict[str, Any] = {}  # noqa: RUF012 - as the tool wrote it, for --column
    scores: Mapping[str, float] = {}  # by scorer, without those that are missing or NaN


class Case(NamedTuple):
    """A task that has no id."""

    title: str  # blank where the tool only numbers its cases
    input: str
    rest: str  # a digest of whatever else tells two cases apart

    def row(self, checks: Iterable[Any]) -> dict[str, Any]:
        """`checks` are what judges it. A change in them makes it another task."""
        fingerprint = digest([self.input, self.rest, sorted(set(map(digest, checks)))])
        return {"task": self, "input": self.input, "fingerprint": fingerprint}


def add(source: Source, results: Sequence[Result]) -> None:
    """Add the results. Those of one task and arm are its seeds, in this order."""
    _take_columns(source, results)
    names = _task_names(each.row["task"] for each in results if type(each.row["task"]) is Case)
    repeats: Counter[tuple[str, str]] = Counter()
    for _, row, _, _ in results:
        row["task"] = names.get(row["task"], row["task"])
        key = row["task"], row.setdefault("arm", source.arm)
        repeats[key] += 1
        row.setdefault("seed", repeats[key])
        # No tool tells an outage from the arm's own crash, so the other arm must not gain by it.
        row["transient"] = row["outcome"] == "errored"
    trials = trials_from_rows([each.row for each in results], primary=source.settings.primary)
    source.take(trials, [each.place for each in results])


def pick_scorer(source: Source, results: Sequence[Result], cure: str, usual: str = "") -> str:
    scorers = dict.fromkeys(name for each in results for name in each.scores)
    if not scorers:
        also = f" Besides, {source.cut}." if source.cut else ""
        raise InputError(f"{source.path} has no scores. {cure}{also}")
    settings = source.settings
    primary = [name for name in scorers if name == settings.primary and name in settings.metrics]
    preferred = source.choices.scorers or primary or [name for name in scorers if name == usual]
    source.scorer = source.pick(scorers, preferred, "scorer")
    return source.scorer


def add_scored(
    source: Source, results: Sequence[Result], *, lower: bool = False, options: object = None
) -> None:
    """Add the results, judged by the scorer that was picked. `lower` is better, by the file.

    The scorer and its `options` are the judge, which has to be the same in every arm.
    """
    settings, scorer = source.settings, source.scorer
    # Scorers that the user names together stand for one another.
    judge = " or ".join(source.choices.scorers) if scorer in source.choices.scorers else scorer
    judge += f" (options {digest(options)[:8]})" if options else ""
    scorers = {name for each in results for name in each.scores}
    own = [name for name in settings.metrics if name in scorers and name not in FIELDS]
    # `score` is always better when higher, so any other kind of value keeps its own name.
    as_score = not (scorer in own and scorer == settings.primary)
    if as_score and (lower or settings.rule(scorer).better == "lower"):
        raise InputError(
            f"In {source.path}, a lower {scorer} is better. To gate on it, put `primary: {scorer}` "
            f"and `metrics: {{{scorer}: {{better: lower}}}}` in the settings."
        )
    source.scoring = "alone" if as_score else None
    for _, row, _, scores in results:
        row |= {"judge": judge, **{name: scores.get(name) for name in own}}
        if row.setdefault("outcome", "passed") == "passed" and scorer not in scores:
            row |= judge_failure("The scorer gave no score.")
        if row["outcome"] == "passed" and as_score:
            row["score"] = scores[scorer]
    add(source, results)


def judge_failure(message: object) -> dict[str, Any]:
    return {"outcome": "void", "judge_failed": True, "message": str(message)}


def ending(failed: Mapping[str, str | None], judge_errors: Sequence[str]) -> dict[str, Any]:
    """`failed` has each failed check's reason. One is enough, whatever became of the others."""
    if failed:
        reason = next(filter(None, failed.values()), None)
        return {"outcome": "missed", "message": f"Failed: {', '.join(failed)}.", "reason": reason}
    return judge_failure(judge_errors[0]) if judge_errors else {"outcome": "passed"}


def own_metrics(scores: Mapping[str, Any]) -> dict[str, Any]:
    """A tool's named scores. One whose name means something else to us becomes `metrics.NAME`."""
    taken = FIELDS.union(BUILT_IN_FLAGS)
    return {f"metrics.{name}" if name in taken else name: value for name, value in scores.items()}


def total(*counts: float | None) -> float | None:
    """Tools write 0 for what they did not count."""
    return sum(filter(None, counts)) or None


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else 1000 * max(0, seconds)


def as_input(value: Any) -> str:
    return value if type(value) is str else json.dumps(value, sort_keys=True, ensure_ascii=False)


def ambiguous(names: Mapping[K, str]) -> list[K]:
    """The keys whose name is another's too."""
    counts = Counter(names.values())
    return [key for key, name in names.items() if counts[name] > 1]


def _task_names(cases: Iterable[Case]) -> dict[Case, str]:
    """Names that are the same in another file with these cases, in whatever order."""
    names = {case: case.title or case.input or "test" for case in cases}
    names |= {c: f"{c.title}: {c.input}" for c in ambiguous(names) if c.title and c.input}
    for case, name in names.items():
        if len(name) > _LONGEST_NAME or one_line(name) != name:
            names[case] = f"{clip(one_line(name[:400]), _LONGEST_NAME)} #{digest(name)[:8]}"
    return names | {case: f"{names[case]} #{digest(case)[:8]}" for case in ambiguous(names)}


def _take_columns(source: Source, results: Sequence[Result]) -> None:
    """Set the fields that --column takes from each record, or from the user's data in it."""
    for field, title in source.choices.columns.items() if results else ():
        if field in _SET_BY_THE_TOOL:
            source.notes.append(f"--column does not change `{field}` in this format.")
            continue
        found = ([at_path(r.record, start + title) for r in results] for start in _USERS_DATA)
        values = next((each for each in found if any(v is not None for v in each)), None)
        if values is None:
            paths = dict(leaves(results[0].record))
            hint = suggestion(title, paths) if paths else "Leave out --column."
            raise InputError(f"{source.path}: no result has a field {quoted(title)}. {hint}")
        convert = {"slice": as_names, "critical": as_flag, "heldout": as_flag}.get(field)
        for result, value in zip(results, values, strict=True):
            result.row[field] = convert(value) if convert else value
