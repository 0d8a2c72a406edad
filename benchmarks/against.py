"""--against, in real repositories: the time that it adds, and whether it decides as two arms do."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.breaks import CHANGES, USUAL, Suite, draws, one_run
from benchmarks.common import show, timed
from benchmarks.overhead import WITH_PLUGIN

EVAL = """
import json, pathlib, pytest
PASSES = json.loads((pathlib.Path(__file__).parent.parent / "passes.json").read_text())

@pytest.mark.convergence
@pytest.mark.parametrize("n", range(50))
def test_it(n, seed):
    assert PASSES[n][seed - 1]
"""
PYTEST = [sys.executable, "-m", "pytest", "-q", "--convergence-gate=no-regression"]


def commit(repository, files):
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    who = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init"], ["add", "-A"], [*who, "commit", "--allow-empty", "-m", "step"]):
        subprocess.run(["git", *command], cwd=repository, check=True, capture_output=True)


def added_time(folder, files, repeats, all_plugins):
    repository, env = folder / "timed", {"XDG_CACHE_HOME": str(folder / "cache")}
    env |= {} if all_plugins else WITH_PLUGIN
    filler = {f"docs/{n // 50}/{n}.md": f"{n} " * 1000 for n in range(files)}
    passes = json.dumps([[True] * 3] * 50)
    commit(repository, filler | {"evals/test_it.py": EVAL, "passes.json": passes})

    def quickest(option, before=lambda: None):
        timings = []
        for _ in range(repeats):
            before()
            (repository / "README.md").write_text(str(len(timings)))
            timings.append(timed([*PYTEST, option], cwd=repository, env=env))
            assert timings[-1].exit_code == 0, timings[-1].output
        return min(timings).seconds

    def edit():
        (repository / "evals/test_it.py").write_text(EVAL + "# edited")

    rows = {
        "two arms": quickest("--arms=a,b"),
        "`--against`, a new commit": quickest("--against=HEAD", lambda: commit(repository, {})),
        "`--against`, the same commit again": quickest("--against=HEAD"),
        "`--against`, with an edited eval": quickest("--against=HEAD", edit),
    }
    show(
        f"300 empty trials in a repository of {files:,} files, the quickest of {repeats}",
        ["Run", "Time", "Added"],
        [[name, f"{s:.2f} s", f"{s - rows['two arms']:+.2f} s"] for name, s in rows.items()],
    )


def breaks(folder, runs):
    repository, env = folder / "breaks", {"XDG_CACHE_HOME": str(folder / "cache")}
    suite, rows = Suite("", USUAL), []
    for change in CHANGES:
        real, simulated = [], []
        for number in range(runs):
            before, after = (json.dumps(each.tolist()) for each in draws(suite, change, number))
            commit(repository, {"evals/test_it.py": EVAL, "passes.json": before})
            (repository / "passes.json").write_text(after)
            run = timed([*PYTEST, "--against=HEAD"], cwd=repository, env=env)
            assert run.exit_code in (0, 1), run.output
            real.append(run.exit_code == 1)
            simulated.append(one_run((suite, change, number))[0])
        alike = sum(a == b for a, b in zip(real, simulated, strict=True))
        rows.append([change.name, *map(str, (sum(simulated), sum(real), alike))])
    headers = ["Change", "Two live arms", "`--against`", "Same decision"]
    show(f"Runs blocked of {runs}, on the break benchmark's draws of 50 × 3", headers, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3, help="of each timing; 0 skips them")
    parser.add_argument("--runs", type=int, default=20, help="for each change; 0 skips them")
    parser.add_argument("--all-plugins", action="store_true", help="load every installed plugin")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.repeats:
            added_time(Path(folder), args.files, args.repeats, args.all_plugins)
        if args.runs:
            breaks(Path(folder), args.runs)


if __name__ == "__main__":
    main()
