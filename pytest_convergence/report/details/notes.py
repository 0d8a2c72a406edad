"""What deserves a look although it may fail no gate, the weightiest first."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_convergence.model.result import Result
from pytest_convergence.report.decision import failed_gates
from pytest_convergence.report.signals import fired
from pytest_convergence.text import counted, listed, quoted

_MOST_OF_A_KIND = 4
_SIGNS = {
    "score_variance": "the scores hardly differ from task to task",
    "output_size_cv": "the outputs are all about one size",
    "search_utilization": "few of the allowed search rounds are used",
    "content_similarity": "different tasks get much the same answer",
}


def notes(result: Result) -> list[str]:
    several = len(result.comparisons) > 1
    sentences = [
        *_outside_the_trials(result),
        *_not_compared(result),
        *_lost_trials(result),
        *_fired_signals(result),
        *result.notes,
        *(
            f"{quoted(comparison.candidate)}: {note}" if several else note
            for comparison in result.comparisons
            for note in comparison.notes
        ),
    ]
    return [each for each in dict.fromkeys(sentences) if each not in result.summary]


def _outside_the_trials(result: Result) -> Iterator[str]:
    failures = result.run.failures
    for failure in failures[:_MOST_OF_A_KIND]:
        what = "The test" if failure.kind == "test" else "The teardown of"
        cause = f": {quoted(failure.message)}" if failure.message else ""
        yield f"{what} {quoted(failure.name)} failed{cause}."
    if rest := [failure.name for failure in failures[_MOST_OF_A_KIND:]]:
        yield f"These failed too: {listed(rest)}."


def _not_compared(result: Result) -> Iterator[str]:
    if against := result.run.against:
        kinds = {
            "An edit to the evals changed what these tasks ask, and is untested": against.untested,
            "Deleted tasks": against.deleted,
            "New tasks, which are not compared": against.unmatched,
        }
        for what, names in kinds.items():
            if names:
                yield f"{what}: {listed(names)}."


def _lost_trials(result: Result) -> Iterator[str]:
    lost = [(name, arm) for name, arm in result.arms.items() if arm.errored or arm.void]
    for name, arm in lost[:_MOST_OF_A_KIND]:
        counts = {"errored trial": arm.errored, "void trial": arm.void}
        trials = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        lead = ", most often" if len(arm.errors) > 1 else ":"
        cause = f"{lead} {quoted(arm.errors[0].name)}" if arm.errors else ""
        yield f"{quoted(name)} has {trials}{cause}."
    if any(arm.retries for arm in result.arms.values()):
        retries = [f"{arm.retries:,} in {quoted(name)}" for name, arm in result.arms.items()]
        yield f"Retries: {', '.join(retries[: 2 * _MOST_OF_A_KIND])}."


def _fired_signals(result: Result) -> Iterator[str]:
    """A sentence for the arms that have the same signs, unless a failed gate tells of them."""
    reported = {(gate.kind, gate.arm) for gate in failed_gates(result)}
    arms: dict[str, list[str]] = {}
    for arm, own in result.signals.items():
        names = [name for name in fired(own) if (name, arm) not in reported]
        signs = [_SIGNS.get(name) or f"{quoted(name)} fired" for name in names[:_MOST_OF_A_KIND]]
        if signs:
            arms.setdefault(", and ".join(signs), []).append(arm)
    for text, alike in list(arms.items())[:_MOST_OF_A_KIND]:
        yield f"In {listed(alike)}, {text}."
