"""Precision, recall and F1 of a whole suite, and the difference between two arms in one of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_convergence.stats import Floats, Ints
from pytest_convergence.stats.signflip import SignFlip

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_CLASS = -1
# Each measure is the hits over a mean of the predicted and the expected count. This is the
# predicted count's share in that mean.
MEASURES = {"precision": 1.0, "recall": 0.0, "f1": 0.5}
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 9_999, 999
_MOST_DRAWS = 2_000_000  # resamples times units, which sets the time
_BATCH = 200


@dataclass(frozen=True)
class Predictions:
    """One arm's answers. Classes count from 0, and `NO_CLASS` is any that is not scored.

    The measure is the mean over the classes that are expected at least once (the macro average).
    A class that is never predicted has a precision of 0.
    """

    expected: Ints
    predicted: Ints
    weights: Floats  # the answers to one task add up to 1
    classes: int
    measure: str

    @cached_property
    def _terms(self) -> tuple[Ints, Ints, Floats]:
        """What each answer adds to the classes' hits, predicted counts and expected counts."""
        hit = np.where(self.expected == self.predicted, self.expected, NO_CLASS)
        cells = np.stack([hit, self.predicted, self.expected])
        part, answer = np.nonzero(cells != NO_CLASS)
        return answer, part * self.classes + cells[part, answer], self.weights[answer]

    @cached_property
    def totals(self) -> Floats:
        _, column, weight = self._terms
        return np.bincount(column, weight, 3 * self.classes).astype(float)

    def counts_by(self, units: Ints) -> csr_array[np.float64]:
        """The totals of each unit. Units are numbered from 0."""
        from scipy.sparse import csr_array

        answer, column, weight = self._terms
        shape = int(units.max()) + 1, 3 * self.classes
        return csr_array((weight, (units[answer], column)), shape=shape)

    def score(self, totals: Floats) -> Floats:
        """The measure, for each set of totals along the last axis."""
        hits, predicted, expected = np.split(totals, 3, axis=-1)
        share, present = MEASURES[self.measure], expected > 1e-9
        counts = np.maximum(share * predicted + (1 - share) * expected, 1e-9)
        ratios = np.where(hits > 1e-9, hits, 0) / counts
        scores: Floats = (ratios * present).sum(axis=-1) / np.maximum(present.sum(axis=-1), 1)
        return scores

    @cached_property
    def _slopes(self) -> Floats:
        """How the measure moves with each total, times the number of tasks."""
        hits, predicted, expected = np.split(self.totals, 3)
        share, present = MEASURES[self.measure], expected > 0
        count = share * predicted + (1 - share) * expected
        per_hit = self.weights.sum() * present / max(present.sum(), 1) / np.where(count, count, 1)
        per_count = -per_hit * hits / np.where(count, count, 1)
        return np.concatenate([per_hit, share * per_count, (1 - share) * per_count])

    def pseudo_values(self) -> Floats:
        """A value for each answer, whose mean is the measure and whose variance is the measure's.

        Each is the measure plus that answer's influence on it (the delta method).
        """
        answer, column, _ = self._terms
        influence = np.bincount(answer, self._slopes[column], len(self.expected))
        return np.asarray(influence + self.score(self.totals), dtype=float)

    @property
    def leverage(self) -> float:
        """How far another answer could move a pseudo-value, at most."""
        per_hit, per_predicted, _ = np.split(self._slopes, 3)
        others = -per_predicted.min() if self.classes > 1 else 0
        return float(max((per_hit + per_predicted).max() + others, -per_predicted.min()))


def swap_test(control: Predictions, candidate: Predictions, units: Ints) -> SignFlip:
    """Could the difference be noise, were each unit's answers as likely to be the other arm's?

    A permutation test: exact where up to 13 units differ, and else on seeded resamples.
    """
    from scipy.stats import permutation_test

    change = candidate.counts_by(units) - control.counts_by(units)
    change = change[np.flatnonzero(abs(change).sum(axis=1) > 1e-9)]
    middle = (control.totals + candidate.totals) / 2

    def difference(signs: Floats, axis: int = -1) -> Floats:
        half = np.asarray(signs @ change) / 2
        return (control.score(middle + half) - control.score(middle - half)).round(12)

    signs = np.ones(change.shape[0])
    sign = int(np.sign(difference(signs)))
    if len(signs) < 2 or not sign:
        return SignFlip(1.0, sign, len(signs))
    found = permutation_test(
        (signs,),
        difference,
        permutation_type="samples",
        **_resampling(len(signs) + control.classes),
    )
    return SignFlip(float(found.pvalue), sign, len(signs))


def bootstrap_interval(
    control: Predictions, candidate: Predictions, units: Ints
) -> tuple[float, float] | None:
    """The 95% percentile interval of the difference, or None for under two units."""
    from scipy.stats import bootstrap

    before, after = control.counts_by(units), candidate.counts_by(units)
    count = before.shape[0]
    if count < 2:
        return None

    def difference(chosen: Ints, axis: int = -1) -> Floats:
        rows = np.atleast_2d(chosen)
        times = np.stack([np.bincount(row, minlength=count) for row in rows])
        return (control.score(times @ after) - control.score(times @ before)).reshape(
            chosen.shape[:-1]
        )

    low, high = bootstrap(
        (np.arange(count),),
        difference,
        method="percentile",
        **_resampling(4 * (count + control.classes)),
    ).confidence_interval
    # Resampling cannot imagine an answer unlike those it saw, so allow for two such tasks.
    unseen = 2 * max(control.leverage, candidate.leverage) / count
    seen = float(difference(np.arange(count)))
    return max(-1.0, min(float(low), seen - unseen)), min(1.0, max(float(high), seen + unseen))


def _resampling(units: int) -> dict[str, Any]:
    return {
        "n_resamples": min(_MOST_RESAMPLES, max(_FEWEST_RESAMPLES, _MOST_DRAWS // units)),
        "vectorized": True,
        "batch": _BATCH,
        "random_state": np.random.default_rng(0),
    }
