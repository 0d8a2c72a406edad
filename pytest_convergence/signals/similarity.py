"""How alike the outputs for different tasks are."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations, pairwise
from operator import attrgetter
from statistics import fmean, median
from typing import TypeVar

from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Trial
from pytest_convergence.signals.kinds import FEWEST_VALUES, LONG_OUTPUT, SENTENCE, rule_for
from pytest_convergence.signals.reading import Measurement
from pytest_convergence.text import percent

T = TypeVar("T")

_COMPARED_CHARS = 4_000
_TWIN = 0.9  # the similarity of two outputs of one template
_MOST_PAIRS = 600
_TWIN_SAMPLE = 48
_PROBED = 100
_JSON = re.compile(r"""\s*(```\w*\s*)?(\[\s*)?\{\s*["']""")


def content_similarity(
    trials: Sequence[Trial],
    settings: Settings,
    *,
    load: Loader,
    label: Callable[[str], str],
    visible: Callable[[Trial], bool],
    in_log_order: bool,
) -> Measurement:
    written = [t for t in trials if t.behaviour is not None and t.output_bytes is not None]
    # Tool calls and a size can come without a text. Texts may be on disk, so first try a few.
    if any(load(trial).output is None for trial in _sample(written, _PROBED)):
        written = [trial for trial in written if load(trial).output is not None]
    if not in_log_order:
        written.sort(key=attrgetter("task"))
        written.sort(key=attrgetter("seed"))
    firsts = [
        index
        for index, (first, second) in enumerate(pairwise(written))
        if in_log_order or first.seed == second.seed
    ]
    neighbours = [(index, index + 1) for index in _sample(firsts, _MOST_PAIRS)]
    if not neighbours:
        return Measurement(trials=written)

    @cache
    def text(index: int) -> str:
        return (load(written[index]).output or "")[:_COMPARED_CHARS]

    alike = _difflib if rule_for("content_similarity", settings).method == "difflib" else _indel
    values = [alike(text(first), text(second)) for first, second in neighbours]
    ranked = [pair for _, pair in sorted(zip(values, neighbours, strict=True), key=lambda v: -v[0])]

    seen = sorted({index for pair in neighbours for index in pair})
    long = _sample([index for index in seen if len(text(index)) >= LONG_OUTPUT], _TWIN_SAMPLE)
    twins: set[int] = set()
    twin_pairs = []
    for first, second in combinations(long, 2):
        related = not in_log_order and written[first].task == written[second].task
        known = first in twins and second in twins
        if not related and not known and _indel(text(first), text(second), _TWIN) > _TWIN:
            twins |= {first, second}
            twin_pairs.append((first, second))
    # Two twins among a handful of long outputs in a suite of short ones are no collapse.
    enough = len(long) >= min(_TWIN_SAMPLE, max(FEWEST_VALUES, len(seen) // 4))
    twin_share = len(twins) / len(long) if enough else 0.0

    templates = (
        f"Outputs fall into a few templates: {percent(twin_share)} of the long ones have a near "
        "twin in another task."
    )
    alike_first = (twin_pairs if twin_share > 0.5 else []) + ranked
    shown = next((pair for pair in alike_first if all(visible(written[i]) for i in pair)), ())
    length = median(len(text(index)) for index in seen)
    short_json = length < LONG_OUTPUT and fmean(bool(_JSON.match(text(i))) for i in seen) > 0.5
    return Measurement(
        value=fmean(values),
        trials=[written[first] for first, _ in neighbours],
        values=[1 - value for value in values],
        # Labels are either equal or unlike.
        usual_deviation=0.6 if length < SENTENCE else Measurement.usual_deviation,
        details={
            "least": min(values),
            "most": max(values),
            "most_alike": " and ".join(label(written[index].task) for index in shown) or None,
            "twin_share": twin_share,
            "median_length": length,
            **({"format": "JSON"} if short_json else {}),
        },
        examples=tuple((written[index].task, written[index].seed) for index in shown),
        why=templates if twin_share > 0.5 else "",
    )


def _sample(items: list[T], most: int) -> list[T]:
    """At random rather than evenly spaced, which could fall in step with alternating templates."""
    return items if len(items) <= most else random.Random(0).sample(items, most)


def _indel(first: str, second: str, cutoff: float = 0) -> float:
    from rapidfuzz.distance import Indel

    return Indel.normalized_similarity(first, second, score_cutoff=cutoff)


def _difflib(first: str, second: str) -> float:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, first, second).ratio()
