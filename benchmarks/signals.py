"""How often a signal fires by chance on a healthy pipeline, and how often it then fails the run.

python -m benchmarks.signals [RUNS]
"""

import random
import sys

import numpy as np

from benchmarks.common import show
from tests.signals.pipelines import HEALTHY, fired_and_failed, unchanged_rows

SIZES = [(3, 1), (3, 3), (5, 1), (5, 3), (8, 1), (8, 3), (12, 1), (20, 1), (20, 3), (50, 1)]


def cell(record, tasks, seeds, runs):
    rng = random.Random(0)
    found = [fired_and_failed(unchanged_rows(record, tasks, seeds, rng)) for _ in range(runs)]
    fired, failed = np.mean(found, axis=0)
    return f"{fired:.1%}, {failed:.1%}"


def main(runs=500):
    rows = [[name, *(cell(HEALTHY[name], *size, runs) for size in SIZES)] for name in HEALTHY]
    headers = ["Pipeline", *(f"{tasks} × {seeds}" for tasks, seeds in SIZES)]
    show(f"Fired, and failed the run; {runs} runs each", headers, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
