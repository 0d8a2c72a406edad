"""What of a task's entry its fingerprint covers."""

import re
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_convergence.plugin.collect.fingerprint import Fingerprinter


@dataclass(slots=True)
class Question:
    text: str


def an_eval():
    pass


def fingerprint(entry, root="/checkout"):
    return Fingerprinter(Path(root)).fingerprint(an_eval, entry)


def looped(text):
    entry = [text]
    entry.append(entry)
    return entry


@pytest.mark.parametrize(
    "make",
    [
        Question,
        looped,
        lambda text: {"nested": [{"deep": text}]},
        lambda text: SimpleNamespace(text=text, _connection=object()),
        lambda text: np.array(["same"] * 2_000 + [text] + ["same"] * 2_000),
        lambda text: date(2020, 1, len(text)),
        lambda text: eval(f"lambda reply: {text!r} in reply"),
        lambda text: (object(), text.encode()),
    ],
)
def test_it_follows_the_value_and_not_the_object(make):
    assert fingerprint(make("one")) == fingerprint(make("one")) != fingerprint(make("other"))


def test_types_count_and_the_order_of_keys_and_the_checkout_s_path_do_not():
    assert len({fingerprint({"n": value}) for value in (1, "1", 1.0, True, [1])}) == 5
    assert fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1})
    assert fingerprint(Path("/checkout/doc")) == fingerprint(Path("/elsewhere/doc"), "/elsewhere")


def contains(word):
    return lambda reply: word in reply


class Contains:
    def __init__(self, word):
        self._word = word

    def __call__(self, reply):
        return self._word in reply


@pytest.mark.parametrize(
    "make",
    [
        contains,
        Contains,
        lambda word: partial(str.startswith, word),
        lambda word: re.compile("x" * 300 + word).search,
        lambda word: word.__eq__,
        lambda word: lambda reply, wanted=word: reply == wanted,
        lambda word: eval(f"lambda reply: reply in {{'Rome', {word!r}}}"),
        lambda word: eval(f"lambda reply: len(reply) {'<' if word == 'one' else '>'} 5"),
    ],
)
def test_every_part_of_a_check_counts(make):
    assert fingerprint(make("one")) == fingerprint(make("one")) != fingerprint(make("other"))


def test_checks_that_differ_in_an_operator_differ():
    checks = [lambda n: n < 5, lambda n: n > 5]

    def alone():
        return lambda n: n >= 5

    assert len({fingerprint(check) for check in [*checks, alone()]}) == 3
