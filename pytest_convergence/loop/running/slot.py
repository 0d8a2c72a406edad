"""One worker's place: its trees, and the commands that run in them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from pytest_convergence.commits.cache import remove
from pytest_convergence.loop.roles.answers import reported_cost
from pytest_convergence.loop.running.commands import Finished, run_command
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.versions.trees import Tree
from pytest_convergence.report.escape import terminal_text


class Slot:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.round = len(workspace.state.rounds)  # the round in hand, or the last one
        self.spent_usd = 0.0
        # A role is given the first folder. Only the eval runs in the second, with all the tasks.
        self._given, self.private = workspace.scratch(), workspace.scratch()
        self.visible = Tree(workspace.repository, self._given / "tree", self.private / "visible")
        self.whole = Tree(workspace.repository, self.private / "tree", self.private / "whole")

    def show(self, commit: str) -> None:
        """Put a version in the visible tree."""
        self.visible.check_out(self.workspace.watchdog.holdout.visible(commit), with_history=False)

    def pay(self, amount: float, *, unpriced: int = 0) -> None:
        with self.workspace.lock:
            self.spent_usd += amount
            self.workspace.state.spent_usd += amount
            self.workspace.state.unpriced += unpriced
            self.workspace.save()

    def fresh_seeds(self, count: int) -> range:
        """Seeds that no measurement of this loop has used."""
        with self.workspace.lock:
            first = self.workspace.state.seeds_used + 1
            self.workspace.state.seeds_used += count
            self.workspace.save()
        return range(first, first + count)

    def run(
        self,
        name: str,
        command: str,
        tree: Tree,
        timeout: float | None,
        env: Mapping[str, str] = {},
        brief: Path | None = None,
    ) -> Finished:
        """Run a command within the loop's limits, and keep its output as `name`.log."""
        workspace = self.workspace
        seconds = min(timeout or workspace.config.limits.timeout, workspace.seconds_left())
        env = {**tree.environment(), "CONVERGENCE_ROUND": str(self.round), **env}
        with workspace.watched():
            done = run_command(command, tree.cwd, env, seconds, brief, workspace.stopped)
        workspace.folder.keep(self.round, f"{name}.log", terminal_text(done.output) + "\n")
        if done.code is None:
            workspace.seconds_left()
        return done

    def consult(self, name: str, commit: str, files: Mapping[str, str], step: str = "") -> Finished:
        """Give a role a version, and its brief with the files that go with it. Pay for the call."""
        workspace, given = self.workspace, self._given
        workspace.money_left()
        workspace.seconds_left()
        role, label = workspace.config.roles[name], f"{name}.{step}" if step else name
        self.show(commit)
        for leftover in set(given.iterdir()) - {self.visible.top}:
            remove(leftover)
        for file, text in files.items():
            (given / file).write_bytes(workspace.folder.masked(text))
        workspace.folder.keep(self.round, f"{label}.brief.md", files["brief.md"])

        # Paid ahead, so that a call which is cut short by a kill is not free.
        flat, unpriced = role.cost_usd or 0, int(role.cost_usd is None)
        self.pay(flat, unpriced=unpriced)
        brief = given / "brief.md"
        env = {"CONVERGENCE_BRIEF": str(brief), "CONVERGENCE_FACTS": str(given / "facts.json")}
        done = self.run(label, role.run or "", self.visible, role.timeout, env, brief)
        if (cost := reported_cost(done.stdout)) is not None:
            self.pay(max(0, cost - flat), unpriced=-unpriced)
        return done
