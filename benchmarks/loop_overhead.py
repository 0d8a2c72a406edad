"""The loop's own time: all that passes outside the worker, the checks, the critic and the eval.

The eval is the tests' stand-in for pytest. Its time would not be counted anyway, and a close call
on 1,000 flaky tasks takes tens of thousands of trials.
"""

import contextlib
import io
import json
import os
import random
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import show
from pytest_convergence.cli.main import main as convergence
from tests.loop import quick_eval
from tests.loop.project import Project, says

ROUNDS = 6
# Files in the repository, and tasks of the eval.
SIZES = [(200, 0), (200, 100), (2_000, 1_000), (20_000, 100)]
SYSTEM = """\
import random

SALT = GAIN = 0


def answer(task, seed):
    rng = random.Random(f"{SALT} {task['id']} {seed}")
    output = rng.randbytes(rng.randint(200, 800)).hex()
    return {"passed": rng.random() < 0.5 + GAIN, "output": output, "cost_usd": rng.random() / 1000}
"""


def write_project(project, files, tasks):
    """Its worker draws the noise anew in every round, and makes one real gain in the third."""
    rng = random.Random(0)
    library = {f"lib/{n // 50}/m{n}.py": f"# {rng.randbytes(1000).hex()}\n" for n in range(files)}
    entries = [{"id": f"q{n}", "n": n, "slice": f"topic{n % 8}"} for n in range(tasks)]
    project.with_rubric(
        {**library, "system.py": SYSTEM, "test_system.py": "", "tasks.json": json.dumps(entries)},
        paths=["system.py"],
        worker="echo SALT = $CONVERGENCE_ROUND >> system.py; "
        "test $CONVERGENCE_ROUND != 3 || echo GAIN = 0.3 >> system.py",
        rubric={"gain": "grep -q 0.3 system.py", "never": "false"},
        critic=says(verdict="PASS"),
        limits={"rounds": ROUNDS, "patience": ROUNDS},
        **({"eval": quick_eval.QUICK_EVAL} if tasks else {}),
    )
    project.git("repack", "-adq", "--window=0")


def measure(files, tasks):
    """Seconds outside commands, for each round and for the rest, and the trials that were run."""
    in_commands, marks = 0.0, []

    def timed(*arguments):
        nonlocal in_commands
        start = time.perf_counter()
        done = quick_eval.run_command(*arguments)
        in_commands += time.perf_counter() - start
        return done

    def mark():
        marks.append(time.perf_counter() - in_commands)

    class Output(io.StringIO):
        def write(self, text):
            if text.startswith("Round ") and "(improve)" in text:
                mark()
            return super().write(text)

    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        write_project(project, files, tasks)
        with (
            patch("pytest_convergence.loop.running.slot.run_command", timed),
            patch.dict(os.environ, OUTSIDE=folder),
            contextlib.redirect_stdout(Output()) as output,
        ):
            mark()
            convergence(["loop", str(project.path / "loop.yaml")])
            mark()
        assert project.outcomes[2:3] == ["kept"], output.getvalue()
        trials = sum(
            p.read_bytes().count(b"\n") for p in project.folder.glob("runs/*/trials.jsonl")
        )
    first, *rounds, end = (after - before for before, after in pairwise(marks))
    return rounds, first + end, trials


def main(sizes=SIZES):
    rows = []
    for files, tasks in sizes:
        rounds, rest, trials = measure(files, tasks)
        evaluated = f"{tasks:,} tasks, {trials:,} trials in all" if tasks else "none"
        figures = (sum(rounds) / len(rounds), max(rounds), rest)
        rows.append([f"{files:,}", evaluated, *(f"{seconds:.2f} s" for seconds in figures)])
        print(*rows[-1], file=sys.stderr)
    headers = ["Files", "Eval", "A round, mean", "Slowest", "Start, first round and end"]
    show("The loop's own time, with two checks and a critic", headers, rows)


if __name__ == "__main__":
    main([tuple(map(int, sys.argv[1:3]))] if sys.argv[1:] else SIZES)
