"""What each signal is: when it fires, what it needs, and what to try when it does."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pytest_convergence.model.settings import Settings, SignalRule

FEWEST_VALUES = 3
SENTENCE, LONG_OUTPUT = 20, 200  # characters


class Kind(NamedTuple):
    threshold: float
    fires: Literal["below", "above"]
    needs: str
    diagnosis: str
    interventions: tuple[str, str, str]


SIGNALS = {
    "score_variance": Kind(
        0.05,  # of the score range
        "below",
        "Record `score` on at least 3 trials.",
        "The judge gives nearly one score to everything: their standard deviation is {}.",
        (
            "Rotate the rubric, or add a judge that rewards novelty.",
            "Loosen the pass threshold for a while, so that unusual answers survive.",
            "Add a pass with a higher temperature or more depth.",
        ),
    ),
    "output_size_cv": Kind(
        0.10,
        "below",
        "Record `output` on at least 3 trials whose `task_type` is not a short one.",
        "Outputs have nearly one size, whatever the task: their spread is {} of their mean.",
        (
            "Vary the output budget from task to task.",
            "Add tasks that call for other formats.",
            "Check whether the instruction forces one structure on every answer.",
        ),
    ),
    "search_utilization": Kind(
        0.45,
        "below",
        "Record `search_rounds` on at least 3 trials that search.",
        "Search stops early: it uses {} of the rounds that it may.",
        (
            "Let more rounds through that add little that is new.",
            "Demand stronger evidence of saturation before search stops.",
            "Add topics that the system knows little about.",
        ),
    ),
    "content_similarity": Kind(
        0.65,
        "above",
        "Record `output` on at least 2 different tasks.",
        "Different tasks get much the same text: consecutive outputs are {} alike.",
        (
            "Leave out the memory of earlier runs on some runs.",
            "Rotate the prompts that summarise.",
            "Keep raw excerpts beside their summaries.",
        ),
    ),
}


def rule_for(name: str, settings: Settings) -> SignalRule:
    rule = settings.signals.get(name)
    return rule if isinstance(rule, SignalRule) else SignalRule()
