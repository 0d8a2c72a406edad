"""How often `--margin 5%` passes, and what it costs beside a plain run of three seeds.

python -m benchmarks.margin [RUNS]
"""

import sys
from collections import defaultdict

import numpy as np

from benchmarks.common import published, show
from tests.stats.margins import MIXED, lose, run

PLANNED = 3
# The true loss, where it sits, and whether the arms share the calls of untouched tasks.
CHANGES = [
    (0, "thin", False),
    (0.02, "thin", False),
    (0.05, "thin", False),
    (0.05, "fifth", False),
    (0.05, "broken", False),
    (0, "fifth", True),
    (0.02, "fifth", True),
    (0.05, "fifth", True),
    (0.05, "broken", True),
]


def pass_rates(name):
    """For each arm of a published result that passes enough to lose from, its tasks' rates."""
    arms = defaultdict(lambda: defaultdict(list))
    for row in published(name) or ():
        arms[row["arm"]][row["task"]].append(row["passed"].lower() in ("1", "true"))
    rates = [np.array([np.mean(seeds) for seeds in tasks.values()]) for tasks in arms.values()]
    return [arm for arm in rates if arm.mean() > 0.2]


def suites():
    """Each suite's name, how to draw its tasks' means, and its options."""
    yield "25 steady, 15 at 60%, 10 failing", lambda rng: MIXED, {}
    yield "the same, 2% of pairs void", lambda rng: MIXED, {"lost": 0.02}
    if tau := pass_rates("tau_bench_airline.csv"):
        yield "tau-bench airline", lambda rng: tau[0], {}
    if arms := pass_rates("livecodebench.csv"):
        yield (
            "100 of LiveCodeBench",
            lambda rng: rng.choice(arms[rng.integers(len(arms))], 100, replace=False),
            {},
        )
    yield "50 continuous scores", lambda rng: rng.uniform(0.4, 0.95, 50), {"scores": True}
    for count in (10, 20, 30):
        yield f"{count} steady", lambda rng, count=count: np.ones(count), {}


def cell(draw, options, loss, how, shared, runs):
    rng = np.random.default_rng(2024)
    passed, calls, with_stored = [], [], []
    for _ in range(runs):
        control = draw(rng)
        candidate, touched = lose(control, loss, rng, how=how)
        status, seeds = run(control, candidate, touched, rng, shared=shared, **options)
        sweep = (1 + touched.mean()) / 2 if shared else 1
        passed.append(status == "within_margin")
        calls.append(sweep * seeds / PLANNED)
        with_stored.append(calls[-1] - 0.5)  # the control's planned seeds are free
    stored = f" ({np.mean(with_stored):.2f}×)" if shared else ""
    return f"{np.mean(passed):.1%}, {np.mean(calls):.2f}×{stored}"


def main(runs=1000):
    for shared in (False, True):
        changes = [change for change in CHANGES if change[2] == shared]
        rows = [
            [name, *(cell(draw, options, *change, runs) for change in changes)]
            for name, draw, options in suites()
        ]
        kind = "shared (and with stored answers)" if shared else "not shared"
        headers = ["Suite", *(f"{loss:.0%} lost, {how}" for loss, how, _ in changes)]
        show(f"Passed, and cost. Calls {kind}; {runs} runs each", headers, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
