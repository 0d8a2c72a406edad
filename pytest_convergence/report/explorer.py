"""The data behind the page's task explorer: its rows, and as many trials as fit a budget."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.result import Result, TaskRow
from pytest_convergence.model.trials import Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.cells import level
from pytest_convergence.report.conversation import calls_text, conversation, last_answer
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.opening import rerun_arguments
from pytest_convergence.report.tasks import Entry, Listing
from pytest_convergence.store.journal import Journal

MAX_TEXT_BYTES = 8_000_000
MAX_TRIALS = 20_000

_LETTERS = {"passed": "p", "missed": "m", "errored": "e", "void": "v", None: "-"}
_NUMBERS = [name for name in FIELD_METRICS if name != "passed"]
_TEXTS = ("input", "expected", "predicted", "reason", "message", "url")

Key = tuple[str, str, int]  # a task, an arm and a seed


class Explorer(Struct):
    data: bytes  # JSON that is safe inside a script element
    omissions: list[str]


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


def explorer(result: Result, listings: Sequence[Listing], journal: Journal | None) -> Explorer:
    """Only tasks that are listed are read from the journal: no held-out one is."""
    arms = _numbered(name for listing in listings for name in listing.arms)
    names = _numbered(entry.row.task for listing in listings for entry in listing.entries)
    seed_lists: dict[tuple[int, ...], int] = {}

    def row(entry: Entry, line: Sequence[str], by_passes: bool) -> dict[str, object]:
        seeds = tuple([chip[0] for chip in entry.chips])
        return {
            "task": names[entry.row.task],
            "label": entry.row.label,
            "movement": entry.movement.name.lower(),
            "slices": entry.row.slice,
            "critical": entry.row.critical,
            "cells": line,
            "seeds": seed_lists.setdefault(seeds, len(seed_lists)),
            "outcomes": "".join([_LETTERS[end] for chip in entry.chips for end in chip[1:]]),
            "kinds": _kinds(entry, by_passes),
            "values": None if by_passes else _values(entry, result.primary),
        }

    def described(listing: Listing) -> dict[str, object]:
        headers, lines, numeric, caption = listing.table
        rows = zip(listing.entries, lines, strict=True)
        return {
            "arms": [arms[name] for name in listing.arms],
            "headers": headers,
            "numeric": numeric,
            "caption": caption,
            "rows": [row(entry, line, listing.by_passes) for entry, line in rows],
            "signal_examples": [
                [(names[task], str(seed)) for task, _, seed in keys]
                for keys in _signal_examples(result, listing)
            ],
        }

    texts = _Texts()
    trials, omissions = _trials(result, listings, journal, texts)
    data = {
        "arms": list(arms),
        "tasks": list(names),
        "rerun": rerun_arguments(result),
        "listings": [described(listing) for listing in listings],
        # As text, since a seed may be too large for a JavaScript number.
        "seeds": [list(map(str, seeds)) for seeds in seed_lists],
        "trials": {
            f"{names[task]}/{arms[arm]}/{seed}": t for (task, arm, seed), t in trials.items()
        },
        "texts": texts.encoded,
    }
    return Explorer(inert_json(msgspec.json.encode(data)), omissions)


def _numbered(names: Iterator[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _kinds(entry: Entry, by_passes: bool) -> str:
    """A letter for each seed: worse, better, passed in both, otherwise the same, or lost."""
    if not entry.seed_gains:
        return "".join([{"passed": "p", "missed": "w"}.get(chip[1], "l") for chip in entry.chips])

    def kind(gain: float | None, ends: Sequence[str | None]) -> str:
        if gain:
            return "b" if gain > 0 else "w"
        if gain is None or "errored" in ends:
            return "l"
        return "p" if by_passes and ends[0] == "passed" else "s"

    return "".join(map(kind, entry.seed_gains, [chip[1:] for chip in entry.chips]))


def _values(entry: Entry, primary: str) -> list[str]:
    values = entry.row.values if isinstance(entry.row, TaskRow) else ()
    return ["" if None in pair else "→".join([level(primary, v) for v in pair]) for pair in values]


def _signal_examples(result: Result, listing: Listing) -> Iterator[list[Key]]:
    """For each signal of the listing's own arm, the trials that show it."""
    arm, tasks = listing.arms[-1], {entry.row.task for entry in listing.entries}
    for signal in result.signals.get(arm, {}).values():
        yield [(task, arm, seed) for task, seed in signal.examples if task in tasks]


def _trials(
    result: Result, listings: Sequence[Listing], journal: Journal | None, texts: _Texts
) -> tuple[Mapping[Key, msgspec.Raw], list[str]]:
    if journal is None:
        return {}, ["Outputs are not shown: the run's trials.jsonl was not at hand."]
    keys = _by_interest(result, listings)
    wanted: dict[Key, Trial | None] = {}
    # The control's trial serves every comparison, so the keys repeat.
    while len(wanted) < MAX_TRIALS and (more := list(islice(keys, MAX_TRIALS - len(wanted)))):
        wanted.update(dict.fromkeys(more))
    for trial in journal.trials:
        if (key := (trial.task, trial.arm, trial.seed)) in wanted and not trial.heldout:
            wanted[key] = trial

    secrets, withheld = Secrets(), result.run.withhold_transcripts
    embedded, size, without_text = {}, 0, 0
    for key, found in wanted.items():
        if found is None:
            continue
        if size + texts.size < MAX_TEXT_BYTES:
            whole = journal.load(found)
            shown = _whole(replace(whole, transcript=None) if withheld else whole, texts)
        else:
            shown = {"figures": _figures(found), "left_out": True}
            without_text += 1
        encoded = secrets.encode(shown)
        embedded[key], size = msgspec.Raw(encoded), size + len(encoded)

    omissions = []
    if without_text:
        omissions.append(
            f"To keep this file small, the text of {without_text:,} trials is left out."
        )
    if any(key not in wanted for key in keys):
        omissions.append(f"Trials past the first {MAX_TRIALS:,} show only how they ended.")
    if omissions:
        omissions.append("Seeds that stand out come first; trials.jsonl has everything.")
    if withheld and result.calls:
        omissions.append("Captured model calls are left out, since this page may be public.")
    return embedded, omissions


def _by_interest(result: Result, listings: Sequence[Listing]) -> Iterator[Key]:
    """Each trial's key: those that signals show, then the seeds that moved, regressions ahead."""
    for listing in listings:
        for keys in _signal_examples(result, listing):
            yield from keys
    for wanted in ("wbl", "ps"):
        for listing in listings:
            for entry in listing.entries:
                for chip, kind in zip(entry.chips, _kinds(entry, listing.by_passes), strict=True):
                    if kind in wanted:
                        yield from ((entry.row.task, arm, chip[0]) for arm in listing.arms)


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
