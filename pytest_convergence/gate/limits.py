"""Gates on one arm by itself, which hold in every mode."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from pytest_convergence.gate.estimates import level_text
from pytest_convergence.gate.table import ERRORED, MISSED, TrialTable
from pytest_convergence.model.result import Gate
from pytest_convergence.text import counted, listed, quoted

_SHOWN_PROBLEMS = 5


def gate(kind: str, arm: str, problems: Iterable[str], otherwise: str) -> Gate:
    """A gate that fails with its problems, or passes with the reason `otherwise`."""
    found = list(dict.fromkeys(problems))
    reason = " ".join(found[:_SHOWN_PROBLEMS]) or otherwise
    if len(found) > _SHOWN_PROBLEMS:
        reason += f" There are {len(found) - _SHOWN_PROBLEMS:,} more."
    return Gate(name=f"{kind}[{arm}]", kind=kind, arm=arm, passed=not found, reason=reason)


def limit_gates(
    table: TrialTable, arm: str, increases: Iterable[str] | None = None
) -> Iterator[Gate]:
    """`increases` are the metrics past their `max_increase`, where arms are compared."""
    if any(
        rule.max is not None
        or rule.min is not None
        or (rule.max_increase is not None and increases is not None)
        for rule in table.settings.metrics.values()
    ):
        problems = [*_past_bounds(table, arm), *(increases or ())]
        yield gate("limits", arm, problems, "No metric passed its limits.")
    if table.critical.any():
        otherwise = f"No miss on {counted(int(table.critical.sum()), 'critical task')}."
        yield gate("critical", arm, _missed_critical(table, arm), otherwise)


def _past_bounds(table: TrialTable, arm: str) -> Iterator[str]:
    for name, rule in table.settings.metrics.items():
        if name not in table.metrics:
            continue
        means = table.task_means(table.rows[arm], name)[1]
        for key, bound, side in (("max", rule.max, 1), ("min", rule.min, -1)):
            if (
                bound is not None
                and len(means)
                and side * (means.mean() - bound) > 1e-9 * abs(bound)
            ):
                value, limit = (level_text(x, table.metrics[name]) for x in (means.mean(), bound))
                yield (
                    f"{quoted(name)} is {value}, past its `{key}` of {limit}. "
                    "Improve it, or change the limit."
                )


def _missed_critical(table: TrialTable, arm: str) -> Iterator[str]:
    rows = table.rows[arm]
    missed = np.unique(table.task[rows[np.isin(table.outcome[rows], (MISSED, ERRORED))]])
    if labels := [table.label(task) for task in missed[table.critical[missed]].tolist()]:
        yield (
            f"{quoted(arm)} missed {counted(len(labels), 'critical task')}: {listed(labels)}. "
            "A critical task must pass on every seed."
        )
