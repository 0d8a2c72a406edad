"""The data behind the page's task explorer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from pytest_convergence.model.result import Result
from pytest_convergence.model.trials import Trial
from pytest_convergence.report.cells import level
from pytest_convergence.report.details.views import View
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.html.trials import Texts, embedded_trials, signal_examples
from pytest_convergence.report.summary.opening import rerun_arguments
from pytest_convergence.report.tasks.listing import Entry, kinds_of
from pytest_convergence.report.tasks.movement import sign_of, trial_gain, value_of
from pytest_convergence.store.journal import Journal

_LETTERS = {"passed": "p", "missed": "m", "errored": "e", "void": "v", None: "-"}


def explorer(
    result: Result, views: Sequence[View], journal: Journal | None
) -> tuple[bytes, list[str]]:
    """JSON that is safe inside a script element, and sentences on what it leaves out.

    Only tasks that are listed are read from the journal: no held-out one is.
    """
    fresh: dict[str, list[Trial]] = defaultdict(list)
    for trial in journal.trials if journal and result.trials.confirmation else ():
        if trial.confirmation:
            fresh[trial.task].append(trial)
    listed = [[_extended(v, e, fresh[e.row.task]) for e in v.tasks.entries] for v in views]
    arms = _numbered(name for view in views for name in view.tasks.arms)
    names = _numbered(entry.row.task for entries in listed for entry in entries)
    seed_lists: dict[tuple[int, ...], int] = {}

    def described(view: View, entries: Sequence[Entry]) -> dict[str, object]:
        headers, lines, numeric, caption = view.tasks.table
        rows = [
            {
                "task": names[entry.row.task],
                "label": entry.row.label,
                "movement": entry.movement.name.lower(),
                "slices": entry.row.slice,
                "critical": entry.row.critical,
                "cells": line,
                "seeds": seed_lists.setdefault(tuple([c[0] for c in entry.chips]), len(seed_lists)),
                "planned": len(entry.row.seeds),
                "outcomes": "".join([_LETTERS[end] for chip in entry.chips for end in chip[1:]]),
                "kinds": entry.kinds,
                "values": [_values(result.primary, pair) for pair in entry.values],
            }
            for entry, line in zip(entries, lines, strict=True)
        ]
        return {
            "arms": [arms[name] for name in view.tasks.arms],
            "headers": headers,
            "numeric": numeric,
            "caption": caption,
            "rows": rows,
            "signal_examples": [
                [(names[task], str(seed)) for task, _, seed in keys]
                for keys in signal_examples(view)
            ],
        }

    texts = Texts()
    trials, omissions = embedded_trials(result, views, listed, journal, texts)
    data = {
        "arms": list(arms),
        "tasks": list(names),
        "rerun": rerun_arguments(result),
        "listings": list(map(described, views, listed)),
        # As text, since a seed may be too large for a JavaScript number.
        "seeds": [list(map(str, numbers)) for numbers in seed_lists],
        "trials": {f"{names[t]}/{arms[a]}/{seed}": each for (t, a, seed), each in trials.items()},
        "texts": texts.encoded,
    }
    return inert_json(msgspec.json.encode(data)), omissions


def _extended(view: View, entry: Entry, fresh: Sequence[Trial]) -> Entry:
    """The task with its fresh seeds after the planned ones."""
    if view.comparison is None or not fresh:
        return entry
    primary, chips, gains, values = view.result.primary, [], [], []
    sign = sign_of(view.comparison.metrics.get(primary))
    controls = {trial.seed: trial for trial in fresh if trial.arm == view.comparison.control}
    for trial in sorted((t for t in fresh if t.arm == view.arm), key=lambda each: each.seed):
        control = controls.get(trial.seed)  # a saved baseline has none
        chips.append((trial.seed, control and control.outcome, trial.outcome))
        gain = trial_gain(control, trial, primary, sign) if control else None
        if gain is None:
            gain = trial.passed - (control is None or control.passed)
        gains.append(None if "void" in chips[-1] else gain)
        values.append([value_of(side, primary) if side else None for side in (control, trial)])
    return entry._replace(
        chips=[*entry.chips, *chips],
        kinds=entry.kinds + kinds_of(chips, gains, view.tasks.by_passes),
        values=entry.values and [*entry.values, *values],
    )


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _values(primary: str, pair: Sequence[float | None]) -> str:
    return "" if None in pair else "→".join([level(primary, value) for value in pair])
