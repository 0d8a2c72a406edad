"""Run the eval's pytest command on a commit, alone or with `--against` another."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_convergence.calls.store import store_folder
from pytest_convergence.commits.cache import remove
from pytest_convergence.commits.guard import Guard
from pytest_convergence.errors import InputError
from pytest_convergence.loop.evals.base import Unmeasured
from pytest_convergence.loop.guards.shortcuts import Shortcut
from pytest_convergence.loop.running.commands import Finished
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.running.workspace import RESULTS, unpaid
from pytest_convergence.loop.state import Ended
from pytest_convergence.loop.versions.repository import SUBMODULE
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import listed, quoted

_SHOWN_CHARS = 3_000
_ERROR_LINE = re.compile(r"^(?:E +(\w[\w.]*(?:Error|Exception)\b.*)|ERROR: (.*))", re.MULTILINE)


class Ran(NamedTuple):
    folder: RunFolder  # it lasts until the slot's next run
    shortcuts: set[Shortcut]
    seconds: float


def run_pytest(
    slot: Slot,
    name: str,
    commit: str,
    against: str | None = None,
    settings: Mapping[str, Any] = {},
    watch: Mapping[str, Any] = {},
) -> Ran:
    """The gates are the loop's to apply, so the run decides nothing and enters no history."""
    workspace, tree, spec = slot.workspace, slot.whole, slot.workspace.config.eval
    assert spec
    budget = workspace.money_left()
    tree.check_out(commit, with_history=True)
    out, last = slot.private / RESULTS, slot.private / "last"
    remove(last)
    last.mkdir()
    notes, checks = last / "notes", last / "checks.json"
    notes.touch()
    checks.write_text(json.dumps({**watch, "tree": str(tree.top), "notes": str(notes)}))
    settings = {"history": str(last / "history.jsonl"), "early_stop": False, **settings}
    settings |= {} if budget is None else {"budget": budget / workspace.at_once}
    arguments = [
        f"--convergence-arms={workspace.file.arm}",
        *([f"--convergence-against={against}"] if against else []),
        f"--convergence-out={out}",
        f"--convergence-settings={json.dumps(settings)}",
        "--convergence-shadow",
        *(["-p", "pytest_convergence.plugin.loop_checks"] if watch else []),
    ]
    guard = _guard(slot, last / "guard")
    paths = {name: tree.environment().get(name, "") for name in ("PATH", "PYTHONPATH")}
    env = {
        **guard.variables(paths),
        "CONVERGENCE_LOOP_CHECKS": str(checks),
        # The project's stored answers serve every tree, and none are left behind with one.
        "CONVERGENCE_CALLS": str(store_folder(workspace.file.root)),
        "GITHUB_ACTIONS": "",
    }
    try:
        command = f"{spec.run.rstrip()} {shlex.join(arguments)}"
        done = slot.run(name, command, tree, spec.timeout, env)
    finally:
        cost = unpaid(slot.private)
        if (out / "runs").is_dir():
            (out / "runs").rename(last / "runs")
        slot.pay(cost)

    try:
        run = RunFolder.open(max(last.glob("runs/[0-9]*"), default=last))
    except InputError:
        run = None
    if run and run.run.stop and run.run.stop.kind == "budget":
        raise Ended("BUDGET_SPENT", "What is left of the budget does not pay for the eval.")
    if stray := guard.touched():
        name = os.path.relpath(stray, workspace.repository.top.resolve())  # a worker may read this
        reason = f"The eval opened {quoted(name)} in your checkout, not in the tree under test."
        raise Unmeasured(f"{reason} Find it by a relative path.")
    run = _sound(run, done, arms=2 if against else 1, may_quote=settings.get("visible_only", False))
    found = {(kind, file) for kind, file in map(json.loads, notes.read_bytes().splitlines())}
    return Ran(run, found, done.seconds)


def _guard(slot: Slot, folder: Path) -> Guard:
    """An editable install must not put the user's checkout in place of the version under test."""
    workspace, repository = slot.workspace, slot.workspace.repository
    patterns = ["**/*.py", *map(repository.from_top, workspace.config.paths)]
    files = repository.files(workspace.state.base, patterns)
    own = [name for name, entry in files.items() if entry.mode != SUBMODULE]
    return Guard(folder, slot.whole.top, {repository.top.resolve(): own})


def _sound(run: RunFolder | None, done: Finished, *, arms: int, may_quote: bool) -> RunFolder:
    """Only with the held-out tasks left out may the output be quoted, since workers read it."""
    if done.code != 0:
        cause = ""
        if run and run.run.failures:
            cause = f", since {listed([each.name for each in run.run.failures], 3)} failed"
        elif may_quote and (found := _ERROR_LINE.search(done.output)):
            cause = f": {quoted(found[1] or found[2], 300)}"
        flaw = f"The eval {done.fate}{cause}."
    elif not run or not run.tasks:
        flaw = (
            "The eval saved no run. Its command must end with pytest; for one that prints a "
            "number, set `eval.better`."
        )
    elif run.run.cut or run.run.stop or run.run.shard or len(run.run.arms) != arms:
        flaw = "The eval did not run each version on all its tasks."
    else:
        return run
    raise Unmeasured(flaw, done.output[-_SHOWN_CHARS:])
