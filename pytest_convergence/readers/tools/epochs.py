"""Inspect's reducers, which make one value of a sample's epochs."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import fmean, median, mode

from pytest_convergence.readers.source import Source, digest
from pytest_convergence.readers.tools.results import Result
from pytest_convergence.text import listed, quoted

Reducer = Callable[[Sequence[float]], float]  # NaN where there are too few values


def reducer(name: str) -> Reducer | None:
    if found := re.fullmatch(r"(at_least|pass_at|pass_k)_(\d+)", name):
        return partial(_of_k, found[1], int(found[2]))
    plain: dict[str, Reducer] = {"mean": fmean, "median": median, "mode": mode, "max": max}
    return _majority if name == "majority" else plain.get(name)


def by_task(samples: Iterable[Result]) -> Iterable[list[Result]]:
    """Each task's epochs, in their order."""
    epochs = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.row["seed"]):
        epochs[sample.row["task"]].append(sample)
    return epochs.values()


def apply_reducers(source: Source, samples: list[Result], names: Sequence[str]) -> list[Result]:
    """The samples as the log's reducers judge them. The first of those decides, and all gate.

    For the mean and pass^k, epochs stay seeds. For any other, a sample becomes a single trial.
    """
    if all(sample.row["seed"] == 1 for sample in samples):
        return samples
    reducers = {name: reduce for name in names if (reduce := reducer(name))}
    if unknown := [name for name in names if name not in reducers]:
        source.notes.append(f"The reducer {listed(unknown)} is the log's own, and gates nothing.")
    others = [name for name in reducers if name != "mean"]
    graded = all(sample.scores.get(source.scorer, 0) in (0, 0.5, 1) for sample in samples)
    if not others or (graded and all(name.startswith("pass_k_") for name in others)):
        source.gating = tuple(name.replace("pass_k_", "pass^") for name in others)
        source.primary = source.gating[0] if names[0] in others else None
        return samples
    first, *rest = reducers
    source.gating = tuple(f"epochs_{name}" for name in rest)
    source.notes.append(f"A sample's epochs count as one trial, by the reducer {quoted(first)}.")
    return [_reduced(epochs, source.scorer, reducers) for epochs in by_task(samples)]


def _reduced(epochs: list[Result], scorer: str, reducers: dict[str, Reducer]) -> Result:
    """An epoch without a score loses the sample only if it could have changed the result."""
    lost = [each for each in epochs if "outcome" in each.row or scorer not in each.scores]
    scored = [each for each in epochs if each not in lost]
    values = [each.scores[scorer] for each in scored]
    worst, best = (values + [end] * len(lost) for end in (min([0, *values]), max([1, *values])))
    sure = {name: f(worst) for name, f in reducers.items() if f(worst) == f(best)}
    first, *rest = reducers
    place, row, record, _ = (scored if scored and first in sure else lost or scored)[0]
    row = row | {f"epochs_{name}": sure.get(name) for name in rest}
    # Samples that were reduced in different ways cannot be compared.
    row |= {"seed": 1, "fingerprint": digest([row["fingerprint"], first, len(epochs)])}
    for name in ("tokens", "cost_usd", "latency_ms"):
        amounts = [each.row[name] for each in epochs]
        row[name] = None if None in amounts else sum(amounts)
    return Result(place, row, record, {scorer: sure[first]} if first in sure else {})


def _of_k(kind: str, k: int, values: Sequence[float]) -> float:
    count, right = len(values), sum(value >= 1 for value in values)
    if kind == "at_least":
        return float(right >= k)
    if count < k:
        return math.nan
    if kind == "pass_k":
        return math.comb(right, k) / math.comb(count, k)
    return 1 - math.comb(count - right, k) / math.comb(count, k)


def _majority(values: Sequence[float]) -> float:
    return mode(values) if 2 * values.count(mode(values)) > len(values) else math.nan
