"""Simulated pipelines, healthy and collapsing, for the tests and the benchmark."""

import random

from pytest_convergence.gate.comparison import contrasts_of
from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.rules import gates_of
from pytest_convergence.model.rows import trials_from_rows
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings

_letters = random.Random(0)
WORDS = ["".join(_letters.choices("abcdefghijklmnoprstuvwy", k=3 + n % 6)) for n in range(3_000)]


def _text(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


# What one trial records. `task` is a generator that gives the same draws on all seeds and arms.
HEALTHY = {
    "even scores, prose, search": lambda rng, task: {
        "score": rng.uniform(3, 10),
        "output": _text(rng, rng.randint(30, 80)),
        "search_rounds": rng.randint(2, 5),
    },
    "whole scores around 7": lambda rng, task: {"score": min(10, round(rng.gauss(7, 1)))},
    "scores that follow the task": lambda rng, task: {
        "score": min(10, task.gauss(6, 1) + rng.gauss(0, 0.2))
    },
    "sizes within a fifth": lambda rng, task: {"output_bytes": round(rng.gauss(1000, 200))},
    "one to five searches": lambda rng, task: {"search_rounds": rng.randint(1, 5)},
    "three labels": lambda rng, task: {
        "output": (task if rng.random() < 0.8 else rng).choice(["billing", "refund", "other"])
    },
    "mostly 9, at times 3": lambda rng, task: {"score": 3 if rng.random() < 0.15 else 9},
    "near 9, at times 3": lambda rng, task: {
        "score": 3 if rng.random() < 0.08 else rng.gauss(9, 0.1)
    },
}


def unchanged_rows(record, tasks, seeds, rng):
    suite = rng.random()
    return [
        {"task": f"t{task}", "arm": arm, "seed": seed, "passed": True}
        | record(rng, random.Random(f"{suite} {task}"))
        for arm in "ab"
        for task in range(tasks)
        for seed in range(1, seeds + 1)
    ]


def fired_and_failed(rows):
    """Whether a signal fires in the candidate, and whether one fails the run."""
    data = RunData.of(list(trials_from_rows(rows)), Settings(gate="none"), Run())
    signals, [contrast] = data.signals["b"], contrasts_of(data)
    return (
        any(signal.status == "warn" for signal in signals.values()),
        any(gate.kind in signals and not gate.passed for gate in gates_of(contrast)),
    )
