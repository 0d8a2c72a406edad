"""The loops of benchmarks/loop.py, through `convergence loop` with pytest and a script worker.

The arguments are the loops of each kind, and their rounds, of which five fixes need at least five.
"""

import contextlib
import io
import json
import shlex
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.common import show
from benchmarks.loop import CASES
from pytest_convergence.cli.main import main as convergence
from tests.loop.project import Project
from tests.loop.quick_eval import FORKED_PYTEST, run_command
from tests.loop.simulation import world

# Each change is a file. Any change also draws all the noise anew, as a new prompt would.
EVAL = """\
import json
import random
from pathlib import Path
from unittest.mock import patch

import pytest

CHANGES = sorted(Path(__file__).with_name("changes").iterdir())
EFFECTS = [json.loads(path.read_text()) for path in CHANGES]


@pytest.mark.convergence(tasks="tasks.json")
def test_answer(task, seed):
    chance = 0
    for effect in EFFECTS:
        chance = min(1, max(0, chance + effect[task["n"]]))
    assert random.Random(f"{[p.name for p in CHANGES]} {task['id']} {seed}").random() < chance
"""


def play(drawn):
    """The rounds on the best branch, those on the certified one, and how the loop ended."""
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        for number, change in enumerate(drawn.changes, 1):
            Path(folder, str(number)).write_text(json.dumps(change.tolist()))
        source = f"{shlex.quote(folder)}/$CONVERGENCE_ROUND"
        worker = f"cp {source} changes/$(printf %02d $CONVERGENCE_ROUND)"
        tasks = [{"id": f"q{n}", "n": n, "heldout": h} for n, h in enumerate(drawn.hidden.tolist())]
        files = {"test_system.py": EVAL, "tasks.json": json.dumps(tasks), "convergence.yaml": ""}
        files["changes/00"] = json.dumps(drawn.start.tolist())
        project.with_eval(files, eval=FORKED_PYTEST, paths=["changes/"], worker=worker)
        with (
            patch("pytest_convergence.loop.running.slot.run_command", run_command),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            convergence(
                ["loop", str(project.path / "loop.yaml"), f"--max-rounds={len(drawn.changes)}"]
            )

        def rounds_on(branch):
            names = project.git("ls-tree", "--name-only", f"{branch}:changes").split()
            return {int(name) - 1 for name in names} - {-1}

        on = {branch: rounds_on(branch) for branch in project.branches}
        return set().union(*on.values()), on.get("convergence/loop", set()), project.state


def main(loops=1, rounds=30):
    rows = []
    for name, size in [
        ("five fixes among noise", 50),
        ("five fixes among noise", 100),
        ("noise alone", 100),
        ("tuning alone", 100),
    ]:
        for seed in range(loops):
            drawn = world(np.random.default_rng([size, seed]), size, length=rounds, **CASES[name])
            best, certified, state = play(drawn)
            counts = (
                f"{len(each & drawn.fixes)} + {len(each - drawn.fixes)}"
                for each in (best, certified)
            )
            rows.append(
                [name, size, *counts, len(state["rounds"]), len(state["looks"]), state["status"]]
            )
            print(*rows[-1], file=sys.stderr)
    headers = ["rounds", "tasks", "fixes + others kept", "certified", "played", "looks", "ending"]
    show("Real loops", headers, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]))
