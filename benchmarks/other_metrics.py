"""False promotions and false passes with F1, pass^k or preference as the primary metric.

python -m benchmarks.other_metrics [RUNS]
"""

import sys

import numpy as np

from benchmarks.common import show
from pytest_convergence.model.settings import Settings
from tests.power.populations import ARMS, gate_passes, trial


def classifier(tasks, shares, recalls, seeds=1):
    """`shares` are the classes' sizes, and `recalls` each arm's chance to be right in each."""

    def draw(rng):
        expected = np.repeat(
            np.arange(len(shares)), np.rint(np.multiply(shares, tasks)).astype(int)
        )
        luck = rng.random((2, tasks, 1)).repeat(seeds, axis=2)  # the seeds of a task agree
        right = luck < np.array(recalls)[:, expected, None]
        other = (expected[:, None] + rng.integers(1, len(shares), (2, tasks, 1))) % len(shares)
        return [
            trial(str(t), ARMS[a], s, True, expected=str(expected[t]), predicted=str(label))
            for (a, t, s), label in np.ndenumerate(np.where(right, expected[:, None], other))
        ]

    return draw


def agent(tasks, seeds, rates=None):
    """Without `rates`, the arms are equally good, on different tasks."""

    def draw(rng):
        chances = rng.beta(2, 0.7, (2, tasks, 1)) if rates is None else np.reshape(rates, (2, 1, 1))
        passes = rng.random((2, tasks, seeds)) < chances
        return [trial(str(t), ARMS[a], s, bool(p)) for (a, t, s), p in np.ndenumerate(passes)]

    return draw


def judge(tasks, seeds, win, loss):
    def draw(rng):
        values = rng.choice([1, 0, 0.5], tasks, p=[win, loss, 1 - win - loss]).tolist()
        return [
            trial(str(t), arm, s, True, metrics={"preference": value} if arm == ARMS[1] else None)
            for t, value in enumerate(values)
            for arm in ARMS
            for s in range(seeds)
        ]

    return draw


_FIFTH, _FOUR = (0.8, 0.2), (0.4, 0.3, 0.2, 0.1)
NO_BETTER = [
    ("f1", "100 × 3, a fifth positive", classifier(100, _FIFTH, [(0.9, 0.7)] * 2, 3)),
    # Both have an F1 of 2/3: one flags half of the positives, the other all, and as many more.
    ("f1", "200 × 1, recall traded", classifier(200, _FIFTH, [(1, 0.5), (0.75, 1)])),
    ("f1", "200 × 1, precision traded", classifier(200, _FIFTH, [(0.75, 1), (1, 0.5)])),
    ("f1", "100 × 1, four classes", classifier(100, _FOUR, [(0.8, 0.7, 0.6, 0.5)] * 2)),
    ("precision", "100 × 1", classifier(100, _FIFTH, [(0.9, 0.7)] * 2)),
    ("recall", "100 × 1", classifier(100, _FIFTH, [(0.9, 0.7)] * 2)),
    ("pass^3", "50 × 3", agent(50, 3)),
    ("pass^2", "50 × 5", agent(50, 5)),
    ("preference", "50 × 3", judge(50, 3, 0.35, 0.35)),
]
# Each loses exactly 0.05.
AT_THE_MARGIN = [
    ("f1", "300 × 1, misses", classifier(300, _FIFTH, [(1, 1), (1, 0.95 / 1.05)])),
    ("f1", "300 × 1, false alarms", classifier(300, _FIFTH, [(1, 1), (1 - 0.5 / 19, 1)])),
    ("recall", "500 × 1", classifier(500, _FIFTH, [(0.9, 0.95), (0.9, 0.9)])),
    ("pass^3", "50 × 9", agent(50, 9, (1, 0.95 ** (1 / 3)))),
    ("preference", "200 × 1", judge(200, 1, 0.1, 0.2)),
]


def passing(cases, runs, **settings):
    for primary, name, draw in cases:
        rng, chosen = np.random.default_rng(0), Settings(primary=primary, **settings)
        passed = np.mean([gate_passes(draw(rng), chosen) for _ in range(runs)])
        yield primary, name, f"{passed:.1%}"


def main(runs=1000):
    headers = ["Metric", "Run", "Passed"]
    show(f"No better, under `promote`; {runs} runs each", headers, list(passing(NO_BETTER, runs)))
    rows = list(passing(AT_THE_MARGIN, runs, gate="no-regression", margin=0.05))
    show(f"As much worse as a margin of 5%; {runs} runs each", headers, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
