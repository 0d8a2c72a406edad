"""Run the eval's pytest command on a commit, alone or with `--against` another."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_convergence.calls.store import store_folder
from pytest_convergence.commits.guard import Guard
from pytest_convergence.errors import InputError
from pytest_convergence.loop.evals.base import Unmeasured
from pytest_convergence.loop.guards import shortcuts
from pytest_convergence.loop.running.commands import Finished
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.running.workspace import RESULTS, unpaid
from pytest_convergence.loop.state import Ended
from pytest_convergence.loop.versions.trees import remove
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import listed, quoted

_SHOWN_CHARS = 3_000
_ERROR_LINE = re.compile(r"^(?:E +(\w[\w.]*(?:Error|Exception)\b.*)|ERROR: (.*))", re.MULTILINE)
_UNWATCHED = {"system": [], "judging": [], "task_files": [], "scores": [], "watch_returns": False}


class Request(NamedTuple):
    name: str  # of its log
    arm: str
    commit: str
    against: str | None = None
    settings: Mapping[str, Any] = {}
    watch: Mapping[str, Any] = _UNWATCHED


class Ran(NamedTuple):
    folder: RunFolder  # it lasts until the slot's next run
    deeds: set[tuple[str, str]]  # shortcuts that were seen: the kind, and the file
    seconds: float


def run_pytest(slot: Slot, request: Request) -> Ran:
    """The gates are the loop's to apply, so the run decides nothing and enters no history."""
    workspace, tree, spec = slot.workspace, slot.whole, slot.workspace.config.eval
    assert spec
    budget = workspace.money_left()
    tree.check_out(request.commit, with_history=True)
    out, last = tree.home / RESULTS, tree.home / "last"
    remove(last)
    last.mkdir()
    places = {"tree": tree.top, "notes": last / "notes"}
    (last / "checks.json").write_text(json.dumps({**request.watch, **places}, default=str), "utf-8")
    settings = {"history": str(last / "history.jsonl"), "early_stop": False, **request.settings}
    if budget is not None:
        settings["budget"] = budget / (1 if slot.alone else workspace.config.workers)
    arguments = [
        f"--convergence-arms={request.arm}",
        *([f"--convergence-against={request.against}"] if request.against else []),
        f"--convergence-out={out}",
        f"--convergence-settings={json.dumps(settings)}",
        "--convergence-shadow",
        *("-p", shortcuts.PLUGIN),
    ]
    guard = _guard(slot, last / "guard")
    paths = {name: tree.environment().get(name, "") for name in ("PATH", "PYTHONPATH")}
    env = {
        **guard.variables(paths),
        shortcuts.VARIABLE: str(last / "checks.json"),
        # The project's stored answers serve every tree, and none are left behind with one.
        "CONVERGENCE_CALLS": str(store_folder(workspace.file.parent)),
        "GITHUB_ACTIONS": "",
    }
    try:
        done = slot.run(
            request.name, spec.run, tree, timeout=spec.timeout, arguments=arguments, env=env
        )
    finally:
        cost = unpaid(tree.home)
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
    return Ran(_sound(run, done, request), shortcuts.read_notes(last / "notes"), done.seconds)


def _guard(slot: Slot, folder: Path) -> Guard:
    """An editable install must not put the user's checkout in place of the version under test."""
    workspace, repository = slot.workspace, slot.workspace.repository
    patterns = ["**/*.py", *map(repository.from_top, workspace.config.paths)]
    files = repository.matching(workspace.state.base, patterns)
    own = {name for name in files if not (repository.top / name).is_dir()}  # not submodules
    return Guard(folder, slot.whole.top, {repository.top.resolve(): own})


def _sound(run: RunFolder | None, done: Finished, request: Request) -> RunFolder:
    output = done.output[-_SHOWN_CHARS:]
    if done.code != 0:
        cause = ""
        if run and run.run.failures:
            cause = f", since {listed([each.name for each in run.run.failures], 3)} failed"
        # Only with the held-out tasks left out can the output be quoted to a worker.
        elif request.settings.get("visible_only") and (found := _ERROR_LINE.search(done.output)):
            cause = f": {quoted(found[1] or found[2], 300)}"
        raise Unmeasured(f"The eval {done.fate}{cause}.", output)
    if not run or not run.tasks:
        raise Unmeasured(
            "The eval saved no run. Its command must end with pytest; for one that prints a "
            "number, set `eval.better`.",
            output,
        )
    arms = 2 if request.against else 1
    if run.run.cut or run.run.stop or run.run.shard or len(run.run.arms) != arms:
        raise Unmeasured("The eval did not run each version on all its tasks.", output)
    return run
