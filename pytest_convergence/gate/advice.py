"""What a run could detect, and what would decide one that did not."""

from __future__ import annotations

from pytest_convergence.gate.estimates import change_text
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.power import sizing
from pytest_convergence.gate.power.sizing import POWER, Goal
from pytest_convergence.gate.power.suite import SuiteModel, fit_suite
from pytest_convergence.gate.promotion import Evidence
from pytest_convergence.model.result import Finding
from pytest_convergence.text import counted

_MOST_SEEDS = 20


def _fit(evidence: Evidence) -> SuiteModel | None:
    pairs, table = evidence.pairs, evidence.pairs.table
    arms = (table.trials[rows[0]].arm for rows in (pairs.control, pairs.candidate))
    return fit_suite(Pairs.of(table, *arms)) if len(pairs) else None


def detectable(evidence: Evidence) -> float | None:
    suite = _fit(evidence)
    return sizing.smallest_change(suite, "gain", POWER) if suite else None


def advise(evidence: Evidence) -> str:
    table = evidence.pairs.table
    primary = table.metrics[table.primary]
    delta = evidence.measured.delta if len(evidence.measured.pairs) else 0
    found = what_would_decide(_fit(evidence), primary.sign * delta)
    if not found.observed:
        return "Add tasks."
    size = change_text(abs(found.observed), primary)
    text = f"A change of {size} would show with about {counted(found.count, 'more task')}."
    if found.detail == "seeds_agree":
        return f"{text} The seeds agree, so add tasks, not seeds."
    return f"{text} So would --seeds {found.total} on these tasks." if found.total else text


def what_would_decide(suite: SuiteModel | None, gain: float) -> Finding:
    """How many more tasks (`count`), or how many seeds (`total`), would show the change seen."""
    if not suite or not gain:
        return Finding(kind="advice", fails=False)
    goal: Goal = "gain" if gain > 0 else "fall"
    change = min(abs(gain), sizing.largest_change(suite, goal)) or abs(gain)
    tasks = sizing.tasks_needed(suite, goal, change, POWER)
    varies = suite.difference.between_seeds > 0
    seeds = sizing.seeds_needed(suite, goal, change, POWER, _MOST_SEEDS) if varies else None
    return Finding(
        kind="advice",
        fails=False,
        observed=gain,
        count=_rounded(max(tasks - suite.tasks, 1)) if tasks else 0,
        total=max(seeds, suite.seeds + 1) if seeds else 0,
        detail="seeds_agree" if suite.seeds > 1 and not varies else "",
    )


def _rounded(count: int) -> int:
    """Up, to two significant digits: an estimate should not look exact."""
    step: int = 10 ** max(0, len(str(count)) - 2)
    return -(-count // step) * step
