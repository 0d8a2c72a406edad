"""The data behind the page's task explorer: its rows, and as many trials as fit a budget."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.result import Result
from pytest_convergence.model.trials import Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.cells import level
from pytest_convergence.report.details.views import View
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.html.seeds import Seeds, seeds_of
from pytest_convergence.report.summary.opening import rerun_arguments
from pytest_convergence.report.tasks.conversation import calls_text, conversation, last_answer
from pytest_convergence.store.journal import Journal

MAX_TEXT_BYTES = 8_000_000
MAX_TEXT_BYTES_OF_FAILURES = 100_000_000
MAX_TRIALS = 20_000

_LETTERS = {"passed": "p", "missed": "m", "errored": "e", "void": "v", None: "-"}
_NUMBERS = [name for name in FIELD_METRICS if name != "passed"]
_TEXTS = ("input", "expected", "predicted", "reason", "message", "url")

Key = tuple[str, str, int]  # a task, an arm and a seed


class _Texts:
    """Each distinct text once, by number: arms and seeds share inputs, prompts and whole turns."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.encoded: list[msgspec.Raw] = []
        self.size = 0
        self._secrets = Secrets()

    def number(self, text: str) -> int:
        if text not in self.numbers:
            self.numbers[text] = len(self.encoded)
            encoded = inert_json(self._secrets.encode(text))
            self.encoded.append(msgspec.Raw(encoded))
            self.size += len(encoded)
        return self.numbers[text]


def explorer(
    result: Result, views: Sequence[View], journal: Journal | None
) -> tuple[bytes, list[str]]:
    """JSON that is safe inside a script element, and sentences on what it leaves out.

    Only tasks that are listed are read from the journal: no held-out one is.
    """
    fresh: dict[str, list[Trial]] = defaultdict(list)
    for trial in journal.trials if journal else ():
        if trial.confirmation:
            fresh[trial.task].append(trial)
    seeds = [[seeds_of(view, e, fresh) for e in view.tasks.entries] for view in views]
    arms = _numbered(name for view in views for name in view.tasks.arms)
    names = _numbered(each.task for own in seeds for each in own)
    seed_lists: dict[tuple[int, ...], int] = {}

    def described(view: View, own: Sequence[Seeds]) -> dict[str, object]:
        headers, lines, numeric, caption = view.tasks.table
        rows = [
            {
                "task": names[each.task],
                "label": entry.row.label,
                "movement": entry.movement.name.lower(),
                "slices": entry.row.slice,
                "critical": entry.row.critical,
                "cells": line,
                "seeds": seed_lists.setdefault(tuple([c[0] for c in each.chips]), len(seed_lists)),
                "planned": len(entry.chips),
                "outcomes": "".join([_LETTERS[end] for chip in each.chips for end in chip[1:]]),
                "kinds": each.kinds,
                "values": [_values(result.primary, pair) for pair in each.values],
            }
            for entry, each, line in zip(view.tasks.entries, own, lines, strict=True)
        ]
        return {
            "arms": [arms[name] for name in view.tasks.arms],
            "headers": headers,
            "numeric": numeric,
            "caption": caption,
            "rows": rows,
            "signal_examples": [
                [(names[task], str(seed)) for task, _, seed in keys]
                for keys in _signal_examples(view)
            ],
        }

    texts, every = _Texts(), [each for own in seeds for each in own]
    trials, omissions = _trials(result, _by_interest(views, every), journal, texts)
    data = {
        "arms": list(arms),
        "tasks": list(names),
        "rerun": rerun_arguments(result),
        "listings": list(map(described, views, seeds)),
        # As text, since a seed may be too large for a JavaScript number.
        "seeds": [list(map(str, numbers)) for numbers in seed_lists],
        "trials": {f"{names[t]}/{arms[a]}/{seed}": each for (t, a, seed), each in trials.items()},
        "texts": texts.encoded,
    }
    return inert_json(msgspec.json.encode(data)), omissions


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _values(primary: str, pair: Sequence[float | None]) -> str:
    return "" if None in pair else "→".join([level(primary, value) for value in pair])


def _signal_examples(view: View) -> Iterator[list[Key]]:
    """For each of the arm's signals, the trials that show it."""
    tasks = {entry.row.task for entry in view.tasks.entries}
    for signal in view.signals.values():
        yield [(task, view.arm, seed) for task, seed in signal.examples if task in tasks]


def _by_interest(views: Sequence[View], tasks: Sequence[Seeds]) -> Iterator[tuple[Key, int]]:
    """Each trial's key, with the size that the page may have reached for its text still to go in.

    Every task that went wrong gets one seed before any gets a second.
    """
    for view in views:
        for keys in _signal_examples(view):
            yield from ((key, MAX_TEXT_BYTES_OF_FAILURES) for key in keys)
    for part in (slice(1), slice(1, None)):
        for each in tasks:
            for seed in each.failures()[part]:
                yield from (((each.task, a, seed), MAX_TEXT_BYTES_OF_FAILURES) for a in each.arms)
    for kinds in ("wbl", "s", "p"):
        for each in tasks:
            for seed in each.of_kinds(kinds):
                yield from (((each.task, arm, seed), MAX_TEXT_BYTES) for arm in each.arms)


def _trials(
    result: Result, wanted: Iterator[tuple[Key, int]], journal: Journal | None, texts: _Texts
) -> tuple[Mapping[Key, msgspec.Raw], list[str]]:
    if journal is None:
        return {}, ["Outputs are not shown: the run's trials.jsonl was not at hand."]
    budgets: dict[Key, int] = {}
    omissions = []
    for key, budget in wanted:
        if key not in budgets and len(budgets) == MAX_TRIALS:
            omissions.append(f"Trials past the first {MAX_TRIALS:,} show only how they ended.")
            break
        budgets.setdefault(key, budget)
    found = {
        key: trial
        for trial in journal.trials
        if (key := (trial.task, trial.arm, trial.seed)) in budgets and not trial.heldout
    }

    secrets, withheld = Secrets(), result.run.withhold_transcripts
    embedded, size, without_text = {}, 0, 0
    for key in filter(found.__contains__, budgets):
        if size + texts.size < budgets[key]:
            whole = journal.load(found[key])
            shown = _whole(replace(whole, transcript=None) if withheld else whole, texts)
        else:
            shown = {"figures": _figures(found[key]), "left_out": True}
            without_text += 1
        encoded = secrets.encode(shown)
        embedded[key], size = msgspec.Raw(encoded), size + len(encoded)

    if without_text:
        omissions.append(
            f"To keep this file small, the text of {without_text:,} trials is left out."
        )
    if omissions:
        omissions.append("What went wrong comes first; trials.jsonl has everything.")
    if withheld and result.calls:
        omissions.append("Captured model calls are left out, since this page may be public.")
    return embedded, omissions


def _figures(trial: Trial) -> dict[str, Any]:
    return {name: value for name in _NUMBERS if (value := getattr(trial, name)) is not None}


def _whole(trial: Trial, texts: _Texts) -> dict[str, Any]:
    """A trial as the page shows it, with numbers for its texts."""
    own = {name: getattr(trial, name) for name in _TEXTS}
    own["output"] = last_answer(trial) if trial.output is None else trial.output
    own["calls"] = calls_text(trial.tool_calls) if trial.tool_calls else None
    about = {"model": trial.model, "retries": trial.retries}
    shortened = trial.output_bytes and len((trial.output or "").encode()) < trial.output_bytes
    optional = {
        "seen": trial.output is None and own["output"] is not None,
        "bytes": trial.output and shortened and trial.output_bytes,
        "digest": trial.behaviour,
        "turns": [list(map(texts.number, turn)) for turn in conversation(trial)],
        "judge_turns": [list(map(texts.number, t)) for t in conversation(trial, judging=True)],
    }
    return {
        "figures": _figures(trial) | (trial.metrics or {}) | {k: v for k, v in about.items() if v},
        **{name: texts.number(text) for name, text in own.items() if text is not None},
        **{name: value for name, value in optional.items() if value},
    }
