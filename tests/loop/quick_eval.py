"""Quicker ways to run the eval, for tests that are not about how its process starts."""

import json
import os
import shlex
import traceback
from functools import cache
from pathlib import Path

from pytest_convergence.commits.git import ask
from pytest_convergence.loop.running import commands
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import load_settings
from pytest_convergence.model.trials import Task
from pytest_convergence.store.folder import RunFolder
from tests import warm_pytest

QUICK_EVAL = "quick-eval"  # saves the run that pytest would, in this process
FORKED_PYTEST = "pytest"  # a real run, in a process that has its imports already


def run_command(command, cwd, env, *rest):
    if not command.startswith((QUICK_EVAL, FORKED_PYTEST)):
        return commands.run_command(command, cwd, env, *rest)
    name, *arguments = shlex.split(command)
    if name == FORKED_PYTEST:
        done = warm_pytest.run("-q", *arguments, cwd=cwd, env=env)
        return commands.Finished(done.returncode, done.stdout, done.stderr, 0)
    given = dict(each.removeprefix("--convergence-").partition("=")[::2] for each in arguments)
    with Path(os.environ["OUTSIDE"], "evals.jsonl").open("a") as log:
        print(
            json.dumps({"against": given.get("against")} | json.loads(given["settings"])), file=log
        )
    try:
        _save_run(cwd, given)
    except Exception as error:
        return commands.Finished(2, f"E   {traceback.format_exception_only(error)[-1]}", "", 0)
    return commands.Finished(0, "", "", 0)


@cache
def _system_of(commit, root):
    return ask("show", f"{commit}:./system.py", cwd=root)


def _save_run(root, given):
    settings = load_settings(root, json.loads(given["settings"]))
    sources = {given["arms"]: (root / "system.py").read_text()}
    if "against" in given:
        sources = {"base": _system_of(given["against"], root), **sources}
    systems = {arm: {"HERE": root} for arm in sources}
    for arm, source in sources.items():
        exec(source, systems[arm])
    tasks, trials = [], []
    for entry in json.loads((root / "tasks.json").read_text()):
        name, heldout = f"test_system.py::test_answer[{entry['id']}]", entry.get("heldout", False)
        shared = {"slice": (entry["slice"],), "heldout": heldout, "fingerprint": str(entry["n"])}
        task = Task(name=name, file="tasks.json", entry=entry["id"], **shared)
        if settings.visible_only and task.is_hidden(settings.holdout):
            continue
        tasks.append(task)
        for seed in range(1, settings.seeds + 1):
            for arm, system in systems.items():
                row = {"task": name, "arm": arm, "seed": seed, **shared}
                row |= system["answer"](entry, seed + settings.seed_offset)
                if not row["passed"]:
                    row.setdefault("message", f"no answer to {entry['id']}")
                trials.append(trial_from_row(row))
    head = (root / ".git/refs/heads/main").read_text().strip()
    run = Run(source="pytest", arms=tuple(systems), commit=head)
    RunFolder.create(Path(given["out"]), run, settings, tasks, trials=trials)
