"""How often the gate is wrong when nothing changed, and how often its interval holds the truth."""

import argparse
from functools import partial
from statistics import fmean

import numpy as np

from benchmarks.common import published, show
from benchmarks.replay import on_every_core
from tests.gate.populations import (
    POPULATIONS,
    coverage,
    equally_good,
    equally_good_clusters,
    error_rates,
    passes_by_arm,
    real_population,
    split_seeds,
    unchanged,
    unchanged_scores,
    unchanged_with_everything,
)
from tests.schedule.simulation import USUAL, Change, simulate

LOST = 0.02
# The share of tasks whose requests differ, and the options of each setup.
SETUPS = {
    "two live arms": (1, {}),
    "a saved baseline": (1, {"baseline": True}),
    "shared calls, a fifth changed": (0.2, {}),
    "one stored control, a fifth changed": (0.2, {"stored": True}),
    "one stored control, all changed": (1, {"stored": True}),
}
SUITES = {"50 × 3": USUAL, "200 × 3": np.tile(USUAL, 4), "200 steady × 3": np.ones(200)}
SERIES = 20  # harmless changes against each stored control


def harmless(job):
    suite, setup, gate, number = job
    rates, (share, options), rng = SUITES[suite], SETUPS[setup], np.random.default_rng(number)
    if "stored" in options:
        options = {"stored": [1, number // SERIES]}
    change = Change(rates, rates, rng.permutation(len(rates)) < share * len(rates))
    return simulate(change, rng, lost=LOST, gate=gate, **options)[0].passed


def with_outages(runs):
    def cell(suite, setup):
        passed, promoted = (
            fmean(on_every_core(harmless, [(suite, setup, gate, n) for n in range(runs)]))
            for gate in ("no-regression", "promote")
        )
        return f"{1 - passed:.1%} / {promoted:.1%}"

    show(
        f"Harmless changes blocked / promoted, {LOST:.0%} of live calls lost; {runs:,} runs each",
        ["Control", *SUITES],
        [[setup, *(cell(suite, setup) for suite in SUITES)] for setup in SETUPS],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only-outages", action="store_true")
    args = parser.parse_args()
    runs = args.runs
    with_outages(runs)
    if args.only_outages:
        return

    scenarios = {
        "8 tasks × 3 seeds": partial(unchanged, tasks=8, seeds=3),
        "50 × 1": partial(unchanged, tasks=50, seeds=1),
        "50 × 3": partial(unchanged, tasks=50, seeds=3),
        "200 × 3": partial(unchanged, tasks=200, seeds=3),
        "50 × 3, four candidates": partial(unchanged, tasks=50, seeds=3, arms=5),
        "50 × 3, slices, score, harm, voids": partial(unchanged_with_everything, tasks=50, seeds=3),
        "30 × 3, scores only": partial(unchanged_scores, tasks=30, seeds=3),
    }
    populations = dict(POPULATIONS)
    if rows := published("livecodebench.csv"):
        arms = passes_by_arm(rows)
        scenarios["LiveCodeBench seeds split, 50 × 3"] = partial(
            split_seeds, arms=arms, tasks=50, seeds=3
        )
        scenarios["LiveCodeBench seeds split, 349 × 5"] = partial(
            split_seeds, arms=arms, tasks=349, seeds=5
        )
        populations["LiveCodeBench pass rates"] = real_population(rows, "passed", shape="rate")
    if rows := published("tau_bench_airline.csv"):
        scenarios["tau-bench seeds split, 50 × 2"] = partial(
            split_seeds, arms=passes_by_arm(rows), tasks=50, seeds=2
        )
    if rows := published("swebench_verified.csv"):
        populations["SWE-bench costs"] = real_population(rows, "cost_usd", shape="amount")
    if rows := published("alpaca_eval_outputs.jsonl"):
        populations["AlpacaEval scores"] = real_population(rows, "score", shape="score")

    table = [
        [name, *(f"{x:.1%}" for x in error_rates(make, runs))] for name, make in scenarios.items()
    ]
    for name, make in {
        "equally good, differing by task, 100 × 3": partial(equally_good, tasks=100, seeds=3),
        "the same in 20 clusters of 5": partial(equally_good_clusters, clusters=20, size=5),
    }.items():
        table.append([name, f"{error_rates(make, runs)[0]:.1%}", "", ""])
    headers = ["Nothing changed", "Promoted", "Blocked by a test", "Blocked by any gate"]
    show(f"False decisions in {runs:,} runs each", headers, table)

    sizes = (8, 15, 30, 100, 300)
    show(
        f"Coverage of the 95% interval in {2 * runs:,} runs each",
        ["Tasks drawn from", *(f"{size} tasks" for size in sizes)],
        [
            [name, *(f"{coverage(population, size, 2 * runs):.1%}" for size in sizes)]
            for name, population in populations.items()
        ],
    )


if __name__ == "__main__":
    main()
