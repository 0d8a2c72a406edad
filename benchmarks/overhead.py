"""What the plugin costs in time and memory, beside the same tests without it."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.common import show, timed

ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
WITH_PLUGIN = ALONE | {"PYTEST_PLUGINS": "pytest_convergence.plugin"}
PYTEST = [sys.executable, "-m", "pytest", "-q"]
ARMS = ["--arms", "a,b", "--seeds", "3", "--gate", "none"]

EVAL = """
import random, pytest
@pytest.mark.convergence
@pytest.mark.parametrize("n", range({tasks}))
def test_it(n, arm, seed, trial):
    {body}
"""
PLAIN = """
import random, pytest
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("arm", ["a", "b"])
@pytest.mark.parametrize("n", range({tasks}))
def test_it(n, arm, seed):
    {body}
"""
TEXT = "random.Random(f'{n} {arm} {seed}').randbytes(1_500 + n % 1_000).hex()"
# name: tasks, the eval's body, the plain test's body, repeats
CASES = {
    "48 empty trials": (8, "pass", "pass", 10),
    "6,000 empty trials": (1_000, "pass", "pass", 3),
}
LARGE = {
    "6,000 trials, half of them misses": (1_000, "assert n % 2", "assert n % 2", 1),
    "100,002 trials with 4 kB outputs": (16_667, f"trial.record(output={TEXT})", TEXT, 1),
}


def best_of(repeats, *runs):
    """Alternate the runs, so that a busy moment slows them alike."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [min(timings) for timings in zip(*rounds, strict=True)]


def with_bytecode(environment, scratch):
    """An installed package has its bytecode, which a checkout may be forbidden to write."""
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    return environment | cache


def runner(folder, source, arguments, environment):
    folder.mkdir()
    (folder / "test_it.py").write_text(source)
    environment = with_bytecode(environment, folder.parent)

    def run():
        timing = timed([*PYTEST, *arguments], cwd=folder, env=environment)
        assert timing.exit_code in (0, 1) and " passed" in timing.output, timing.output[-2_000:]
        return timing

    return run


def row(name, plain, ours):
    return [
        name,
        f"{plain.seconds:.3f} s",
        f"{ours.seconds:.3f} s",
        f"{ours.seconds - plain.seconds:+.3f} s",
        f"{ours.seconds / plain.seconds:.2f}",
        f"{ours.cpu_seconds / plain.cpu_seconds:.2f}",
        f"{plain.peak_mb:.0f} MB",
        f"{ours.peak_mb:.0f} MB",
        f"{ours.peak_mb / plain.peak_mb:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="add two cases that take minutes")
    measure(CASES | (LARGE if parser.parse_args().large else {}))


def measure(cases):
    with tempfile.TemporaryDirectory() as scratch:
        root, unit = Path(scratch), "def test_it(): pass"
        unused = [
            runner(root / "without", unit, [], ALONE),
            runner(root / "unused", unit, [], WITH_PLUGIN),
        ]
        rows = [row("installed and unused", *best_of(20, *unused))]
        for number, (name, (tasks, body, plain_body, repeats)) in enumerate(cases.items()):
            plain = PLAIN.format(tasks=tasks, body=plain_body)
            ours = EVAL.format(tasks=tasks, body=body)
            runs = [
                runner(root / f"plain{number}", plain, [], ALONE),
                runner(root / f"eval{number}", ours, ARMS, WITH_PLUGIN),
            ]
            rows.append(row(name, *best_of(repeats, *runs)))
    headers = ["Run", "Plain", "Plugin", "Added", "Ratio", "CPU ratio", "Plain", "Plugin", "Ratio"]
    show("The plugin's overhead in time and peak memory, reports included", headers, rows)


if __name__ == "__main__":
    main()
