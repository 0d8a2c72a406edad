"""The classes that trials recorded as `predicted` and `expected`, for precision, recall and F1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from pytest_convergence.model.trials import Trial
from pytest_convergence.stats import Floats, Ints
from pytest_convergence.stats.classification import NO_CLASS, Predictions

# `predicted=True` against `expected=1` is common.
_YES, _NO = "true", "false"
_SPELLINGS = {"true": _YES, "1": _YES, "yes": _YES, "false": _NO, "0": _NO, "no": _NO}


class Classes(Struct, frozen=True):
    """The labels of the table's rows."""

    scored: tuple[str, ...]  # the positive class of two, or else all that are expected
    labelled_row: Ints  # for each task, a row that has its labels
    expected: Ints
    predicted: Ints
    correct: Floats  # NaN where a label is lacking

    @classmethod
    def of(cls, trials: Sequence[Trial], task: Ints) -> Classes | None:
        """A trial that errored before it could record its labels is wrong about its task's."""
        known = {
            trial.task: trial.expected
            for trial in trials
            if trial.predicted is not None and trial.expected is not None
        }
        if not known:
            return None
        predicted = [_label(trial.predicted) for trial in trials]
        expected = [
            _label(known.get(trial.task) if trial.predicted is None else trial.expected)
            for trial in trials
        ]
        correct = [
            np.nan
            if wanted is None or (given is None and trial.outcome != "errored")
            else wanted == given
            for trial, wanted, given in zip(trials, expected, predicted, strict=True)
        ]
        scored = _scored(Counter(filter(None, expected)))
        codes: dict[str | None, int] = {name: code for code, name in enumerate(scored)}
        expected_codes, predicted_codes = (
            np.array([codes.get(label, NO_CLASS) for label in side])
            for side in (expected, predicted)
        )
        given = np.array([label is not None for label in predicted])
        wrong = _wrong(expected_codes, len(scored))
        labelled_row = np.zeros(task.max() + 1, dtype=np.intp)
        labelled_row[task[given]] = np.flatnonzero(given)
        return cls(
            scored,
            labelled_row,
            expected_codes,
            np.where(given, predicted_codes, wrong),
            np.array(correct, float),
        )

    @property
    def guessed(self) -> str | None:
        """The positive class, where only its rarity made it so."""
        return self.scored[0] if len(self.scored) == 1 and self.scored != (_YES,) else None

    def any_scored(self, rows: Ints, tasks: Ints) -> bool:
        return bool((self.expected[self._held(rows, tasks)] != NO_CLASS).any())

    def predictions(self, measure: str, rows: Ints, tasks: Ints, correct: Floats) -> Predictions:
        """These rows' answers. Where `correct` overrules them, as in a worst case, it holds."""
        rows = self._held(rows, tasks)
        expected = self.expected[rows]
        assumed = np.where(correct >= 1, expected, _wrong(expected, len(self.scored)))
        predicted = np.where(correct == self.correct[rows], self.predicted[rows], assumed)
        weights = 1 / np.bincount(tasks)[tasks]
        return Predictions(expected, predicted, weights, len(self.scored), measure)

    def _held(self, rows: Ints, tasks: Ints) -> Ints:
        """A worst case adds rows for absent trials, which take their task's labels."""
        return np.where(rows < len(self.expected), rows, self.labelled_row[tasks])


def _label(text: str | None) -> str | None:
    return None if text is None else _SPELLINGS.get(text.lower(), text or "(empty)")


def _scored(counts: Counter[str]) -> tuple[str, ...]:
    """Predicted labels have no say, so an arm that invents one cannot change what is measured."""
    names = sorted(counts)
    if len(names) > 2:
        return tuple(names)
    if _YES in names or names == [_NO]:
        return (_YES,)
    # Of two other names the rarer is the one to be found; flagging nothing must not score well.
    return (min(reversed(names), key=counts.__getitem__),)


def _wrong(expected: Ints, classes: int) -> Ints:
    """The worst answer: of two classes the other one, and else none."""
    return np.where((classes == 1) & (expected == NO_CLASS), 0, NO_CLASS)
