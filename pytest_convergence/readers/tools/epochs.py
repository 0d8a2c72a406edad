"""Inspect's reducers, which make one value of a sample's epochs."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, median, mode

from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools.results import Result
from pytest_convergence.text import listed, quoted

Reducer = Callable[[Sequence[float]], float]  # NaN where there are too few values


def reducer(name: str) -> Reducer | None:
    found = re.fullmatch(r"(at_least|pass_at|pass_k)_(\d+)", name)
    if not found:
        return _PLAIN.get(name)
    kind, k = found[1], int(found[2])

    def reduce(values: Sequence[float]) -> float:
        count, right = len(values), sum(value >= 1 for value in values)
        if kind == "at_least":
            return float(right >= k)
        if count < k:
            return math.nan
        if kind == "pass_k":
            return math.comb(right, k) / math.comb(count, k)
        return 1 - math.comb(count - right, k) / math.comb(count, k)

    return reduce


def apply_reducers(
    source: Source, samples: list[Result], scorer: str, names: Sequence[str]
) -> list[Result]:
    """The samples as the log's reducers judge them. The first of those decides, and all gate.

    For the mean and pass^k, epochs stay seeds. For any other, a sample becomes a single trial.
    """
    if all(sample.row["seed"] == 1 for sample in samples):
        return samples
    reducers = {name: reduce for name in names if (reduce := reducer(name))}
    if unknown := [name for name in names if name not in reducers]:
        source.notes.append(f"The reducer {listed(unknown)} is the log's own, and gates nothing.")
    others = [name for name in reducers if name != "mean"]
    graded = all(sample.marks.get(scorer, 0) in (0, 0.5, 1) for sample in samples)
    if not others or (graded and all(name.startswith("pass_k_") for name in others)):
        source.gating = tuple(name.replace("pass_k_", "pass^") for name in others)
        source.primary = source.gating[0] if names[0] in others else None
        return samples
    epochs = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.row["seed"]):
        epochs[sample.row["task"]].append(sample)
    first, *rest = reducers
    source.gating = tuple(f"epochs_{name}" for name in rest)
    source.notes.append(f"A sample's epochs count as one trial, by the reducer {quoted(first)}.")
    return [_reduced(each, scorer, reducers) for each in epochs.values()]


def _reduced(epochs: list[Result], scorer: str, reducers: dict[str, Reducer]) -> Result:
    """An epoch without a score loses the sample only if it could have changed the result."""
    lost = [each for each in epochs if "outcome" in each.row or scorer not in each.marks]
    scored = [each for each in epochs if each not in lost]
    values = [each.marks[scorer] for each in scored]
    bounds = min([0, *values]), max([1, *values])
    results = {
        name: [reduce(values + [bound] * len(lost)) for bound in bounds]
        for name, reduce in reducers.items()
    }
    first, *rest = sure = {name: lo if lo == hi else None for name, (lo, hi) in results.items()}
    mark = sure[first]
    place, row, record, _ = (scored if scored and mark is not None else lost or scored)[0]
    row = row | {f"epochs_{name}": sure[name] for name in rest}
    # Samples that were reduced in different ways cannot be compared.
    row |= {"seed": 1, "fingerprint": digest([row["fingerprint"], first, len(epochs)])}
    for name in ("tokens", "cost_usd", "latency_ms"):
        amounts = [each.row[name] for each in epochs]
        row[name] = None if None in amounts else sum(amounts)
    return Result(place, row, record, {} if mark is None else {scorer: mark})


def _majority(values: Sequence[float]) -> float:
    return mode(values) if 2 * values.count(mode(values)) > len(values) else math.nan


_PLAIN: dict[str, Reducer] = {
    "mean": fmean,
    "median": median,
    "mode": mode,
    "majority": _majority,
    "max": max,
}
