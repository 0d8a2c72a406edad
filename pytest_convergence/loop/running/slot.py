"""One worker's place: its trees, and the commands that run in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_convergence.loop.roles.answers import reported_cost
from pytest_convergence.loop.running.commands import Finished, run_command
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.versions.trees import Tree, remove
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.escape import terminal_text


class Slot:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.round = len(workspace.state.rounds)  # the round in hand, or the last one
        self.spent_usd = 0.0
        self.alone = True  # no other slot is at work
        visible, whole = workspace.scratch(), workspace.scratch()
        self.visible = Tree(workspace.repository, visible, whole / "visible.index")
        self.whole = Tree(workspace.repository, whole, whole / "whole.index")  # for the eval alone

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
        *,
        timeout: float | None,
        stdin: Path | None = None,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] = {},
    ) -> Finished:
        """Run a command under the watchdog's eye, and keep its output as `name`.log."""
        workspace = self.workspace
        seconds = min(timeout or workspace.config.limits.timeout, workspace.seconds_left())
        with workspace.watched():
            done = run_command(
                command,
                cwd=tree.cwd,
                env={**tree.environment(), "CONVERGENCE_ROUND": str(self.round), **env},
                timeout=seconds,
                stdin=stdin,
                arguments=arguments,
                stopped=workspace.stopped,
            )
        workspace.folder.keep(self.round, f"{name}.log", terminal_text(done.output) + "\n")
        if done.code is None:
            workspace.seconds_left()
        return done

    def consult(self, name: str, files: Mapping[str, str], task: str = "") -> Finished:
        """Give a role its brief and the files that go with it, in the visible tree, and pay."""
        workspace, home = self.workspace, self.visible.home
        workspace.money_left()
        workspace.seconds_left()
        role, label = workspace.config.roles[name], f"{name}.{task}" if task else name
        for leftover in set(home.iterdir()) - {self.visible.top}:
            remove(leftover)
        for file, text in files.items():
            (home / file).write_bytes(Secrets().mask(text).encode(errors="backslashreplace"))
        workspace.folder.keep(self.round, f"{label}.brief.md", files["brief.md"])

        # Paid ahead, so that a call which is cut short by a kill is not free.
        flat, unpriced = role.cost_usd or 0, int(role.cost_usd is None)
        self.pay(flat, unpriced=unpriced)
        brief = home / "brief.md"
        env = {"CONVERGENCE_BRIEF": str(brief), "CONVERGENCE_FACTS": str(home / "facts.json")}
        done = self.run(
            label, role.run or "", self.visible, timeout=role.timeout, stdin=brief, env=env
        )
        if (cost := reported_cost(done.stdout)) is not None:
            self.pay(max(0, cost - flat), unpriced=-unpriced)
        return done
