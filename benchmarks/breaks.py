"""How often `--gate no-regression` blocks a broken task, or unchanged code, and at what cost."""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.common import published, show
from benchmarks.replay import on_every_core
from pytest_convergence.model.trials import Task
from pytest_convergence.text import percent
from tests.schedule.runs import ARMS, drive

# Pass rates, the stable tasks first: those are the ones that break.
USUAL = (1.0,) * 25 + (0.6,) * 15 + (0.0,) * 10
MOST_SEEDS = 200


class Change(NamedTuple):
    name: str
    tasks: int
    rate: float = 0.0  # what those tasks fall to


class Suite(NamedTuple):
    name: str
    rates: tuple[float, ...]
    seeds: int = 3
    baseline: bool = False
    confirm: bool = True
    early_stop: bool = False


NOTHING, ONE, FOUR = Change("nothing changed", 0), Change("1 broken", 1), Change("4 broken", 4)
CHANGES = (NOTHING, ONE, FOUR, Change("1 falls to 20%", 1, 0.2), Change("4 fall to 40%", 4, 0.4))


def draws(suite, change, number):
    """Whether each trial passes, by arm, task and seed. Every gate is given the same."""
    after = (change.rate,) * change.tasks + suite.rates[change.tasks :]
    rates = np.array([suite.rates, after])[:, :, None]
    return np.random.default_rng([1, number]).random((2, len(after), MOST_SEEDS)) < rates


def one_run(job):
    """Whether it is blocked, and the extra trials as a share of those that the plan pays for."""
    suite, change, number = job
    passes = draws(suite, change, number)
    played = drive(
        [Task(name=str(task)) for task in range(len(suite.rates))],
        lambda key: passes[ARMS.index(key.arm), int(key.task), key.seed - 1],
        gate="no-regression",
        seeds=suite.seeds,
        confirm=suite.confirm,
        early_stop=suite.early_stop,
        baseline=suite.baseline,
    )
    reused = len(played.trials) - played.paid
    return not played.passed, played.paid / (played.planner.planned - reused) - 1


def suites():
    yield Suite("50 × 3", USUAL)
    yield Suite("50 × 3, `--no-confirm`", USUAL, confirm=False)
    yield Suite("50 × 3, `--baseline`", USUAL, baseline=True)
    yield Suite("50 × 3, `--early-stop`", USUAL, early_stop=True)
    yield Suite("50 × 1", USUAL, seeds=1)
    yield Suite("50 × 1, `--baseline`", USUAL, seeds=1, baseline=True)
    yield Suite("50 steady × 1, `--baseline`", (1.0,) * 50, seeds=1, baseline=True)
    # The worst rates for false blocks: by chance alone, and by a lucky baseline.
    yield Suite("50 × 3, the rest at 50%", (1.0,) * 4 + (0.5,) * 46)
    yield Suite("50 × 3, the rest at 13%, `--baseline`", (1.0,) * 4 + (0.13,) * 46, baseline=True)
    passes = defaultdict(list)
    for row in published("tau_bench_airline.csv") or ():
        passes[row["task"]].append(int(row["passed"]))
    if rates := tuple(sorted(map(fmean, passes.values()), reverse=True)):
        yield Suite("tau-bench airline × 3", rates)
        yield Suite("tau-bench airline × 3, `--baseline`", rates, baseline=True)


def own_figures(runs):
    rows = []
    for suite in suites():
        row = [suite.name]
        for change in CHANGES:
            jobs = [(suite, change, number) for number in range(runs)]
            blocked, extra = map(fmean, zip(*on_every_core(one_run, jobs), strict=True))
            row.append(f"{percent(blocked)} ({extra:+.0%})")
        rows.append(row)
    title = f"Runs blocked (and extra trials), of {runs:,} each"
    show(title, ["Tasks × seeds", *(change.name for change in CHANGES)], rows)


def peer_figures(python, runs):
    suite, changes = Suite("", USUAL), (NOTHING, ONE, FOUR)

    def ask(change):
        counts = (draws(suite, change, n)[:, :, : suite.seeds].sum(axis=2) for n in range(runs))
        return subprocess.run(
            [python, "-I", Path(__file__).with_name("breaks_peers.py")],
            input="\n".join(json.dumps([suite.seeds, *each.tolist()]) for each in counts),
            capture_output=True,
            text=True,
        )

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(ask, changes))
    if failed := [answer for answer in answers if answer.returncode]:
        print(
            f"\nSkipping the peers: {failed[0].stderr.splitlines()[-1]}. Install regressgate and "
            "pytest-probability in an environment of their own, and give its Python as --peers."
        )
        return
    rows = defaultdict(list)
    for change, answer in zip(changes, answers, strict=True):
        own = on_every_core(one_run, [(suite, change, number) for number in range(runs)])
        rows["pytest-convergence"].append(sum(blocked for blocked, _ in own))
        decisions = list(map(json.loads, answer.stdout.splitlines()))
        for name in decisions[0]:
            rows[name].append(sum(decision[name] for decision in decisions))
    show(
        f"Runs blocked of {runs:,}, on the same draws of 50 × 3 (the peers run no extra trials)",
        ["Gate", *(change.name for change in changes)],
        [[name, *map(str, counts)] for name, counts in rows.items()],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="for each figure")
    parser.add_argument("--peer-runs", type=int, default=60)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    args = parser.parse_args()
    own_figures(args.runs)
    peer_figures(args.peers, args.peer_runs)


if __name__ == "__main__":
    main()
