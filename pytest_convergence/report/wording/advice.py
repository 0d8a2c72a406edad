"""What would decide a run that showed nothing."""

from __future__ import annotations

from pytest_convergence.model.result import Finding, Result
from pytest_convergence.report.wording.base import Wording, change_text, words
from pytest_convergence.text import counted


@words("advice")
def _advice(found: Finding, result: Result) -> Wording:
    comparison = next(each for each in result.comparisons if each.candidate == found.arm)
    noun = "task" if comparison.clusters is None else "clustered task"
    if found.detail == "no_room":
        return Wording("The control leaves no room for a gain. Add tasks that it fails.")
    if found.observed is None or not found.count:
        return Wording("Too few tasks have a result in both arms to show a change. Add tasks.")

    size, more = change_text(abs(found.observed), found.rate), counted(found.count, f"more {noun}")
    if comparison.heldout:
        more += ", visible and held out in the present shares" + "," * (found.detail != "no_change")
    if found.detail == "no_change":
        return Wording(f"No change was seen. To find a gain of {size}, add about {more}.")
    change = "gain" if found.observed > 0 else "loss"
    text = f"If the {change} of {size} is real, about {more} would show it."
    if found.total and result.run.source == "compare":
        text += f" So would {found.total} runs of each task."
    elif found.total:
        text += f" So would --seeds {found.total} on these tasks."
    elif found.detail == "seeds_agree":
        text += " The seeds agree, so add tasks, not seeds."
    return Wording(text)
