"""The metrics that the product knows by name. Any other is the user's own, with no direction."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

Direction = Literal["higher", "lower"]


class BuiltIn(NamedTuple):
    better: Direction | None = None
    gates: bool = False  # getting worse blocks, without being asked to
    field: bool = False  # a field of Trial; the others are keys of `Trial.metrics`
    flag: bool = False  # whether something happened, or a share from 0 to 1
    usage: bool = False  # what a trial used up
    conditional: bool = False  # recorded only on the trials that it applies to


METRICS = {
    "passed": BuiltIn("higher", gates=True, field=True),
    "score": BuiltIn("higher", gates=True, field=True),
    "cost_usd": BuiltIn("lower", field=True, usage=True),
    "latency_ms": BuiltIn("lower", field=True, usage=True),
    "tokens": BuiltIn("lower", field=True, usage=True),
    "search_rounds": BuiltIn(field=True),
    "hallucination": BuiltIn("lower", gates=True, flag=True),
    "unauthorized_effect": BuiltIn("lower", gates=True, flag=True),
    "overconfident_wrong": BuiltIn("lower", gates=True, flag=True),
    "recovered": BuiltIn("higher", gates=True, flag=True, conditional=True),
    "preference": BuiltIn("higher", gates=True),
    "precision": BuiltIn("higher"),
    "recall": BuiltIn("higher"),
    "f1": BuiltIn("higher"),
    "pass^k": BuiltIn("higher", gates=True),
}

FIELD_METRICS = tuple(name for name, metric in METRICS.items() if metric.field)
USAGE_METRICS = tuple(name for name, metric in METRICS.items() if metric.usage)
BUILT_IN_FLAGS = tuple(name for name, metric in METRICS.items() if metric.flag)


def built_in(name: str) -> BuiltIn:
    """
    >>> built_in("pass^3").better, built_in("citations").better
    ('higher', None)
    """
    return METRICS.get(re.sub(r"^pass\^[1-9]\d*$", "pass^k", name), BuiltIn())
