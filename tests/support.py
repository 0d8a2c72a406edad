"""Rows for tests, and ways to look at a result."""

from pathlib import Path

ROOT = Path(__file__).parent.parent


def rows_of(arms, *, tasks=20, seeds=3):
    """Rows for arms given as functions of (task, seed) that return `passed`, fields, or None."""
    rows = []
    for arm, behave in arms.items():
        for task in range(tasks):
            for seed in range(1, seeds + 1):
                fields = behave(task, seed)
                if fields is not None:
                    fields = fields if isinstance(fields, dict) else {"passed": fields}
                    rows.append({"task": f"t{task:03}", "arm": arm, "seed": seed, **fields})
    return rows


def failed_gates(result):
    """The reason of each failed gate, by name."""
    return {gate.name: gate.reason for gate in result.gates if not gate.passed}
