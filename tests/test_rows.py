import dataclasses
import random
from decimal import Decimal

import numpy as np
import pytest

from pytest_convergence import InputError
from pytest_convergence.model.rows import check_recorded, trial_from_row, trials_from_rows
from pytest_convergence.model.trials import Message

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
        ({"hallucination": 1.5}, "a share from 0 to 1"),
        ({"messages": 3}, "a list of turns"),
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


def test_a_nested_metric_never_takes_the_place_of_a_field():
    nested = {"passed": 3, "seed": 9, "score": 2, "tokens": 5, "depth": 1}
    trial = trial_from_row(KEY | {"passed": False, "score": 1, "metrics": nested})
    assert (trial.passed, trial.seed, trial.score, trial.tokens) == (False, 1, 1, 5)
    assert trial.metrics == {"metrics.passed": 3, "metrics.seed": 9, "metrics.score": 2, "depth": 1}


@pytest.mark.parametrize("value", ["small talk", "margin", 7.5, ["a"], {"sent": "b"}])
def test_a_column_that_is_only_named_like_a_field_of_ours_is_dropped(value):
    names = ("purpose", "transcript", "call_counts", "replayed", "messages")
    assert trial_from_row(KEY | dict.fromkeys(names, value)) == trial_from_row(KEY)


def test_a_blank_score_that_alone_judges_a_row_leaves_it_unmeasured():
    rows = [{"task": n, "arm": "a", "score": score} for n, score in enumerate([0, np.nan, ""])]
    assert [(t.outcome, t.judge_failed) for t in trials_from_rows(rows)] == [
        ("passed", False),
        *[("void", True)] * 2,
    ]


def test_rows_that_have_only_a_score_may_stand_among_rows_that_have_passed():
    rows = [KEY | {"passed": False}, {"task": "u", "arm": "a", "score": 2}]
    assert [trial.outcome for trial in trials_from_rows(rows)] == ["missed", "passed"]
    with pytest.raises(InputError, match="`task` has no value"):
        list(trials_from_rows([{}]))


def test_behaviour_differs_by_anything_but_a_providers_call_id():
    def differ(field, *values):
        return len({trial_from_row(KEY | {field: value}).behaviour for value in values}) > 1

    assert differ("output", "a b", "a  b")
    assert differ("tool_calls", [{"tool": "get", "id": 7}], [{"tool": "get", "id": 8}])
    assert not differ("tool_calls", *([{"name": "get", "args": {}, "id": n}] for n in (7, 8)))


def test_a_flag_may_be_a_share():
    assert trial_from_row(KEY | {"hallucination": "0.25"}).metrics == {"hallucination": 0.25}


@pytest.mark.parametrize(
    ("label", "spellings"),
    [
        ("true", [True, np.True_, "TRUE", "True "]),
        ("2", [2, 2.0, np.int64(2), "2", "2.0", "2,0"]),
        ("1,000", ["1,000"]),
        ("007", ["007"]),
    ],
)
def test_a_label_has_one_spelling(label, spellings):
    for value in spellings:
        assert trial_from_row(KEY | {"expected": value}).expected == label
        assert check_recorded({"predicted": value}) == {"predicted": label}


class SdkObject:
    def __init__(self, **fields):
        self.fields = fields

    def model_dump(self):
        return self.fields


@dataclasses.dataclass
class Turn:
    role: str
    content: str


CALL = {"name": "add", "arguments": '{"a": 1}'}
CONVERSATIONS = {
    "openai chat": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        SdkObject(role="assistant", content=None, tool_calls=[{"id": "x", "function": CALL}]),
        {"role": "tool", "content": "2"},
    ],
    "openai responses": [
        Turn("user", "Hi"),
        {"type": "function_call", **CALL},
        {"type": "function_call_output", "output": "2"},
    ],
    "anthropic": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [SdkObject(type="tool_use", name="add", input={"a": 1})]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "2"}]}]},
    ],
    "langchain": [
        ("human", "Hi"),
        SdkObject(type="ai", content="", tool_calls=[{"name": "add", "args": {"a": 1}}]),
        SdkObject(type="tool", content="2"),
    ],
}


@pytest.mark.parametrize("form", CONVERSATIONS)
def test_every_providers_messages_take_one_form(form):
    expected = (
        Message(role="user", content="Hi"),
        Message(role="assistant", tool_calls=({"name": "add", "arguments": {"a": 1}},)),
        Message(role="tool", content="2"),
    )
    given = {"messages": CONVERSATIONS[form]}
    for row in (given, check_recorded(given), {"messages": expected}):
        assert trial_from_row(KEY | row).messages == expected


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

    rng, valid = random.Random(1), 0
    for _ in range(1_000):
        names = [name for name in USUAL if rng.random() < (0.9 if name in KEY else 0.4)]
        rows = [
            {name: rng.choice(ODD if rng.random() < 0.05 else USUAL[name]) for name in names}
            for _ in range(2)
        ]
        together = made(trials_from_rows(rows))
        valid += isinstance(together, list)
        assert together == made(map(trial_from_row, rows)), rows
    assert valid > 500
