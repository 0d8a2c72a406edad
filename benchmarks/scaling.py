"""Each feature through pytest, the command and the Python API, at a usual size and ten times it."""

import argparse
import json
import random
import sys
import tempfile
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT, show, timed

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
COMMAND = [sys.executable, "-m", "pytest_convergence"]
ENVIRONMENT = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_PLUGINS": "pytest_convergence.plugin",
    "PYTHONPATH": str(ROOT),
}


class Shape(NamedTuple):
    tasks: int = 50
    arms: int = 2
    seeds: int = 3
    slices: int = 0
    scores: bool = False
    output_chars: int = 0
    classes: int = 0
    turns: int = 0
    prefers: bool = False
    settings: tuple = ()  # pairs of a name and a value

    @property
    def names(self):
        return ",".join(f"arm{index}" for index in range(self.arms))


SHAPES = {
    "pass or miss": Shape(),
    "continuous scores": Shape(scores=True),
    "20 arms": Shape(tasks=10, arms=20),
    "100 slices": Shape(tasks=100, slices=100),
    "50 seeds": Shape(tasks=6, seeds=50),
    "10 kB outputs": Shape(output_chars=10_000),
    "conversations of 10 turns": Shape(turns=10),
    "a margin of 10%": Shape(settings=(("margin", 0.1),)),
    "F1 of 5 classes": Shape(classes=5, settings=(("primary", "f1"),)),
    "pass^k": Shape(settings=(("primary", "pass^k"),)),
    "preference": Shape(output_chars=100, prefers=True),
}

EVAL = """
import pytest
from benchmarks.scaling import Shape, measured

SHAPE = {shape!r}
MARKS = [pytest.mark.convergence(slice=f"s{{n}}") for n in range(SHAPE.slices)] or [()]
TASKS = [pytest.param(n, marks=MARKS[n % len(MARKS)]) for n in range(SHAPE.tasks)]

def prefer(question, first, second):
    return "first" if first < second else "second"

@pytest.mark.convergence(prefer=prefer if SHAPE.prefers else None)
@pytest.mark.parametrize("n", TASKS)
def test_it(n, arm, seed, trial):
    fields = measured(SHAPE, n, arm, seed)
    passed = fields.pop("passed")
    trial.record(**fields)
    assert passed
"""

WAITING_EVAL = """
import time
import pytest

@pytest.mark.convergence
@pytest.mark.parametrize("n", range({shape.tasks}))
def test_it(n, arm, seed):
    time.sleep(0.01)
"""

CALLING_EVAL = """
import os
import httpx2
import pytest

client = httpx2.Client(base_url=os.environ["MODEL_URL"], trust_env=False)

@pytest.mark.convergence
@pytest.mark.parametrize("n", range({shape.tasks}))
def test_it(n, arm, seed):
    messages = [{{"role": "user", "content": f"Question {{n}}. " * 50}}]
    reply = client.post("/chat/completions", json={{"model": "scripted", "messages": messages}})
    reply.raise_for_status()
"""

API = """
import json
from pytest_convergence import compare

with open("rows.jsonl") as rows, open("convergence.yaml") as settings:
    print(compare(map(json.loads, rows), gate="no-regression", **json.load(settings)).headline)
"""


def measured(shape, task, arm, seed):
    """One trial of arms that are equally good."""
    rng, level = random.Random(f"{task} {arm} {seed}"), random.Random(task).betavariate(0.5, 0.4)
    fields = {"passed": shape.scores or rng.random() < level, "cost_usd": rng.lognormvariate(-5, 1)}
    if shape.scores:
        fields["score"] = 8 * level + 2 * rng.random()
    if shape.output_chars:
        fields["output"] = rng.randbytes(int(shape.output_chars * rng.uniform(0.2, 0.5))).hex(" ")
    if shape.classes:
        predicted = task if fields["passed"] else rng.randrange(shape.classes)
        fields |= {"expected": f"c{task % shape.classes}", "passed": True}
        fields["predicted"] = f"c{predicted % shape.classes}"
    if shape.turns:
        fields["messages"] = [
            {"role": ("user", "assistant")[n % 2], "content": rng.randbytes(100).hex(" ")}
            for n in range(shape.turns)
        ]
    if shape.prefers:
        fields["passed"] = True
    return fields


def write_project(folder, shape):
    (folder / "pytest.ini").touch()
    (folder / "test_eval.py").write_text(EVAL.format(shape=shape))
    (folder / "convergence.yaml").write_text(json.dumps(dict(shape.settings)))
    with (folder / "rows.jsonl").open("w") as file:
        for arm in shape.names.split(","):
            for task in range(shape.tasks):
                traits = {"slice": f"s{task % shape.slices}"} if shape.slices else {}
                for seed in range(1, shape.seeds + 1):
                    row = {"task": task, "arm": arm, "seed": seed, **traits}
                    if shape.prefers:
                        won = random.Random(f"{task} {seed}").random() < 0.5
                        row["preference"] = 0.5 if arm == "arm0" else float(won)
                    print(json.dumps(row | measured(shape, task, arm, seed)), file=file)


def interfaces(shape, folder):
    gate = ["--arms", shape.names, "--gate", "no-regression"]
    return {
        "pytest": [*PYTEST, *gate, "--seeds", str(shape.seeds), "--no-confirm"],
        "command": [*COMMAND, "compare", "rows.jsonl", *gate],
        "Python": [sys.executable, "-c", API],
    }


def features(shape, folder):
    """In an order in which each finds the runs that it needs."""
    run = [*PYTEST, "--arms", shape.names]
    return {
        "a run": run,
        "`--resume`, nothing missing": [*run, "--resume"],
        "`--baseline`": [*run, "--baseline=convergence-results", "--convergence-out=other"],
        "confirmation": [*run, "--gate", "no-regression"],
        "`--early-stop`": [*run, "--early-stop"],
        "`--budget`": [*run, "--budget", "1000"],
        "`--jobs 4`": [*run, "--jobs", "4"],
        "`--controller`": [*run, "--controller"],
        "`--shard 1/2`": [*run, "--shard", "1/2", "--convergence-out=shards/1"],
        "`--shard 2/2`": [*run, "--shard", "2/2", "--convergence-out=shards/2"],
        **{
            f"`convergence {arguments[0]}`": [*COMMAND, *arguments]
            for arguments in (
                ["merge", "shards"],
                ["report", "convergence-results", "--format", "html"],
                ["plan", "convergence-results"],
                ["supervise", "convergence-results"],
                ["history", "--html"],
                ["controller"],
                ["init"],
            )
        },
    }


def waiting(shape, folder):
    (folder / "test_eval.py").write_text(WAITING_EVAL.format(shape=shape))
    run = [*PYTEST, "--arms", shape.names, "--gate", "none"]
    return {"`--overlap 32`, trials of 10 ms": [*run, "--overlap", "32"]}


def calling(shape, folder):
    (folder / "test_eval.py").write_text(CALLING_EVAL.format(shape=shape))
    run = [*PYTEST, "--arms", shape.names, "--gate", "none"]
    return {
        "a captured call in each trial, `--fresh`": [*run, "--fresh"],
        "calls shared between the arms": run,
        "`--reuse`": [*run, "--reuse"],
    }


def against(shape, folder):
    from benchmarks.against import commit  # not at the top, since each eval imports this module

    commit(folder, {".gitignore": "__pycache__\nconvergence-results\n", "system.py": ""})
    (folder / "system.py").write_text("CHANGED = True")
    run = [*PYTEST, "--against", "HEAD", "--gate", "no-regression", "--no-confirm"]
    return {"`--against`, a new commit": run, "`--against`, the same commit again": run}


@contextmanager
def model_server():
    """The example's server, on loopback, giving one answer to everything."""
    sys.path.append(str(ROOT / "examples" / "support_agent"))
    from model_server import ModelServer

    with ModelServer(lambda *_: ({"content": "word " * 100}, 200, 100)) as server:
        yield server
        server.shutdown()


def time_all(shape, commands, variables):
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
        write_project(Path(scratch), shape)
        caches = {"XDG_CACHE_HOME": cache, "CONVERGENCE_CALLS": f"{cache}/calls"}
        timings = {
            name: timed(command, cwd=scratch, env=ENVIRONMENT | caches | variables)
            for name, command in commands(shape, Path(scratch)).items()
        }
    for name, timing in timings.items():
        if timing.exit_code > 1 or "Traceback" in timing.output or "Not verified" in timing.output:
            raise SystemExit(f"{name} broke on {shape}:\n{timing.output[-2000:]}")
    return timings


def at_both_sizes(shape, commands, clock, **variables):
    usual, large = (
        time_all(shape._replace(tasks=shape.tasks * n), commands, variables) for n in (1, 10)
    )
    return {
        name: f"{clock(usual[name]):.2f} → {clock(timing):.2f} s, {timing.peak_mb:.0f} MB"
        for name, timing in large.items()
    }


def of_inputs(clock):
    rows = []
    for name, shape in SHAPES.items():
        trials = shape.tasks * shape.arms * shape.seeds
        cells = at_both_sizes(shape, interfaces, clock)
        rows.append([name, f"{trials:,} → {10 * trials:,}", *cells.values()])
    show("Each way in, start to end", ["Input", "Trials", *cells], rows)


def of_features(clock):
    cells = at_both_sizes(Shape(slices=5, output_chars=500), features, clock)
    show("Each feature", ["", "300 → 3,000 trials"], cells.items())


def of_running(clock):
    shape = Shape()
    cells = at_both_sizes(shape, waiting, clock) | at_both_sizes(shape, against, clock)
    with model_server() as server:
        settings = {
            "model_hosts": [f"127.0.0.1:{server.server_port}"],
            "prices": {"scripted": {"input": 1, "output": 4}},
        }
        shape = shape._replace(settings=tuple(settings.items()))
        cells |= at_both_sizes(shape, calling, clock, MODEL_URL=server.url)
    show("Ways to run, which only pytest has", ["", "300 → 3,000 trials"], cells.items())


def main():
    tables = {"inputs": of_inputs, "features": of_features, "running": of_running}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--cpu", action="store_true", help="give CPU time, for a busy machine")
    options = parser.parse_args()
    for name in options.tables:
        tables[name](attrgetter("cpu_seconds" if options.cpu else "seconds"))


if __name__ == "__main__":
    main()
