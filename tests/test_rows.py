import random
from decimal import Decimal

import numpy as np
import pytest

from pytest_convergence import InputError
from pytest_convergence.model.rows import check_recorded, trial_from_row, trials_from_rows

KEY = {"task": "t", "arm": "a", "passed": True}


def test_numpy_values_and_decimals_become_plain():
    recorded = check_recorded(
        {
            "score": np.float64(0.5),
            "scores": np.arange(2),
            "cost_usd": Decimal("0.25"),
            "ok": np.True_,
        }
    )
    assert recorded == {"score": 0.5, "scores": [0, 1], "cost_usd": 0.25, "ok": True}
    assert [type(value) for value in recorded.values()] == [float, list, float, bool]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"score": float("nan")}, "finite"),
        ({"scores": [1, float("inf")]}, "finite"),
        ({"mine": float("nan")}, "finite"),
        ({"score": "7"}, "`score` cannot be `7`"),
        ({"cost_usd": -1}, ">= 0"),
        ({"output": 3}, "Expected `str"),
        ({"hallucination": 0.5}, "true or false"),
        ({"note": "text"}, "number or a boolean"),
        ({"passed": True}, "set by the plugin"),
    ],
)
def test_recording_refuses_what_cannot_be_measured(values, message):
    with pytest.raises(InputError, match=message):
        check_recorded(values)


def test_deep_nesting_is_refused():
    call = {}
    call["itself"] = call
    with pytest.raises(InputError, match="nested"):
        check_recorded({"tool_calls": [call]})


def test_blank_cells_and_nan_are_not_measured():
    trial = trial_from_row(
        KEY | {"cost_usd": "", "score": float("nan"), "mine": None, "note": "hi"}
    )
    assert (trial.cost_usd, trial.score, trial.metrics) == (None, None, None)


def test_a_lone_surrogate_is_spelled_out():
    assert trial_from_row(KEY | {"output": "a\ud800"}).output == "a\\ud800"


def test_an_outcome_overrides_passed():
    assert trial_from_row(KEY | {"outcome": "errored"}).passed is False


ODD = [None, "", float("nan"), 0, 1, True, 2.0, -1, 10**60, "1", "true", "é", "\ud800", ["a"], ()]
USUAL = {
    "task": ["t", "u", 7],
    "arm": ["a", "b"],
    "seed": [1, 2, np.int64(3)],
    "passed": [True, False],
    "outcome": ["passed", "missed", "errored", "void"],
    "slice": ["s", ("s", "r"), None],
    "critical": [True, None],
    "score": [0.5, 3, Decimal(2)],
    "scores": [[1, 2], (3,), None],
    "output": ["a  b", "", None],
    "tool_calls": [["search"], [{"tool": "x"}], None],
    "hallucination": [True, 0],
    "mine": [2, 0.5, None, "text"],
}


def test_rows_give_the_same_trials_together_as_one_by_one():
    def made(trials):
        try:
            return list(trials)
        except InputError as error:
            return str(error)

    rng, quick = random.Random(1), 0
    for _ in range(3_000):
        names = [name for name in USUAL if rng.random() < (0.9 if name in KEY else 0.4)]
        rows = [
            {name: rng.choice(ODD if rng.random() < 0.05 else USUAL[name]) for name in names}
            for _ in range(2)
        ]
        together = trials_from_rows(rows)
        quick += isinstance(together, list)
        assert made(together) == made(map(trial_from_row, rows)), rows
    assert quick > 1_500
