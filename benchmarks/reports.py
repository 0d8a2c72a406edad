"""What the reports cost to write, how soon the page opens, and how often noise is called a move."""

import random
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from benchmarks.common import published, show
from pytest_convergence import compare
from pytest_convergence.assessment import assess
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Message, ModelCall, Trial
from pytest_convergence.report import write_reports
from pytest_convergence.report.tasks.movement import Movement, movements
from pytest_convergence.store.folder import RunFolder
from tests.report import browser

# Arms, tasks, seeds, characters of output, and captured calls in a trial. The first also pays for
# imports and templates.
SHAPES = [
    (2, 8, 3, 400, 0),
    (2, 1_000, 3, 0, 0),
    (2, 1_000, 5, 4_000, 0),
    (2, 1_000, 5, 300, 3),
    (2, 1_000, 5, 2_000, 5),
    (2, 5_000, 1, 4_000, 3),
    (20, 500, 100, 0, 0),
]
# Milliseconds from the start of navigation to the frame after the tasks are drawn.
_OPENED = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"


def transcript(text, start, chars, calls):
    """One system prompt for all trials, and then turns that no other trial has."""
    turns = [
        Message(role=("user", "assistant")[n % 2], content=text[start + n : start + n + chars])
        for n in range(2 * calls)
    ]
    first = ModelCall(messages=(Message(role="system", content=text[:2_000]), *turns[:2]))
    later = (
        ModelCall(messages=tuple(turns[n : n + 2]), repeats=n + 1) for n in range(2, 2 * calls, 2)
    )
    return (first, *later)


def trials(arms, tasks, seeds, chars, calls):
    rng = random.Random(0)
    text = "".join(rng.choices("abcdefgh  ", k=100_000 + chars))
    for task in range(tasks):
        for arm in range(arms):
            for seed in range(1, seeds + 1):
                passed, start = rng.random() < 0.6, rng.randrange(100_000)
                yield Trial(
                    task=f"task-{task}",
                    arm=f"arm-{arm}",
                    seed=seed,
                    passed=passed,
                    outcome="passed" if passed else "missed",
                    slice=(f"slice-{task % 200}",),
                    score=10 * rng.random(),
                    cost_usd=rng.random() / 10,
                    output=text[start : start + chars] or None,
                    output_bytes=chars or None,
                    behaviour=str(start) if chars else None,
                    transcript=transcript(text, start, chars, calls) if calls else None,
                )


def measure(shape, driver):
    arms, tasks, seeds, chars, calls = shape
    with tempfile.TemporaryDirectory() as out:
        folder = RunFolder.create(Path(out), Run(), Settings(), trials=trials(*shape))
        result = assess(folder.journal.trials, folder.settings, load=folder.journal.load)
        start = time.process_time()
        write_reports(result, folder)
        seconds = time.process_time() - start
        page, opened = folder.path / "report.html", ""
        if driver:
            browser.visit(driver, page)
            opened = f"{driver.execute_async_script(_OPENED) / 1000:.2f} s"
        return [
            f"{arms * tasks * seeds:,}",
            f"{arms} × {tasks:,} × {seeds}",
            f"{chars:,}",
            str(calls),
            f"{seconds:.3f} s",
            f"{page.stat().st_size / 1e6:.2f} MB",
            opened,
        ]


def false_moves(name, runs=200):
    """Both arms draw from one model's published attempts, so every move is noise."""
    rows, attempts = published(name) or [], defaultdict(list)
    for row in rows:
        if row["arm"] == rows[0]["arm"]:
            attempts[row["task"]].append(row["passed"])
    tasks, rng = list(attempts)[:200], random.Random(0)
    for seeds in (1, 3, 5) if rows else ():
        moved = called = 0
        for _ in range(runs):
            drawn = [
                {"task": task, "arm": arm, "seed": seed, "passed": rng.choice(attempts[task])}
                for task, arm, seed in product(tasks, "ab", range(seeds))
            ]
            comparison = compare(drawn).comparisons[0]
            kinds = {each.movement for each in movements(comparison, "passed")}
            moved += comparison.regressed + comparison.fixed
            called += bool(kinds & {Movement.REGRESSED, Movement.FIXED})
        yield [name, f"{len(tasks)} × {seeds}", f"{moved / runs:.1f}", f"{called} of {runs}"]


def main():
    has_browser = all(browser.PROGRAMS) and find_spec("selenium")
    if not has_browser:
        print("Skipping the time to open: it needs chromium, chromedriver and selenium.")
    with browser.chromium() if has_browser else nullcontext() as driver:
        rows = [measure(shape, driver) for shape in SHAPES]
    headers = ["Trials", "Arms × tasks × seeds", "Characters in an answer", "Calls"]
    show("Reports", [*headers, "CPU, all three reports", "report.html", "Opens in"], rows)
    headers = [
        "Results",
        "Tasks × seeds",
        "Tasks that moved",
        "Runs calling any regressed or fixed",
    ]
    suites = "tau_bench_airline.csv", "livecodebench.csv"
    show("Unchanged code", headers, [row for name in suites for row in false_moves(name)])


if __name__ == "__main__":
    main()
