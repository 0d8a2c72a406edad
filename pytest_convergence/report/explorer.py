"""The data behind the page's task explorer: its rows, and as many trials as fit a budget."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from pytest_convergence.model.trials import FIELD_METRICS, Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.tasks import Listing, stands_out
from pytest_convergence.store.journal import Journal

MAX_TEXT_BYTES = 8_000_000
MAX_TRIALS = 20_000

_LETTERS = {"passed": "p", "missed": "m", "errored": "e", "void": "v", None: "-"}
_NUMBERS = [name for name in FIELD_METRICS if name != "passed"]


class _Shown(Struct, omit_defaults=True, gc=False):
    """A trial as the page shows it."""

    figures: dict[str, Any]
    output: str | None = None
    message: str | None = None
    calls: tuple[str | dict[str, Any], ...] | None = None
    clipped: bool = False  # the stored output is not all of it
    left_out: bool = False  # its text did not fit in the page


class Explorer(Struct):
    data: bytes  # JSON that is safe inside a script element
    omissions: list[str]


def explorer(listings: Sequence[Listing], journal: Journal | None) -> Explorer:
    """Only tasks that are listed are read from the journal: no held-out one is."""
    arms = _numbered(name for listing in listings for name in listing.arms)
    names = _numbered(entry.row.task for listing in listings for entry in listing.entries)
    seed_lists: dict[tuple[int, ...], int] = {}

    def described(listing: Listing) -> dict[str, object]:
        headers, lines, numeric = listing.table
        return {
            "arms": [arms[name] for name in listing.arms],
            "headers": headers,
            "numeric": numeric,
            "rows": [
                {
                    "task": names[row.task],
                    "label": row.label,
                    "movement": movement.name.lower(),
                    "slices": row.slice,
                    "critical": row.critical,
                    "cells": line,
                    "seeds": seed_lists.setdefault(tuple([c[0] for c in chips]), len(seed_lists)),
                    "outcomes": "".join([_LETTERS[end] for chip in chips for end in chip[1:]]),
                }
                for (movement, row, chips), line in zip(listing.entries, lines, strict=True)
            ],
        }

    trials, omissions = _trials(listings, journal)
    data = {
        "arms": list(arms),
        "tasks": list(names),
        "listings": [described(listing) for listing in listings],
        # As text, since a seed may be too large for a JavaScript number.
        "seeds": [list(map(str, seeds)) for seeds in seed_lists],
        "trials": {f"{names[t.task]}/{arms[t.arm]}/{t.seed}": shown for t, shown in trials},
    }
    return Explorer(inert_json(msgspec.json.encode(data)), omissions)


def _numbered(names: Iterator[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _trials(
    listings: Sequence[Listing], journal: Journal | None
) -> tuple[list[tuple[Trial, msgspec.Raw]], list[str]]:
    if journal is None:
        return [], ["Outputs are not shown: the run's trials.jsonl was not at hand."]
    keys = _by_interest(listings)
    wanted: dict[tuple[str, str, int], Trial | None] = {}
    # The control's trial serves every comparison, so the keys repeat.
    while len(wanted) < MAX_TRIALS and (more := list(islice(keys, MAX_TRIALS - len(wanted)))):
        wanted.update(dict.fromkeys(more))
    for trial in journal.trials:
        if (key := (trial.task, trial.arm, trial.seed)) in wanted and not trial.heldout:
            wanted[key] = trial

    secrets, room, without_text = Secrets(), MAX_TEXT_BYTES, 0
    embedded = []
    for trial in filter(None, wanted.values()):
        if room > 0:
            shown = _whole(journal.load(trial))
        else:
            shown = _Shown(_figures(trial), left_out=True)
            without_text += 1
        encoded = secrets.encode(shown)
        room -= len(encoded) + 5 * encoded.count(b"<")  # which will be spelled out
        embedded.append((trial, msgspec.Raw(encoded)))

    omissions = []
    if without_text:
        omissions.append(
            f"To keep this file small, the text of {without_text:,} trials is left out."
        )
    if any(key not in wanted for key in keys):
        omissions.append(f"Trials past the first {MAX_TRIALS:,} show only how they ended.")
    if omissions:
        omissions.append("Seeds that stand out come first; trials.jsonl has everything.")
    return embedded, omissions


def _by_interest(listings: Sequence[Listing]) -> Iterator[tuple[str, str, int]]:
    """Each trial's key: the seeds that stand out first, regressions ahead."""
    for outstanding in (True, False):
        for listing in listings:
            for _, row, chips in listing.entries:
                for chip in chips:
                    if stands_out(chip) == outstanding:
                        yield from ((row.task, arm, chip[0]) for arm in listing.arms)


def _figures(trial: Trial) -> dict[str, Any]:
    return {name: value for name in _NUMBERS if (value := getattr(trial, name)) is not None}


def _whole(trial: Trial) -> _Shown:
    figures = _figures(trial) | (trial.metrics or {})
    if trial.model:
        figures["model"] = trial.model
    output = trial.output or ""
    clipped = output.endswith("…") and len(output.encode()) < (trial.output_bytes or 0)
    return _Shown(figures, trial.output, trial.message, trial.tool_calls, clipped)
