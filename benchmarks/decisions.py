"""What `--margin` and the rule on trades decide, and at what cost, through planner and gate.

Calls are given as a multiple of those in a plain run of the planned seeds.
"""

import argparse
from statistics import fmean

import numpy as np

from benchmarks.common import show
from benchmarks.replay import on_every_core
from tests.schedule.simulation import USUAL, Change, broken, pass_rates, simulate, trade
from tests.stats.margins import lose

MARGIN = 0.05
LIVECODEBENCH, TAU = "livecodebench.csv", "tau_bench_airline.csv"


def _livecodebench(rng):
    return rng.choice(rng.choice(pass_rates(LIVECODEBENCH)), 100, replace=False)


SUITES = {
    "25 steady, 15 at 60%, 10 failing": lambda rng: USUAL,
    "tau-bench airline": lambda rng: pass_rates(TAU)[0],
    "100 of LiveCodeBench": _livecodebench,
    "50 continuous scores": lambda rng: rng.uniform(0.4, 0.95, 50),
    **{f"{count} steady": lambda rng, count=count: np.ones(count) for count in (10, 20, 30)},
}
# Each column: the loss, where it lies, and which calls are shared.
LIVE = {
    "unchanged": (0, "thin", None),
    "2 points": (0.02, "thin", None),
    "5, spread thinly": (0.05, "thin", None),
    "5, in a fifth": (0.05, "fifth", None),
    "5, a few broken": (0.05, "broken", None),
}
SHARED = {
    "a fifth changed, no loss": (0, "fifth", "shared"),
    "5 in that fifth": (0.05, "fifth", "shared"),
    "the same, stored: no loss": (0, "fifth", "stored"),
    "stored: 5 points": (0.05, "fifth", "stored"),
    "all shared, 5 lost after the call": (0.05, "thin", "all"),
}


def under_margin(job):
    suite, (loss, how, calls), number = job
    rng = np.random.default_rng([3, number])
    control = SUITES[suite](rng)
    candidate, touched = lose(control, loss, rng, how=how)
    touched = touched & (calls != "all") if calls else None
    change = Change(control, candidate, touched, scores="scores" in suite)
    stored = [4, number] if calls == "stored" else None
    result, cost = simulate(change, rng, stored=stored, margin=MARGIN)
    return result.passed, cost


def without_margin(job):
    tasks, loss, seeds, number = job
    rng = np.random.default_rng([5, number])
    change = broken(USUAL, 1) if loss is None else trade(rng, tasks, loss)
    result, cost = simulate(change, rng, seeds=seeds)
    return not result.passed, cost


def cell(function, job, runs):
    share, cost = map(
        fmean, zip(*on_every_core(function, [(*job, n) for n in range(runs)]), strict=True)
    )
    return f"{share:.1%}, {cost:.2f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="for each figure")
    parser.add_argument("--only", choices=["live", "shared", "trades"])
    args = parser.parse_args()
    real = pass_rates(LIVECODEBENCH) is not None and pass_rates(TAU) is not None
    if not real:
        print("Skipping the published results: they are not in ../shared/data.")
    suites = [name for name in SUITES if real or "ench" not in name]
    for name, columns in {"live": LIVE, "shared": SHARED}.items():
        if args.only in (None, name):
            show(
                f"`--margin 5%`, {name} calls: passed, and calls sent; {args.runs} runs",
                ["Suite", *columns],
                [
                    [s, *(cell(under_margin, (s, c), args.runs) for c in columns.values())]
                    for s in suites
                ],
            )
    if args.only in (None, "trades") and real:
        sizes = {"100 × 3": (100, 3), "300 × 3": (300, 3), "100 × 1": (100, 1)}
        rows = [
            [
                f"LiveCodeBench, {name}",
                *(cell(without_margin, (tasks, loss, seeds), args.runs) for loss in (0, 0.05)),
            ]
            for name, (tasks, seeds) in sizes.items()
        ]
        rows.append(["one of 50 × 3 broken", "", cell(without_margin, (50, None, 3), args.runs)])
        title = f"Without a margin: blocked, and calls sent; {args.runs} runs"
        show(title, ["Suite", "an even trade", "a loss (5 points among trades)"], rows)


if __name__ == "__main__":
    main()
