"""Which tasks moved in the primary metric, and which of them by more than a rerun would."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.result import Comparison, Estimate, TaskRow
from pytest_convergence.model.trials import Trial

FALSE_DISCOVERY_RATE = 0.04  # the tails are approximate, and 5% is what must hold
# With one seed, moves against the suite's direction are the only measure of noise.
_MOST_OPPOSED = 0.25
_LEAST_SHARE = 0.01  # of the control's mean: a smaller move is not worth a word, however steady
_SCORED = {"passed": 1, "missed": 0, "errored": 0}
_PASS_GAINS: dict[object, int] = {(a, b): _SCORED[b] - _SCORED[a] for a in _SCORED for b in _SCORED}


class Movement(IntEnum):
    """In the order of the task table. Fell and rose are within rerun noise."""

    REGRESSED = 0
    MISSED = 1  # in an arm that is compared with no other
    FELL = 2
    FIXED = 3
    ROSE = 4
    UNPAIRED = 5
    SAME = 6


class Moved(NamedTuple):
    movement: Movement
    row: TaskRow
    gain: float  # in the primary metric; above zero is better
    seed_gains: Sequence[float | None]  # for each of the row's seeds; None where it has no pair


def sign_of(estimate: Estimate | None) -> int:
    """What turns a change of this metric into a gain."""
    return -1 if estimate and estimate.better == "lower" else 1


def gain_of(estimate: Estimate) -> float:
    return sign_of(estimate) * (estimate.delta or 0)


def trial_gain(control: Trial, candidate: Trial, metric: str, sign: int) -> float | None:
    before, after = value_of(control, metric), value_of(candidate, metric)
    return None if before is None or after is None else sign * (after - before)


def value_of(trial: Trial, metric: str) -> float | None:
    return getattr(trial, metric) if metric in FIELD_METRICS else (trial.metrics or {}).get(metric)


def follows_passes(comparison: Comparison, primary: str) -> bool:
    """Whether tasks are judged by their passes, as they are where the metric is of the suite."""
    return not any(row.values or primary in row.metrics for row in comparison.rows)


def movements(comparison: Comparison, primary: str) -> list[Moved]:
    """Each listed task, regressions first, and the largest moves first within a kind."""
    estimate = comparison.metrics.get(primary) or Estimate(control=None, candidate=None)
    by_passes, sign = follows_passes(comparison, primary), sign_of(estimate)
    by_seed = [
        _pass_gains(row) if by_passes else _value_gains(row, primary, sign)
        for row in comparison.rows
    ]
    paired = [[gain for gain in gains if gain is not None] for gains in by_seed]
    means = [sum(gains) / len(gains) if gains else 0.0 for gains in paired]
    has_seed_values = by_passes or any(row.values for row in comparison.rows)
    if has_seed_values and any(len(gains) > 1 for gains in paired):
        beyond = _beyond_seed_noise(means, paired)
    else:
        beyond = _beyond_opposed_moves(means, {"better": 1, "worse": -1}.get(estimate.change, 0))
    least = 0 if by_passes else _LEAST_SHARE * abs(estimate.control or 0)
    clear = {index for index in beyond if abs(means[index]) >= least}

    # Scores move a little on nearly every task, so of the other metrics only booleans count.
    flags = {name: sign_of(e) for name, e in comparison.metrics.items() if e.gating and e.rate}
    confirmed = _confirmed(comparison)
    moved = []
    for index, (row, gain) in enumerate(zip(comparison.rows, means, strict=True)):
        if row.label in confirmed and (confirmed[row.label] != Movement.FELL or gain < 0):
            movement = confirmed[row.label]
        elif index in clear:
            movement = Movement.FIXED if gain > 0 else Movement.REGRESSED
        elif row.status == "unpaired":
            movement = Movement.UNPAIRED
        else:
            way = gain or _other_gain(row, flags)
            movement = Movement.SAME if not way else Movement.ROSE if way > 0 else Movement.FELL
        moved.append(Moved(movement, row, gain, by_seed[index]))
    return sorted(moved, key=lambda each: (each.movement, -abs(each.gain)))


def worse_in(comparison: Comparison, metric: str) -> list[TaskRow]:
    """The tasks whose mean of another metric got worse, the furthest first."""
    sign = sign_of(comparison.metrics[metric])

    def gain(row: TaskRow) -> float:
        if metric == "passed":
            return row.candidate[0] - row.control[0]
        before, after = row.metrics.get(metric, (0, 0))
        return sign * (after - before)

    return sorted((row for row in comparison.rows if gain(row) < 0), key=gain)


def _pass_gains(row: TaskRow) -> list[float | None]:
    return [_PASS_GAINS.get((seed.control, seed.candidate)) for seed in row.seeds]


def _value_gains(row: TaskRow, primary: str, sign: int) -> list[float | None]:
    """A task's mean stands for its seeds where they have no value: pass^k, or an older report."""
    values: Sequence[tuple[float | None, float | None]] = row.values
    if len(values) != len(row.seeds):
        values = [row.metrics.get(primary, (None, None))] * len(row.seeds)
    return [
        None if a is None or b is None else 0 if math.isclose(a, b) else sign * (b - a)
        for a, b in values
    ]


def _beyond_seed_noise(means: Sequence[float], paired: Sequence[Sequence[float]]) -> Iterable[int]:
    """Benjamini-Hochberg in each direction, on how many tasks noise alone would move that far.

    A few seeds can agree by chance, so each move is set against the spread of every task whose
    seeds disagree, and then against its own. Spreads are not pooled, since the noisiest tasks
    make most of the large moves.
    """
    spreads = [
        math.dist(gains, [mean] * len(gains)) / math.sqrt(len(gains) - 1)
        if len(set(gains)) > 1
        else 0.0
        for mean, gains in zip(means, paired, strict=True)
    ]
    # Both sides are rounded, so that the time does not grow with the square of the tasks.
    noise = Counter(float(f"{spread:.2g}") for spread in spreads if spread)

    @cache
    def among_all(size: float) -> float:
        return sum(tasks * _normal_tail(size / spread) for spread, tasks in noise.items())

    def by_chance(index: int) -> float:
        seeds, spread = len(paired[index]), spreads[index]
        size = abs(means[index]) * math.sqrt(seeds)
        # Seeds that all agree are taken for coin tosses in both arms.
        own = _student_tail(size / spread, seeds - 1) if spread else 0.25**seeds
        return among_all(float(f"{size:.3g}")) + own

    for direction in (-1, 1):
        ranked = sorted((by_chance(i), i) for i, mean in enumerate(means) if direction * mean > 0)
        # The first task gets half of the rate, so that both directions together keep to it.
        passing = (
            rank
            for rank, (expected, _) in enumerate(ranked, 1)
            if expected <= FALSE_DISCOVERY_RATE * (rank - 0.5)
        )
        yield from (index for _, index in ranked[: max(passing, default=0)])


def _normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def _student_tail(t: float, df: int) -> float:
    """Wallace's normal approximation, since drawing a report does not load scipy."""
    return _normal_tail(math.sqrt(df * math.log1p(t * t / df)) * (8 * df + 1) / (8 * df + 3))


def _beyond_opposed_moves(means: Sequence[float], direction: int) -> Iterable[int]:
    """Moves in the suite's direction, as large as nine in ten opposed ones and far more common."""
    against = sorted(abs(mean) for mean in means if direction * mean < 0)
    noise = against[9 * len(against) // 10] if against else 0.0
    ranked = sorted((abs(mean), direction * mean > 0) for mean in means if direction * mean)
    along, opposed, smaller = len(ranked) - len(against), len(against), 0.0
    for size, is_along in ranked:
        if size > smaller and size >= noise and opposed <= _MOST_OPPOSED * along:
            return [index for index, mean in enumerate(means) if direction * mean >= size]
        along, opposed, smaller = along - is_along, opposed - (not is_along), size
    return []


def _confirmed(comparison: Comparison) -> dict[str, Movement]:
    """What fresh seeds said, by label. They outrank the planned ones."""
    found = comparison.confirmation
    if found is None:
        return {}
    return (
        dict.fromkeys(set(found.suspected) - set(found.unconfirmed), Movement.FELL)
        | dict.fromkeys(found.fixed, Movement.FIXED)
        | dict.fromkeys(found.broken, Movement.REGRESSED)
    )


def _other_gain(row: TaskRow, flags: Mapping[str, int]) -> float:
    """The worst change in the task's passes and gating booleans, or else the best."""
    gains = [flags[name] * (b - a) for name, (a, b) in row.metrics.items() if name in flags]
    gains.append({"regressed": -1, "fixed": 1}.get(row.status, 0))
    return min(gains) if min(gains) < 0 else max(gains)
