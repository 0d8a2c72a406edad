"""The loop's own time: all that passes outside the worker, the checks, the critic and the eval."""

import contextlib
import io
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import yaml

from benchmarks.common import show
from pytest_convergence.cli.main import main as convergence
from pytest_convergence.loop.running import commands, slot

ROUNDS = 6
# Files in the repository, and tasks of the eval.
SIZES = [(200, 0), (200, 100), (2_000, 1_000), (20_000, 100)]
EVAL = """\
import random

import pytest
import system


@pytest.mark.convergence(tasks="tasks.json")
def test_answer(task, seed, trial):
    rng = random.Random(f"{system.SALT} {task['id']} {seed}")
    trial.record(output=rng.randbytes(rng.randint(200, 800)).hex(), cost_usd=rng.random() / 1000)
    assert rng.random() < 0.5 + system.GAIN, f"wrong about {task['slice']}"
"""


def write_project(root, files, tasks):
    """Its worker adds noise in every round, and one real gain in the third."""
    rng = random.Random(0)
    for index in range(files):
        path = root / "lib" / f"part{index // 50}" / f"module{index}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"# {rng.randbytes(30).hex()}\n" for _ in range(60)))
    config = {
        "goal": "Answer more.",
        "paths": ["system.py"],
        "worker": "echo SALT = $CONVERGENCE_ROUND >> system.py; "
        "test $CONVERGENCE_ROUND != 3 || echo GAIN = 0.3 >> system.py",
        "rubric": {"gain": "grep -q 0.3 system.py", "never": "false"},
        "critic": f"echo {shlex.quote(json.dumps({'verdict': 'PASS'}))}",
        "limits": {"rounds": ROUNDS, "patience": ROUNDS},
    }
    if tasks:
        config["eval"] = f"{shlex.quote(sys.executable)} -m pytest -q test_system.py"
    entries = [{"id": f"q{n}", "slice": f"topic{n % 8}"} for n in range(tasks)]
    (root / "tasks.json").write_text(json.dumps(entries))
    (root / "test_system.py").write_text(EVAL)
    (root / "system.py").write_text("SALT = GAIN = 0\n")
    (root / "loop.yaml").write_text(yaml.safe_dump(config))
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Start"], ["gc"]):
        git = ["git", *identity, "-c", "gc.auto=0", *arguments]
        subprocess.run(git, cwd=root, check=True, capture_output=True)


def measure(files, tasks):
    """Seconds outside commands: for each round, and for starting and ending."""
    in_commands = dict.fromkeys(range(ROUNDS + 1), 0.0)

    def timed(command, **options):
        done = commands.run_command(command, **options)
        in_commands[int(options["env"]["CONVERGENCE_ROUND"])] += done.seconds
        return done

    class Output(io.StringIO):
        def write(self, text):
            if text.startswith("Round "):
                marks.append((time.perf_counter(), sum(in_commands.values())))
            return super().write(text)

    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), files, tasks)
        os.sync()
        marks, output = [(time.perf_counter(), 0.0)], Output()
        with patch.object(slot, "run_command", timed), contextlib.redirect_stdout(output):
            convergence(["loop", str(Path(folder, "loop.yaml"))])
        marks.append((time.perf_counter(), sum(in_commands.values())))
    assert "Round 3 (improve): kept." in output.getvalue(), output.getvalue()
    own = [clock - inside for clock, inside in marks]
    first, *rounds, end = (after - before for before, after in pairwise(own))
    return rounds, first + end


def main():
    rows = []
    for files, tasks in SIZES:
        rounds, rest = measure(files, tasks)
        evaluated = f"{tasks:,} tasks × 3 seeds" if tasks else "none"
        figures = (sum(rounds) / len(rounds), max(rounds), rest)
        rows.append([f"{files:,}", evaluated, *(f"{seconds:.2f} s" for seconds in figures)])
    headers = ["Files", "Eval", "A round, mean", "Slowest", "Start, first round and end"]
    show("The loop's own time, with two checks and a critic", headers, rows)


if __name__ == "__main__":
    main()
