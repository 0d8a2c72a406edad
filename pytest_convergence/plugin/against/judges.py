"""What the judges' requests reveal of a grader."""

from __future__ import annotations

from pytest_convergence.model.trials import Trial


def judged_differently(first: Trial, second: Trial) -> bool:
    """Whether two whole trials behaved alike, and yet sent their judges different requests."""
    pair = first, second
    if first.behaviour is None or first.behaviour != second.behaviour:
        return False
    if any(trial.outcome not in ("passed", "missed") for trial in pair):
        return False
    one, other = ({c.request: c.source for c in t.transcript or () if c.judging} for t in pair)
    # A later request may quote an earlier answer, which is the same only if it was drawn once.
    drawn_twice = any(one[each] == other[each] == "sent" for each in one.keys() & other.keys())
    # The candidate's trial also holds the calls that compare the two outputs.
    return bool(one.keys() - other.keys() and other.keys() - one.keys()) and not drawn_twice
