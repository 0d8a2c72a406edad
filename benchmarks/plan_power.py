"""The power that `convergence plan` predicts from a pilot, against runs through the real gate.

A published result stands for all the tasks there could be. Pilots and runs are drawn from it
independently, so a pilot never sees the runs that it predicts. It is told only the true change,
as a user states the change to plan for.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.common import show
from pytest_convergence.gate.power import sizing
from pytest_convergence.model.settings import Settings
from pytest_convergence.power.breaks import chance_of_catching
from tests.power.populations import (
    PILOT_SEEDS,
    blocked,
    from_pilots,
    gain_of,
    outcomes,
    planned,
    promoted,
    random_pairs,
)


def fixing(control, share, rng):
    """The control, and a candidate that does what a pilot of one arm assumes."""
    control = np.tile(control, (10, 1))
    return np.stack([control, control | (rng.random((len(control), 1)) < share)])


def percent(share):
    return f"{share:.0%}"


def gains(runs, rng):
    rows, errors, inside = [], defaultdict(list), defaultdict(list)
    for name, seed_counts in (("livecodebench.csv", (1, 3, 5)), ("swebench_verified.csv", (1,))):
        for index, population in enumerate(random_pairs(name, 6, rng)):
            seeds, gain = seed_counts[index % len(seed_counts)], gain_of(population)
            whole = population[:, :, :PILOT_SEEDS]
            for power in (0.5, 0.8):
                tasks = sizing.tasks_needed(planned(whole, seeds=seeds), "gain", gain, power)
                truth = promoted(population, tasks, seeds, runs, rng)
                once = sizing.chance(planned(whole, tasks, seeds), "gain", gain)
                errors["the whole suite, once"].append([once - truth])
                row = [
                    name,
                    f"{100 * gain:.1f}",
                    f"{tasks} × {seeds}",
                    *map(percent, (truth, once)),
                ]
                for size in (400, 100):
                    chances, ranges = from_pilots(population, size, tasks, seeds, rng)
                    errors[f"{size} tasks"].append(chances - truth)
                    inside[f"{size} tasks"] += [low <= truth <= high for low, high in ranges]
                    row.append(f"{chances.mean():.0%} ± {100 * chances.std():.0f}")
                lone, _ = from_pilots(population, 100, tasks, seeds, rng, arms=1)
                errors["100 tasks, the control alone"].append(lone - truth)
                rows.append([*row, percent(lone.mean())])
    headers = ["Data", "True gain", "Run", "Promoted", "Whole suite", "400 tasks", "100 tasks"]
    show("Promotions, and their prediction from pilots", [*headers, "Control alone"], rows)
    show(
        "Error of the prediction, in points",
        ["Pilot", "Bias", "Worst case's bias", "Median error", "Within 5", "Its range holds"],
        [
            [
                pilot,
                f"{100 * np.mean(found):+.1f}",
                f"{100 * max(np.mean(found, axis=1), key=abs):+.1f}",
                f"{100 * np.median(np.abs(found)):.1f}",
                percent(np.mean(np.abs(found) <= 0.05)),
                percent(np.mean(inside[pilot])) if inside[pilot] else "",
            ]
            for pilot, found in errors.items()
        ],
    )


def lone_arms(runs, rng):
    rows = []
    arms = outcomes("livecodebench.csv")
    for index, (tasks, seeds) in zip(
        rng.permutation(len(arms)), ((50, 3), (80, 1), (80, 5)), strict=False
    ):
        population = fixing(arms[index], 0.15, rng)
        truth = promoted(population, tasks, seeds, runs, rng)
        chances, _ = from_pilots(population, 100, tasks, seeds, rng, arms=1)
        predicted = f"{chances.mean():.0%} ± {100 * chances.std():.0f}"
        rows.append(
            [f"{100 * gain_of(population):.1f}", f"{tasks} × {seeds}", percent(truth), predicted]
        )
    show(
        "A real control alone, and a candidate that fixes tasks outright",
        ["True gain", "Run", "Promoted", "Predicted from 100 tasks"],
        rows,
    )


def breaks(runs, rng):
    rows = []
    arms = [arm for arm in outcomes("livecodebench.csv") if arm.mean() > 0.3]
    designs = ((50, 3), (100, 1), (200, 3))
    for index, (tasks, seeds) in zip(rng.permutation(len(arms)), designs, strict=False):
        rates = arms[index][rng.permutation(len(arms[index]))[:tasks]].mean(axis=1)
        pilots = (rng.random((1, tasks, PILOT_SEEDS)) < rates[:, None] for _ in range(10))
        suites = [planned(pilot, tasks, seeds) for pilot in pilots]
        stable = np.flatnonzero(rates == 1)
        fall = sizing.smallest_change(suites[0], "fall", 0.6)
        for broken, cap in ((1, None), (1, 40), (3, 0), (6, 0), (0, 0), (0, None)):
            after = rates.copy() if broken else rates * (1 - fall / rates.mean())
            after[stable[:broken]] = 0
            confirm = cap != 0
            settings = Settings(
                gate="no-regression", seeds=seeds, confirm=confirm, max_confirm_trials=cap
            )
            both = np.stack([rates, after])
            truth = np.mean([blocked(both, settings, rng) for _ in range(runs // 3)])
            predicted = [
                chance_of_catching(replace(suite, settings=settings), broken, confirm=confirm)
                if broken
                else sizing.chance(suite, "fall", fall)
                for suite in suites
            ]
            rows.append(
                [
                    f"{tasks} × {seeds}",
                    f"{broken} broken" if broken else f"an even fall of {100 * fall:.1f} points",
                    {None: "on", 0: "off"}.get(cap, f"capped at {cap} trials"),
                    percent(truth),
                    f"{np.mean(predicted):.0%} ± {100 * np.std(predicted):.0f}",
                ]
            )
    show(
        "Breaks of a real arm, and their prediction from a pilot of the control",
        ["Run", "Break", "Confirmation", "Blocked", "Predicted"],
        rows,
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_500, help="simulated runs for each row")
    parser.add_argument("--only", choices=("gains", "lone_arms", "breaks"))
    args = parser.parse_args(argv)
    if not len(outcomes("livecodebench.csv")):
        return
    error = 50 / args.runs**0.5
    print(f"Standard error: at most {error:.1f} points, and {error * 3**0.5:.1f} for breaks.")
    for part in (gains, lone_arms, breaks):
        if args.only in (None, part.__name__):
            part(args.runs, np.random.default_rng(0))


if __name__ == "__main__":
    main()
