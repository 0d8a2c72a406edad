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


def with_stored_answers(job):
    """Whether it passes and the calls sent, in full and then stopping early."""
    suite, share, factor, number = job
    rates = SUITES[suite]
    touched = np.random.default_rng(number).permutation(len(rates)) < share * len(rates)
    change = Change(rates, np.where(touched, factor * rates, rates), touched)
    runs = (
        simulate(change, np.random.default_rng([2, number]), stored=[1, number], early_stop=early)
        for early in (False, True)
    )
    return [value for result, calls in runs for value in (result.passed, calls)]


def show_stored(runs):
    changes = {
        "a fifth, harmless": (0.2, 1),
        "a fifth, halved": (0.2, 0.5),
        "all, harmless": (1, 1),
    }

    def cell(suite, change):
        outcomes = on_every_core(with_stored_answers, [(suite, *change, n) for n in range(runs)])
        full, full_calls, early, early_calls = np.mean(outcomes, axis=0)
        return f"{early_calls / full_calls:.0%} ({1 - early:.0%}, {1 - full:.0%})"

    show(
        f"With stored answers: calls against a full run's (blocked early, in full); {runs} runs",
        ["Tasks", *changes],
        [[suite, *(cell(suite, change) for change in changes.values())] for suite in SUITES],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="of each pair, under `promote`")
    parser.add_argument("--arms", type=int, help="use only the first so many arms of each file")
    parser.add_argument("--runs", type=int, default=200, help="with stored answers")
    args = parser.parse_args()
    show_stored(args.runs)
    for file in SEEDS:
        if found := results(file):
            arms = range(len(found.passes))[: args.arms]
            show_promote(list(replays(file, "promote", args.repeats, arms)))
            show_no_regression(list(replays(file, "no-regression", 1, arms)))


if __name__ == "__main__":
    main()
