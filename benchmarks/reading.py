"""The time and memory of `compare` and `supervise`, on small files and on very large ones."""

import csv
import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.common import show, timed

COMMAND = [sys.executable, "-m", "pytest_convergence"]
# The file's name, its tasks and seeds in each of two arms, and what each row records.
TABLES = [
    ("small.csv", 50, 3, "metrics"),
    ("passes.csv", 100_000, 5, "passes"),
    ("metrics.csv", 100_000, 5, "metrics"),
    ("metrics.jsonl", 100_000, 5, "metrics"),
    ("one-seed.csv", 500_000, 1, "metrics"),
    ("outputs.jsonl", 100_000, 5, "short outputs"),
]
LOG_BYTES = 10**9


def rows(tasks, seeds, recorded):
    rng = random.Random(5)
    for arm in ("control", "candidate"):
        for task in range(tasks):
            for seed in range(1, seeds + 1):
                row = {"task": f"q{task}", "arm": arm, "seed": seed, "passed": rng.random() < 0.6}
                if recorded == "short outputs":
                    row["output"] = str(rng.randrange(10**6))
                elif recorded == "metrics":
                    row |= {
                        "slice": f"topic-{task % 20}",
                        "score": round(10 * rng.random(), 2),
                        "cost_usd": round(rng.random() / 50, 7),
                        "latency_ms": rng.randrange(100, 30_000),
                        "tokens": rng.randrange(100, 3_000),
                        "citations": rng.randrange(4),
                        "hallucination": rng.random() < 0.02,
                    }
                yield row


def write_table(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            first = next(rows)
            csv.writer(file).writerows([first, first.values()])
            csv.writer(file).writerows(map(dict.values, rows))


def write_log(path, size):
    rng = random.Random(5)
    runs = (
        {
            "run_id": f"run-{number}",
            "task_type": "research",
            "wiggum_scores": [rng.uniform(4, 7), rng.uniform(6, 10)],
            "search_rounds": rng.randint(2, 5),
            "final_content": rng.randbytes(rng.randint(500, 4_000)).hex(),
        }
        for number in range(1_000)
    )
    block = "".join(json.dumps(run) + "\n" for run in runs).encode()
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(block)


def measure(label, arguments, folder, repeats=1):
    timing = timed([*COMMAND, *arguments], cwd=folder, repeats=repeats)
    if timing.exit_code not in (0, 1) or "Traceback" in timing.output:
        raise RuntimeError(timing.output)
    return [label, f"{timing.seconds:.2f}", f"{timing.cpu_seconds:.2f}", f"{timing.peak_mb:.0f}"]


def main(shrink=1):
    """`shrink` divides the sizes, for a quick check."""
    with tempfile.TemporaryDirectory() as folder:
        results = [measure("`--help`", ["--help"], folder, repeats=5)]
    for name, tasks, seeds, recorded in TABLES:
        with tempfile.TemporaryDirectory() as folder:
            path, tasks = Path(folder, name), max(50, tasks // shrink)
            write_table(path, rows(tasks, seeds, recorded))
            label = (
                f"`compare`: {2 * tasks * seeds:,} rows of {recorded}, {tasks:,} tasks, "
                f"{path.suffix[1:].upper()}"
            )
            results.append(measure(label, ["compare", name], folder, 5 if tasks < 100 else 1))
    with tempfile.TemporaryDirectory() as folder:
        write_log(Path(folder, "runs.jsonl"), LOG_BYTES // shrink)
        results.append(
            measure(f"`supervise`: a {1 / shrink:g} GB log", ["supervise"], folder, repeats=5)
        )
        absent = ["supervise", "--task-type", "absent"]
        results.append(measure("`supervise`: the same, for a type it lacks", absent, folder))
    show("Reading files, reports included", ["Command", "Seconds", "CPU", "Peak MB"], results)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
