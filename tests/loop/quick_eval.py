"""Saves the run that pytest would save for the test project, in a fraction of the time."""

import argparse
import json
import runpy
from pathlib import Path

from pytest_convergence.commits.git import current_commit
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import load_settings
from pytest_convergence.model.trials import Task
from pytest_convergence.store.folder import RunFolder

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--convergence-arms", dest="arm")
    parser.add_argument("--convergence-out", dest="out", type=Path)
    options, _ = parser.parse_known_args()
    settings, answer = load_settings(Path()), runpy.run_path("system.py")["answer"]
    tasks, trials = [], []
    for entry in json.loads(Path("tasks.json").read_text()):
        name, heldout = f"test_system.py::test_answer[{entry['id']}]", entry.get("heldout", False)
        shared = {"slice": (entry["slice"],), "heldout": heldout, "fingerprint": str(entry["n"])}
        tasks.append(Task(name=name, file="tasks.json", entry=entry["id"], **shared))
        for seed in range(1, settings.seeds + 1):
            row = {"task": name, "arm": options.arm, "seed": seed, **shared, **answer(entry, seed)}
            row |= {} if row["passed"] else {"message": f"no answer to {entry['id']}"}
            trials.append(trial_from_row(row))
    run = Run(source="pytest", arms=(options.arm,), commit=current_commit(Path()))
    RunFolder.create(options.out, run, settings, tasks, trials=trials)
