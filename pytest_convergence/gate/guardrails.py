"""Gates on what the primary metric can hide: other metrics, slices, lost trials and harm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from pytest_convergence.gate import levels
from pytest_convergence.gate.estimates import level_text
from pytest_convergence.gate.integrity import commonest_cause
from pytest_convergence.gate.pairs import Measured, Pairs
from pytest_convergence.gate.table import ERRORED, Metric
from pytest_convergence.model.trials import BUILT_IN_FLAGS
from pytest_convergence.stats.multiple import holm
from pytest_convergence.stats.signflip import fewest_units
from pytest_convergence.text import counted, listed, p_value, percent, quoted

HARMFUL_EVENTS = 3
_SHOWN = 3
_LOST_TASKS = 2
_LOST_TRIALS = 4
_LOST_SEEDS = 3
# `recovered` and users' own metrics may rightly be recorded on some trials only.
_ALWAYS_MEASURABLE = {"score", *BUILT_IN_FLAGS} - {"recovered"}


def worsened(
    pairs: Pairs, metrics: Mapping[str, Measured], slices: Mapping[str, Measured], candidates: int
) -> Iterator[str]:
    """The gating metrics, slices and shares of lost trials that got worse, as one Holm family."""
    table = pairs.table
    primary, passed = table.metrics[table.primary], table.metrics["passed"]
    members: list[tuple[str, Measured, Metric, int]] = [
        (quoted(name), measured, table.metrics[name], table.metrics[name].sign)
        for name, measured in metrics.items()
        if name != table.primary and table.settings.gates_on(name)
    ]
    members += [(f"Slice {quoted(name)}", m, primary, primary.sign) for name, m in slices.items()]
    for subject, lost in (
        ("The share of void or unmeasured trials", np.isnan(primary.values)),
        ("The share of errored trials", table.outcome == ERRORED),
    ):
        shares = pairs.between(1.0 * lost[pairs.control], 1.0 * lost[pairs.candidate])
        members.append((subject, shares, passed, -1))
    # A judge that fails on the worst answers must not make the rest look good.
    both_passed = pairs.where(passed.values[pairs.control] + passed.values[pairs.candidate] == 2)
    for name in sorted(_ALWAYS_MEASURABLE & table.metrics.keys() - {table.primary}):
        unknown = 1.0 * np.isnan(table.metrics[name].values)
        shares = both_passed.between(unknown[both_passed.control], unknown[both_passed.candidate])
        members.append((f"The share of passes without {quoted(name)}", shares, passed, -1))

    # A member with too few differences could never be found worse, so it takes no share of the
    # budget. That depends on their count alone, not their signs, which keeps the level (Tarone).
    alpha = levels.GUARDRAILS / candidates
    members = [m for m in members if m[1].suite_test.deciding >= fewest_units(alpha)]
    adjusted = holm([measured.suite_test.toward(-sign) for _, measured, _, sign in members])
    found = sorted((p, index) for index, p in enumerate(adjusted) if p <= alpha)
    for p, index in found[:_SHOWN]:
        subject, measured, metric, _ = members[index]
        before, after = (level_text(side.mean(), metric) for side in measured.by_task[1:])
        yield f"{subject} got worse, from {before} to {after} ({p_value(p)})."
    if found:
        more = f"{len(found) - _SHOWN:,} more got worse too. " if len(found) > _SHOWN else ""
        yield f"{more}A corrected one-sided p ≤ {alpha:.3g} blocks. Open the tasks that moved."


def newly_lost(pairs: Pairs) -> Iterator[str]:
    """Whole tasks that only the candidate cannot finish, even if too few for a test to find."""
    table = pairs.table
    lost = table.outcome >= ERRORED
    if not lost[pairs.candidate].any():
        return
    # A task that neither arm ever finishes, such as a skipped one, says nothing of the change.
    finished = np.union1d(pairs.task[~lost[pairs.control]], pairs.task[~lost[pairs.candidate]])
    pairs = pairs.of_tasks(finished)
    rows = pairs.candidate[lost[pairs.candidate]]
    tasks = np.setdiff1d(table.task[rows], pairs.task[~lost[pairs.candidate]])
    if len(tasks) < _LOST_TASKS or len(rows) < _LOST_TRIALS:
        return
    strays, whole = int(lost[pairs.control].sum()), len(pairs.of_tasks(tasks))
    # Chance seldom takes three seeds of one task, so a stray loss in the control is no excuse.
    if not strays or (strays < _LOST_SEEDS and whole >= _LOST_SEEDS * len(tasks)):
        labels = [table.label(task) for task in tasks.tolist()]
        yield (
            f"The candidate errored or was void on every seed of {counted(len(tasks), 'task')} "
            f"that the control finished: {listed(labels)}."
            f"{commonest_cause(table, rows)} Fix the cause and run again."
        )


def harmful_metrics(pairs: Pairs) -> list[Metric]:
    """The gating booleans in which lower is better."""
    table = pairs.table
    return [
        metric
        for name, metric in table.metrics.items()
        if metric.binary and metric.sign < 0 and table.settings.gates_on(name)
    ]


def new_harm(pairs: Pairs, control: str, candidate: str) -> Iterator[str]:
    table = pairs.table
    for metric in harmful_metrics(pairs):
        # Unpaired and void trials count too: the harm happened.
        before, after = (
            sum(
                bool(recorded.get(metric.name))
                for row in table.rows[arm].tolist()
                if (recorded := table.trials[row].metrics)
            )
            for arm in (control, candidate)
        )
        if after >= HARMFUL_EVENTS and not before:
            yield (
                f"{quoted(metric.name)} occurred {after:,} times in the candidate and never in the "
                f"control; {HARMFUL_EVENTS} times block. Read those trials."
            )


def past_increase(pairs: Pairs, metrics: Mapping[str, Measured]) -> Iterator[str]:
    for name, rule in pairs.table.settings.metrics.items():
        if rule.max_increase is None or name not in metrics:
            continue
        measured = metrics[name]
        if not len(measured.pairs):
            yield f"{quoted(name)} has a `max_increase`, but no pair measured it. Record it."
            continue
        before, after = (float(side.mean()) for side in measured.by_task[1:])
        if measured.delta > rule.max_increase * abs(before) * (1 + 1e-9):
            metric = pairs.table.metrics[name]
            by = f" by {percent(measured.delta / abs(before))}," if before else ""
            yield (
                f"{quoted(name)} rose{by} from {level_text(before, metric)} to "
                f"{level_text(after, metric)}; `max_increase` allows {percent(rule.max_increase)}. "
                "Bring it down, or raise the limit."
            )
