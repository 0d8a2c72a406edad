"""What `--early-stop` saves and what it gets wrong, on replays of published results."""

import argparse
from statistics import fmean

import numpy as np

from benchmarks.common import show
from benchmarks.replay import on_every_core
from pytest_convergence.text import percent
from tests.schedule.replays import KINDS, SEEDS, one_replay, replays, results
from tests.schedule.simulation import USUAL, Change, simulate

SUITES = {"20 steady": np.ones(20), "50, 15 flaky": USUAL, "200, 60 flaky": np.tile(USUAL, 4)}
# The share of tasks that can reach it, their chance of doing so at one seed, and what it leaves
# of their pass rate.
CHANGES = {
    "a fifth, harmless": (0.2, 1, 1),
    "a fifth, halved": (0.2, 1, 0.5),
    "all, harmless": (1, 1, 1),
    "any task at 1 seed in 10, broken": (1, 0.1, 0),
    "a fifth at half their seeds, broken": (0.2, 0.5, 0),
}


def by_kind(jobs):
    outcomes = on_every_core(one_replay, jobs)
    kinds = {k: [o for j, o in zip(jobs, outcomes, strict=True) if j.kind == k] for k in KINDS}
    return {kind: own for kind, own in kinds.items() if own} | {"all": outcomes}


def mean(values):
    known = [value for value in values if value is not None]
    return percent(fmean(known)) if known else "–"


def show_promote(jobs):
    show(
        f"{jobs[0].file}, `--gate promote`",
        [
            "Pair",
            "Replays",
            "Trials used",
            "With `--baseline`",
            "Same decision",
            "Promoted",
            "Promoted by the full run",
        ],
        [
            [
                kind,
                f"{len(own):,}",
                mean(o.share for o in own),
                mean(o.share_with_baseline for o in own),
                mean(o.early == o.full for o in own),
                mean(o.early for o in own),
                mean(o.full for o in own),
            ]
            for kind, own in by_kind(jobs).items()
        ],
    )


def show_no_regression(jobs):
    show(
        f"{jobs[0].file}, `--gate no-regression`",
        ["Pair", "Replays", "Trials used", "Same decision", "Blocks of the full run", "Kept"],
        [
            [
                kind,
                f"{len(own):,}",
                mean(o.share for o in own),
                mean(o.early == o.full for o in own),
                f"{sum(not o.full for o in own):,}",
                mean(not o.early for o in own if not o.full),
            ]
            for kind, own in by_kind(jobs).items()
        ],
    )


def with_shared_calls(job):
    """Whether it passes and the calls sent, in full and then stopping early."""
    suite, name, stored, number = job
    rates, (share, reach, factor) = SUITES[suite], CHANGES[name]
    touched = np.random.default_rng(number).permutation(len(rates)) < share * len(rates)
    change = Change(rates, np.where(touched, factor * rates, rates), reach * touched)
    seeds = {"stored": [1, number] if stored else None, "plan": [3, number]}
    runs = (
        simulate(change, np.random.default_rng([2, number]), early_stop=early, **seeds)
        for early in (False, True)
    )
    return [value for result, calls in runs for value in (result.passed, calls)]


def show_shared(runs, stored):
    def cell(suite, name):
        jobs = [(suite, name, stored, number) for number in range(runs)]
        full, full_calls, early, early_calls = np.mean(on_every_core(with_shared_calls, jobs), 0)
        return f"{early_calls / full_calls:.0%} ({1 - early:.0%}, {1 - full:.0%})"

    show(
        f"With {'stored answers' if stored else 'shared calls and nothing stored'}: "
        f"calls against a full run's (blocked early, in full); {runs} runs",
        ["Change", *SUITES],
        [[name, *(cell(suite, name) for suite in SUITES)] for name in CHANGES],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="of each pair, under `promote`")
    parser.add_argument("--arms", type=int, help="use only the first so many arms of each file")
    parser.add_argument("--runs", type=int, default=200, help="with shared calls")
    args = parser.parse_args()
    for stored in (True, False):
        show_shared(args.runs, stored)
    for file in SEEDS:
        if found := results(file):
            arms = range(len(found.passes))[: args.arms]
            show_promote(list(replays(file, "promote", args.repeats, arms)))
            show_no_regression(list(replays(file, "no-regression", 1, arms)))


if __name__ == "__main__":
    main()
