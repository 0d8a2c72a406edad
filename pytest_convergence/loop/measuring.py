"""Run the eval on one commit, and keep the run if it can be trusted."""

from __future__ import annotations

import shutil
from collections.abc import Iterator

import numpy as np

from pytest_convergence.errors import InputError
from pytest_convergence.gate.integrity import arm_problems
from pytest_convergence.gate.table import TrialTable
from pytest_convergence.loop import import_check
from pytest_convergence.loop.commands import Finished
from pytest_convergence.loop.config import Eval
from pytest_convergence.loop.state import Ended
from pytest_convergence.loop.workspace import RESULTS, Workspace, charge, clear_results
from pytest_convergence.store.folder import RunFolder
from pytest_convergence.text import listed

_SHOWN_CHARS = 3_000


class Unmeasured(Exception):
    """The eval gave no sound run. Only `reason` is sure to say nothing of the held-out tasks."""

    def __init__(self, reason: str, private: str, run: RunFolder | None = None) -> None:
        super().__init__(reason)
        self.reason, self.private, self.run = reason, private, run


def measure(workspace: Workspace, spec: Eval, arm: str, commit: str, name: str) -> RunFolder:
    """A fresh run of one arm. Its output is kept as `name`.log."""
    budget = workspace.money_left()
    tree = workspace.whole
    tree.check_out(commit, with_history=True)
    out, imports = tree.home / RESULTS, tree.home / "imports"
    imports.write_text(f"{workspace.repository.top.resolve()}\n{tree.top}", "utf-8")
    arguments = [
        f"--convergence-arms={arm}",
        f"--convergence-out={out}",
        # The exit code is then about everything but the gates, which are the loop's to apply.
        "--convergence-shadow",
        *([] if budget is None else [f"--convergence-budget={budget}"]),
        *("-p", import_check.__name__),
    ]
    env = {import_check.VARIABLE: str(imports), "GITHUB_ACTIONS": ""}
    done = workspace.run(name, spec.run, tree, timeout=spec.timeout, arguments=arguments, env=env)

    try:
        saved = RunFolder.open(out)
        kept = workspace.folder.path / "runs" / saved.path.name
        kept.parent.mkdir(exist_ok=True)
        shutil.move(saved.path, kept)
        run = RunFolder.open(kept)
        charge(workspace.state, run.journal)
    except InputError:
        run = None
    clear_results(workspace.state, tree.home)
    workspace.save()

    if done.code is None:
        workspace.seconds_left()
    if run and run.run.stop and run.run.stop.kind == "budget":
        raise Ended("BUDGET_SPENT", "What is left of the budget does not pay for the eval.")
    if strays := sorted(set(imports.read_text("utf-8").split("\n")[2:])):
        raise Ended(
            "NOT_VERIFIED",
            f"The eval imported {listed(strays)} from your checkout, not from the tree under "
            "test. Put their folder first on the path, as in `run: PYTHONPATH=lib pytest`.",
        )
    for flaw in _flaws(run, done):
        raise flaw
    assert run
    return run


def _flaws(run: RunFolder | None, done: Finished) -> Iterator[Unmeasured]:
    output = done.output[-_SHOWN_CHARS:]
    if done.code != 0:
        yield Unmeasured(f"The eval {done.fate}.", output)
    if not run or not run.tasks:
        yield Unmeasured("The eval saved no run: its command must end with pytest.", output)
        return
    if run.run.cut or run.run.stop or run.run.shard or len(run.run.arms) != 1:
        yield Unmeasured("The eval did not run one arm on all its tasks.", output)
    table = TrialTable(run.journal.trials, run.run.arms, run.settings)
    for problem in arm_problems(table, run.run.arms[0], np.zeros(len(table.tasks), dtype=bool)):
        yield Unmeasured("Too many trials errored, or lack a result that gates.", problem, run)
